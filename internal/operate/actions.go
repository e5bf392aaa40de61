package operate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// Pause stops every client from claiming the topic's messages.
func (o *Operator) Pause(ctx context.Context, topic string) error {
	return o.setTopic(ctx, "pause", dbsqlc.SetTopicParams{Topic: topic, Paused: dbwrap.Bool(true)})
}

// Resume undoes Pause.
func (o *Operator) Resume(ctx context.Context, topic string) error {
	err := o.setTopic(ctx, "resume", dbsqlc.SetTopicParams{Topic: topic, Paused: dbwrap.Bool(false)})
	if err == nil {
		o.Announce(ctx, topic)
	}
	return err
}

// SetExpiration stores the topic's ttl.
func (o *Operator) SetExpiration(ctx context.Context, topic string, ttl time.Duration) error {
	return o.setTopic(ctx, "set the ttl", dbsqlc.SetTopicParams{Topic: topic, Ttl: dbwrap.Interval(ttl)})
}

func (o *Operator) setTopic(ctx context.Context, doing string, params dbsqlc.SetTopicParams) error {
	if err := limits.CheckTopic(params.Topic); err != nil {
		return err
	}
	return errs.Topic(params.Topic, doing, o.DB.SetTopic(ctx, params))
}

// MakeShared ends the exclusivity of a topic that no live client holds.
func (o *Operator) MakeShared(ctx context.Context, topic string) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	held, err := o.DB.MakeShared(ctx, topic)
	if err == nil && held {
		err = fmt.Errorf("%w: stop it first", errs.ErrLeaseHeld)
	}
	if err == nil {
		o.Announce(ctx, topic)
	}
	return errs.Topic(topic, "make shared", err)
}

// RetryNow makes a key's failed messages due, and returns how many waits it ended.
func (o *Operator) RetryNow(ctx context.Context, topic, key string) (int64, error) {
	if err := cmp.Or(limits.CheckTopic(topic), checkKey("RetryNow", key)); err != nil {
		return 0, err
	}
	n, err := o.DB.RetryNow(ctx, topic, key)
	if n > 0 {
		o.Announce(ctx, topic)
	}
	return n, errs.Topic(topic, "retry", err)
}

// DeadLetter makes a pending message a dead letter.
func (o *Operator) DeadLetter(ctx context.Context, topic string, id int64, reason string) error {
	err := o.removeMessage(ctx, topic, id, o.DB.Storable(cmp.Or(reason, "dead-lettered by an operator")))
	if err == nil {
		o.Observer.Dead(ctx, topic, 1)
	}
	return err
}

// DeleteMessage removes a pending message for good.
func (o *Operator) DeleteMessage(ctx context.Context, topic string, id int64) error {
	return o.removeMessage(ctx, topic, id, "")
}

// removeMessage keeps the message as a dead letter unless deadReason is empty.
//
// If a flush has the message, the statement waits for it. That flush may store it
// again as a new row, which the statement cannot see. Then it is run once more, as
// it is for as long as the message has a detached call.
func (o *Operator) removeMessage(ctx context.Context, topic string, id int64, deadReason string) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		result, err := o.DB.RemoveMessage(ctx, topic, id, deadReason)
		if err == nil && !result.Removed && !result.Seen {
			err = errs.ErrMessageNotFound
		}
		if err != nil {
			return errs.Topic(topic, fmt.Sprintf("remove message %d", id), err)
		}
		if result.Removed {
			o.Announce(ctx, topic)
			return nil
		}
		pauseBeforeTry(ctx, tries)
	}
}

// pauseBeforeTry waits a little for a consumer to get out of the way. If ctx ends,
// the next statement reports that.
func pauseBeforeTry(ctx context.Context, tries int) {
	backoff.Sleep(ctx, backoff.Delay(tries, time.Millisecond, 200*time.Millisecond))
}

// CountPending counts the messages that Purge would remove.
func (o *Operator) CountPending(ctx context.Context, topic string) (int64, error) {
	if err := limits.CheckTopic(topic); err != nil {
		return 0, err
	}
	n, err := o.DB.CountPending(ctx, topic)
	return n, errs.Topic(topic, "count", err)
}

// Purge deletes the topic's pending messages, and says how many.
func (o *Operator) Purge(ctx context.Context, topic string) (total int64, err error) {
	if err := limits.CheckTopic(topic); err != nil {
		return 0, err
	}
	sequence, err := o.DB.ReadSequence(ctx)
	for n := int64(1); err == nil && n > 0; {
		n, err = o.DB.Purge(ctx, topic, sequence.LastID, 10*pageSize)
		total += n
		progress.Report(ctx, total)
	}
	if err == nil {
		err = o.releaseOrphanedHolds(ctx, topic)
		o.Announce(ctx, topic)
	}
	return total, errs.Topic(topic, "purge", err)
}

// releaseOrphanedHolds frees the keys whose failed message has been purged.
func (o *Operator) releaseOrphanedHolds(ctx context.Context, topic string) error {
	for tries := 1; ; tries++ {
		if locked, err := o.DB.ReleaseOrphanedHolds(ctx, topic); err != nil || locked == 0 {
			return err
		}
		pauseBeforeTry(ctx, tries)
	}
}
