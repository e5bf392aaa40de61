package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

// alarm is what a subscription's workers sleep on. Each ring wakes one of them.
// A ring that comes while none sleeps is kept for the next that tries to.
type alarm struct {
	rung     nudge.Nudge
	sleepers atomic.Int32

	mu    sync.Mutex
	timer *time.Timer
	at    time.Time // when the timer rings
}

func (a *alarm) ring() { a.rung.Send() }

// ringAt sets the timer, unless it is set for sooner. One time is enough to
// keep, because the pass that it starts learns of the next.
func (a *alarm) ringAt(at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		a.timer = time.AfterFunc(time.Until(at), a.ring)
	} else if a.at.After(time.Now()) && !at.Before(a.at) {
		return
	} else if a.timer.Reset(time.Until(at)) && a.at.Before(at) {
		a.ring() // The earlier time had come, and Reset has just kept its timer from firing.
	}
	a.at = at
}

func (a *alarm) stopTimer() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
	}
}

// sleep waits for a ring. It reports false if ctx ended first.
func (a *alarm) sleep(ctx context.Context) bool {
	a.sleepers.Add(1)
	defer a.sleepers.Add(-1)
	select {
	case <-a.rung:
		return true
	case <-ctx.Done():
		return false
	}
}
