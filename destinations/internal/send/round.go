package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

var errUnsettled = errors.New("the broker did not answer for the message")

// round is one call of [Plan.Round], in a goroutine of its own.
type round struct {
	parcels []*Parcel
	began   time.Time
	// ctx ends at the plan's timeout, or at a call of cancel.
	ctx    context.Context
	cancel context.CancelFunc
	// returned is closed once err is set.
	returned chan struct{}
	err      error
}

func (p Plan) start(ctx context.Context, parcels []*Parcel) *round {
	r := &round{parcels: parcels, began: time.Now(), returned: make(chan struct{})}
	r.ctx, r.cancel = context.WithTimeoutCause(ctx, p.Timeout,
		fmt.Errorf("%w after %v", context.DeadlineExceeded, p.Timeout))
	go func() {
		defer close(r.returned)
		r.err = protect(func() error { return p.Round(r.ctx, parcels) })
	}()
	return r
}

// finish waits for the round to end, and returns the error of the parcels left unsettled.
func (r *round) finish() error {
	defer r.cancel()
	select {
	case <-r.returned:
	case <-r.ctx.Done():
	}
	switch {
	case r.ctx.Err() != nil:
		return pgoutbox.Unavailable(fmt.Errorf("no acknowledgement: %w", context.Cause(r.ctx)))
	case r.err == nil:
		return pgoutbox.Unavailable(errUnsettled)
	default:
		return r.err
	}
}

// goesSilent waits until the round ends, or is seen to be stuck on some of its targets.
// That is when no answer comes for a step, the broker then answers a ping, and no
// answer comes for another step. If the broker is silent too, the round times out.
func (r *round) goesSilent(step time.Duration, ping func(context.Context) error) bool {
	for before := len(r.parcels); lasts(r, time.After(step)); {
		if now := len(unanswered(r.parcels)); now != before {
			before = now
			continue
		}
		var pingErr error
		pinged := make(chan struct{})
		go func() {
			defer close(pinged)
			pingErr = protect(func() error { return ping(r.ctx) })
		}()
		if !lasts(r, pinged) || !lasts(r, time.After(step)) {
			return false
		}
		if pingErr == nil && len(unanswered(r.parcels)) == before {
			return before > 0
		}
	}
	return false
}

// lasts waits for an event, and reports false if the round ends first.
func lasts[T any](r *round, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-r.returned:
	case <-r.ctx.Done():
	}
	return false
}

// unanswered returns the parcels that are not settled.
func unanswered(parcels []*Parcel) []*Parcel {
	return slices.DeleteFunc(slices.Clone(parcels), (*Parcel).settled)
}

// protect turns a panic into an error. The outbox's own recovery does not reach
// the goroutines of this package.
func protect(call func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the client panicked: %v", r)
		}
	}()
	return call()
}
