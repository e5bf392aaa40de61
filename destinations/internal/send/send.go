// Package send drives a batch to a broker in rounds, so that no message is
// stored ahead of a failed predecessor of its key.
//
// A round may hold messages for several targets, but those of one key all have the
// same. So a key moves on to another target only once the last has acknowledged.
package send

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const (
	// DefaultTimeout is how long a destination waits for an acknowledgement.
	DefaultTimeout = 30 * time.Second
	// MaxRound is the most messages that one round holds.
	MaxRound = 1024
)

// CheckTimeout validates the value of a destination's WithTimeout.
func CheckTimeout(d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%w: WithTimeout needs a positive duration, got %v", pgoutbox.ErrInvalidOption, d)
	}
	return nil
}

// Plan says how to send to one broker.
type Plan struct {
	// Targets says where each message goes.
	Targets Targets
	// Name describes a target, at the start of its errors.
	Name func(target string) string
	// Timeout bounds one round.
	Timeout time.Duration
	// Round sends each target's parcels in order, and settles each without waiting
	// for another target. It has a goroutine of its own, which is left behind when ctx
	// ends, because most clients block without regard to a context. Its error settles
	// the parcels it did not.
	Round func(ctx context.Context, parcels []*Parcel) error
	// Ping returns nil if the broker answers, which tells a silent target from a silent
	// broker. Only routed targets need it.
	Ping func(ctx context.Context) error
	// Pipelines reports whether the successor of p may share its round, if it has the
	// same target. That is safe only if the broker refuses the successor whenever it
	// refuses p. Nil means never.
	Pipelines func(p *Parcel) bool
	// Reorders says that Round may store its parcels out of order even if none
	// fails. An exclusive topic then gets one message per round.
	Reorders bool
}

// Flush sends msgs, and returns what a flusher should.
func (p Plan) Flush(ctx context.Context, msgs []*pgoutbox.Message) error {
	return p.flush(ctx, msgs, Exclusive(ctx))
}

// Exclusive reports whether ctx belongs to a flush of an exclusive topic. There
// the whole batch goes in order, and the unkeyed messages fail as one key.
func Exclusive(ctx context.Context) bool {
	_, ok := pgoutbox.FencingToken(ctx)
	return ok
}

func (p Plan) flush(ctx context.Context, msgs []*pgoutbox.Message, exclusive bool) error {
	topicOf := delivery.TrueTopics(ctx)
	if topicOf == nil {
		topicOf = func(msg *pgoutbox.Message) string { return TopicOf(msg, exclusive) }
	}
	b := newBatch(msgs, topicOf, p.Targets, exclusive)
	pick, pipelines := b.pickByKey, p.Pipelines
	if exclusive {
		pick = b.pickInOrder
	}
	if pipelines == nil {
		pipelines = func(*Parcel) bool { return false }
	}
	for len(b.chains) > 0 {
		if exclusive && p.Reorders {
			b.width = 1
		}
		parcels := pick(pipelines)
		slices.SortFunc(parcels, func(a, b *Parcel) int { return a.index - b.index })
		b.record(parcels, p.run(ctx, parcels, exclusive))
	}

	var failures pgoutbox.Failures
	for i, err := range b.errs {
		if err == nil {
			continue
		}
		if to := b.addresses[i]; to.err == nil {
			err = fmt.Errorf("%s: %w", p.Name(to.target), err)
		}
		failures.Add(msgs[i], err)
	}
	err := failures.Err()
	delivery.NamesAllUndelivered(ctx, msgs, err)
	return err
}

// run performs one round, and returns the error of the parcels left unsettled.
func (p Plan) run(ctx context.Context, parcels []*Parcel, exclusive bool) error {
	switch {
	case ctx.Err() != nil:
		return pgoutbox.Unavailable(fmt.Errorf("not sent: %w", context.Cause(ctx)))
	case p.Targets.IsRouted():
		return p.runIsolated(ctx, parcels, exclusive)
	default:
		return p.start(ctx, parcels).finish()
	}
}

func isOutage(err error) bool { return verdict.Of(err).Unavailable }
