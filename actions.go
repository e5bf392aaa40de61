package pgoutbox

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// MessageState says where a message is, and what it is waiting for. A message is pending
// from its commit until it is delivered, dead or expired.
type MessageState string

// The states of a pending message.
const (
	StateReady    MessageState = "ready"     // waits for a consumer, or is being flushed
	StateDelayed  MessageState = "delayed"   // waits for its Delay or DeliverAt
	StateRetrying MessageState = "retrying"  // has failed, and waits for its next attempt
	StateHeldBack MessageState = "held back" // waits for an earlier message of its key
)

var messageStates = map[operate.State]MessageState{
	operate.Ready: StateReady, operate.Delayed: StateDelayed, operate.Retrying: StateRetrying, operate.HeldBack: StateHeldBack,
}

// PendingMessage is a message that is still to be delivered.
type PendingMessage struct {
	Message
	State MessageState `json:"state"`
	// DueAt is when the message is next tried or, if it is held back, when the earlier
	// message of its key is. It is zero if the message has never had to wait.
	DueAt time.Time `json:"due_at,omitzero"`
	// LastError is the text of its last failure, if it has had one. After a [Snooze] it
	// is "snoozed: " followed by that error's text.
	LastError string `json:"last_error,omitempty"`
}

// PeekFilter picks pending messages of one topic.
type PeekFilter struct {
	// Topic is required.
	Topic string
	// Key, if set, leaves out the messages of other keys.
	Key string
	// AfterID leaves out the messages up to that id. For the next page, set it to
	// the last id of this one.
	AfterID int64
	// Limit is the most messages to return. 0 means 100.
	Limit int
}

// Peek returns a page of a topic's pending messages, in order of id. It only reads them
// and takes no lock, so delivery goes on meanwhile.
func (c *Client) Peek(ctx context.Context, f PeekFilter) ([]*PendingMessage, error) {
	pending, err := c.operator.Peek(ctx, operate.PeekFilter(f))
	return convert(pending, func(p *operate.PendingMessage) *PendingMessage {
		return &PendingMessage{Message: p.Message, State: messageStates[p.State], DueAt: p.DueAt, LastError: p.LastError}
	}), err
}

// Pause stops every client from delivering the topic, until [Client.Resume]. Use it while
// a destination is being repaired, so that no message uses up its attempts. The pause is
// saved in the database, and outlasts a restart.
//
// Flushes under way finish. Producers can still add, and messages still expire.
func (c *Client) Pause(ctx context.Context, topic string) error { return c.operator.Pause(ctx, topic) }

// Resume undoes [Client.Pause], and wakes the topic's subscribers. On a topic that is not
// paused it does no harm. If you paused a mistyped name, Resume also removes that name
// from [Client.Stats].
func (c *Client) Resume(ctx context.Context, topic string) error {
	return c.operator.Resume(ctx, topic)
}

// RetryNow ends the wait of a key whose message has failed, so that its next attempt is
// due at once. Use it when you have removed the cause of the failure. With the key "", it
// does that for all the topic's failed messages that have no key.
//
// It returns how many are now due, counting a key once. It leaves each message's count of
// attempts as it is.
func (c *Client) RetryNow(ctx context.Context, topic, key string) (int64, error) {
	return c.operator.RetryNow(ctx, topic, key)
}

// RetryAll is [Client.RetryNow] for every stuck or snoozed key of the topic, and for its
// failed messages that have no key. Use it after an outage, so that they need not wait
// out their delays.
//
// It works in several transactions. After an error, the count says how many were done.
func (c *Client) RetryAll(ctx context.Context, topic string) (int64, error) {
	return c.operator.RetryAll(ctx, topic)
}

// DeadLetter gives up on a pending message. It becomes a dead letter (see [DeadMessage]),
// and the later messages of its key go on without it. Its LastError is reason, followed
// by the error that it had, if any.
//
// If the message is being flushed, DeadLetter waits for that. It returns
// [ErrMessageNotFound] if the message was delivered, or was never there.
func (c *Client) DeadLetter(ctx context.Context, topic string, id int64, reason string) error {
	return c.operator.DeadLetter(ctx, topic, id, reason)
}

// DeleteMessage is [Client.DeadLetter], but keeps nothing of the message. It
// cannot be undone.
func (c *Client) DeleteMessage(ctx context.Context, topic string, id int64) error {
	return c.operator.DeleteMessage(ctx, topic, id)
}

// CountPending counts the topic's pending messages exactly, as a person would want
// to know before [Client.Purge]. It reads every one, so on a large backlog
// [Client.Stats] is much quicker.
func (c *Client) CountPending(ctx context.Context, topic string) (int64, error) {
	return c.operator.CountPending(ctx, topic)
}

// Purge deletes the topic's pending messages for good, and returns how many. It leaves
// dead letters, the messages being flushed, and those added after it began.
//
// It works in several transactions. After an error, the count says how many were deleted.
func (c *Client) Purge(ctx context.Context, topic string) (total int64, err error) {
	return c.operator.Purge(ctx, topic)
}
