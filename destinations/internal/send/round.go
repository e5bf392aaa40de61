package send

import (
	"context"
	"errors"
	"fmt"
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
	for before := 0; lasts(r, time.After(step)); {
		if now := r.answers(); now != before {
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
		if pingErr == nil && r.answers() == before {
			return before < len(r.parcels)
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

// answers counts the parcels that are settled.
func (r *round) answers() (n int) {
	for _, p := range r.parcels {
		if p.settled() {
			n++
		}
	}
	return n
}

// open returns the parcels that have no answer yet.
func (r *round) open() (open []*Parcel) {
	for _, p := range r.parcels {
		if !p.settled() {
			open = append(open, p)
		}
	}
	return open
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
