package pgoutbox

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// DeadMessage is a dead letter: a message that the outbox has given up on. It ran
// out of attempts, failed with [Permanent], expired under [WithDeadLetterOnExpiry],
// or was given to [Client.DeadLetter]. It no longer holds back its key, and is kept
// for the time of [WithDeadRetention].
type DeadMessage struct {
	Message
	// LastError says why, cut to 4 KiB.
	LastError string    `json:"last_error"`
	DeadAt    time.Time `json:"dead_at"`
}

// DeadFilter picks dead letters. They must match every field that is set.
type DeadFilter struct {
	// Topic, if set, leaves out the letters of other topics.
	Topic string
	// IDs, if not nil, leaves out all other letters. So an empty list matches nothing.
	IDs []int64
	// AfterID is for paging: set it to the last id of one page to get the next. It leaves
	// out that id and all lower ones or, with NewestFirst, all higher ones.
	AfterID int64
	// Limit is the most letters to take. For ListDead, 0 means 100. For the other methods
	// it means all.
	Limit int
	// Key, if set, leaves out the letters of other keys.
	Key string
	// Since and Before bound DeadAt. Since is included, and a zero time is no bound.
	Since, Before time.Time
	// EventID, Headers and Error mean what they do in [FindFilter].
	EventID uuid.UUID
	Headers map[string]string
	Error   string
	// NewestFirst lists the highest id first, where the default is the lowest. With a
	// Limit, it therefore picks the newest letters. [Client.RedriveDead] still sends
	// those in their original order.
	NewestFirst bool
}

// ListDead returns a page of the dead letters that match, in order of id and with
// their payloads. An empty filter matches those of every topic.
func (c *Client) ListDead(ctx context.Context, f DeadFilter) ([]*DeadMessage, error) {
	letters, err := c.operator.ListDead(ctx, operate.DeadFilter(f))
	return convert(letters, func(m *operate.DeadMessage) *DeadMessage { return (*DeadMessage)(m) }), err
}

// CountDead returns exactly how many dead letters match, which is how many
// [Client.RedriveDead] or [Client.DeleteDead] would take.
func (c *Client) CountDead(ctx context.Context, f DeadFilter) (int64, error) {
	return c.operator.CountDead(ctx, operate.DeadFilter(f))
}

// RedriveDead puts the dead letters that match back in their topics, to be delivered, and
// returns how many. Use it once the cause of their failure is mended.
//
// They keep their event ids and their order among themselves. They get new ids, and their
// attempts count from 0 again. Each goes behind the pending messages of its key, so it
// arrives after those that went ahead while it was dead.
//
// A filter that would match every dead letter is refused with [ErrEmptyFilter]. The work
// takes several transactions. After an error, the count says how many were done.
func (c *Client) RedriveDead(ctx context.Context, f DeadFilter) (int64, error) {
	return c.operator.RedriveDead(ctx, operate.DeadFilter(f))
}

// DeleteDead deletes the dead letters that match for good, and returns how many.
//
// A filter that would match every dead letter is refused with [ErrEmptyFilter]. The work
// takes several transactions. After an error, the count says how many were deleted.
func (c *Client) DeleteDead(ctx context.Context, f DeadFilter) (int64, error) {
	return c.operator.DeleteDead(ctx, operate.DeadFilter(f))
}

// ReplayFilter picks messages from a topic's archive, which has the delivered messages
// that [WithTopicArchive] keeps. To list them, use [Client.Find] with [StateArchived].
type ReplayFilter struct {
	// Topic is required.
	Topic string
	// From and To bound the time of delivery. From is included, and a zero time is no bound.
	From, To time.Time
	// Key, if set, leaves out the messages of other keys.
	Key string
	// EventID, if set, leaves out all other events.
	EventID uuid.UUID
}

// CountArchived returns how many archived messages match, which is how many
// [Client.Replay] would send again.
func (c *Client) CountArchived(ctx context.Context, f ReplayFilter) (int64, error) {
	return c.operator.CountArchived(ctx, operate.ReplayFilter(f))
}

// Replay adds copies of archived messages to their topic, in the order that they were
// delivered, and returns how many. Use it when a receiver has lost what it was sent.
//
// Each copy gets a new id and keeps its event id. So a receiver that still remembers
// the event will drop it as a repeat.
//
// It works in several transactions. After an error, the count says how many were added.
func (c *Client) Replay(ctx context.Context, f ReplayFilter) (total int64, err error) {
	return c.operator.Replay(ctx, operate.ReplayFilter(f))
}
