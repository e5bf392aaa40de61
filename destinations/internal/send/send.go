// Package send drives a batch to a broker in rounds, so that no message is
// stored ahead of a failed predecessor of its key.
package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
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
	// Name starts the text of every error.
	Name string
	// Timeout bounds one round.
	Timeout time.Duration
	// Round sends the parcels in order and settles each. It has a goroutine of
	// its own, which is left behind when ctx ends, because most clients block
	// without regard to a context. Its error settles the parcels it did not.
	Round func(ctx context.Context, parcels []*Parcel) error
	// Pipelines reports whether the successor of msg may share its round, which
	// is safe only if the broker refuses the successor whenever it refuses msg.
	// Nil means never.
	Pipelines func(msg *pgoutbox.Message) bool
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
	b := newBatch(msgs, exclusive)
	pick, pipelines := b.pickByKey, p.Pipelines
	if exclusive {
		pick = b.pickInOrder
	}
	if pipelines == nil {
		pipelines = func(*pgoutbox.Message) bool { return false }
	}
	for len(b.chains) > 0 {
		if exclusive && p.Reorders {
			b.width = 1
		}
		parcels := pick(pipelines)
		slices.SortFunc(parcels, func(a, b *Parcel) int { return a.index - b.index })
		b.record(parcels, p.run(ctx, parcels))
	}

	var failures pgoutbox.Failures
	for i, err := range b.errs {
		if err != nil {
			failures.Add(msgs[i], fmt.Errorf("%s: %w", p.Name, err))
		}
	}
	return failures.Err()
}

var errUnsettled = errors.New("the broker did not answer for the message")

// run performs one round, and returns the error of the parcels left unsettled.
func (p Plan) run(ctx context.Context, parcels []*Parcel) error {
	if ctx.Err() != nil {
		return pgoutbox.Unavailable(fmt.Errorf("not sent: %w", context.Cause(ctx)))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.Timeout,
		fmt.Errorf("%w after %v", context.DeadlineExceeded, p.Timeout))
	defer cancel()

	done := make(chan error, 1)
	go func() {
		// The outbox's own recovery does not reach this goroutine.
		defer func() {
			if r := recover(); r != nil {
				done <- fmt.Errorf("the client panicked: %v", r)
			}
		}()
		done <- p.Round(ctx, parcels)
	}()

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return pgoutbox.Unavailable(fmt.Errorf("no acknowledgement: %w", context.Cause(ctx)))
	case err == nil:
		return pgoutbox.Unavailable(errUnsettled)
	default:
		return err
	}
}

func isOutage(err error) bool { return verdict.Of(err).Unavailable }
