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
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	return errs.Topic(topic, "pause", o.DB.Pause(ctx, topic))
}

// Resume undoes Pause.
func (o *Operator) Resume(ctx context.Context, topic string) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	err := o.DB.Resume(ctx, topic)
	if err == nil {
		o.Announce(ctx, topic)
		o.forgetIfUnset(ctx, topic)
	}
	return errs.Topic(topic, "resume", err)
}

// SetExpiration stores the topic's ttl.
func (o *Operator) SetExpiration(ctx context.Context, topic string, ttl time.Duration) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	err := o.DB.SetTopics(ctx, dbsqlc.SetTopicsParams{Topics: []string{topic}, Ttl: dbwrap.Interval(ttl)})
	if err == nil && ttl == 0 {
		o.forgetIfUnset(ctx, topic)
	}
	return errs.Topic(topic, "set the ttl", err)
}

// forgetIfUnset removes the row of a topic that has no setting left. The action
// itself has succeeded, and nothing shows such a row, so a failure is only logged.
func (o *Operator) forgetIfUnset(ctx context.Context, topic string) {
	if err := o.DB.ForgetTopic(ctx, topic); err != nil {
		o.DB.Log.Debug().Err(err).Str("topic", topic).Msg("pgoutbox: could not remove the topic's unused settings")
	}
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
