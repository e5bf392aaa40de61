package pgoutbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// Pause stops every client from claiming the topic's messages. Flushes under
// way finish, producers carry on, and so does expiry.
func (c *Client) Pause(ctx context.Context, topic string) error {
	return c.setTopic(ctx, "pause", dbsqlc.SetTopicParams{Topic: topic, Paused: pgtype.Bool{Bool: true, Valid: true}})
}

// Resume undoes [Client.Pause].
func (c *Client) Resume(ctx context.Context, topic string) error {
	err := c.setTopic(ctx, "resume", dbsqlc.SetTopicParams{Topic: topic, Paused: pgtype.Bool{Valid: true}})
	if err == nil {
		c.announce(ctx, topic)
	}
	return err
}

// SetExpiration stores the topic's ttl, as [WithTopicExpiration] does. A client
// started later with that option replaces it.
func (c *Client) SetExpiration(ctx context.Context, topic string, ttl time.Duration) error {
	defer signal(c.maintenanceNudge)
	return c.setTopic(ctx, "set the ttl", dbsqlc.SetTopicParams{Topic: topic, Ttl: interval(ttl)})
}

func (c *Client) setTopic(ctx context.Context, doing string, params dbsqlc.SetTopicParams) error {
	if err := checkTopic(params.Topic); err != nil {
		return err
	}
	return topicError(params.Topic, doing, c.db.SetTopic(ctx, params))
}

// MakeShared lets any client consume an exclusive topic again. It returns
// [ErrExclusiveLeaseHeld] while a live client holds the topic, as that one
// would only take it back.
func (c *Client) MakeShared(ctx context.Context, topic string) error {
	if err := checkTopic(topic); err != nil {
		return err
	}
	held, err := c.db.MakeShared(ctx, topic)
	if err == nil && held {
		err = fmt.Errorf("%w: stop it first", ErrExclusiveLeaseHeld)
	}
	if err == nil {
		c.announce(ctx, topic)
	}
	return topicError(topic, "make shared", err)
}

// RetryNow ends the wait of a stuck key, or with "" those of the topic's
// unkeyed messages that have failed. It returns how many waits it ended.
func (c *Client) RetryNow(ctx context.Context, topic, key string) (int64, error) {
	if err := cmp.Or(checkTopic(topic), checkKey("RetryNow", key)); err != nil {
		return 0, err
	}
	n, err := c.db.RetryNow(ctx, topic, key)
	if n > 0 {
		c.announce(ctx, topic)
	}
	return n, topicError(topic, "retry", err)
}

// DeadLetter makes a pending message a dead letter, with reason as its last
// error. That releases its key. If the message is being flushed, DeadLetter
// waits, and returns [ErrMessageNotFound] if it was delivered.
func (c *Client) DeadLetter(ctx context.Context, topic string, id int64, reason string) error {
	err := c.removeMessage(ctx, topic, id, storableText(cmp.Or(reason, "dead-lettered by an operator")))
	if err == nil {
		c.observe(ctx, Event{Kind: EventDead, Topic: topic, Count: 1})
	}
	return err
}

// DeleteMessage is [Client.DeadLetter], but keeps nothing.
func (c *Client) DeleteMessage(ctx context.Context, topic string, id int64) error {
	return c.removeMessage(ctx, topic, id, "")
}

func (c *Client) removeMessage(ctx context.Context, topic string, id int64, deadReason string) error {
	if err := checkTopic(topic); err != nil {
		return err
	}
	for {
		result, err := c.db.RemoveMessage(ctx, topic, id, deadReason)
		if err == nil && !result.Removed && !result.Seen {
			err = ErrMessageNotFound
		}
		if err != nil {
			return topicError(topic, fmt.Sprintf("remove message %d", id), err)
		}
		if result.Removed {
			c.announce(ctx, topic)
			return nil
		}
	}
}

// CountPending counts exactly what [Client.Purge] would remove. It reads every
// such message; [Client.Stats] is quicker.
func (c *Client) CountPending(ctx context.Context, topic string) (int64, error) {
	if err := checkTopic(topic); err != nil {
		return 0, err
	}
	n, err := c.db.CountPending(ctx, topic)
	return n, topicError(topic, "count", err)
}

// Purge deletes the topic's pending messages, and says how many. It spares dead
// letters, messages being flushed, and those added after it began.
//
// It commits in batches: after an error, the count says how far it came.
func (c *Client) Purge(ctx context.Context, topic string) (total int64, err error) {
	if err := checkTopic(topic); err != nil {
		return 0, err
	}
	sequence, err := c.db.ReadSequence(ctx)
	for n := int64(1); err == nil && n > 0; {
		n, err = c.db.Purge(ctx, topic, sequence.LastID, 10*pageSize)
		total += n
		progress.Report(ctx, total)
	}
	if err == nil {
		err = c.db.ReleaseOrphanedHolds(ctx, topic)
		c.announce(ctx, topic)
	}
	return total, topicError(topic, "purge", err)
}
