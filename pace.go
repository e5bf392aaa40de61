package pgoutbox

import (
	"context"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// pace is a subscription's backoff. While it lasts, wake-ups are ignored, and
// one worker at a time probes.
type pace struct {
	turn chan struct{} // held by the worker that probes

	mu    sync.Mutex
	steps int
	until time.Time
	// flusherFailed tells a destination's outage from the database's.
	flusherFailed bool
	// poison is the one message that has failed since the last success.
	poison int64
}

func (p *pace) state() (backingOff bool, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.steps > 0 || time.Now().Before(p.until), p.until
}

// wait returns when a pass may start. A worker that is probing must call endProbe.
func (p *pace) wait(ctx context.Context) (probing bool, err error) {
	if backingOff, _ := p.state(); !backingOff {
		return false, ctx.Err()
	}
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	for {
		backingOff, until := p.state()
		if backingOff && !time.Now().Before(until) {
			return true, nil
		}
		if !backingOff || !backoff.Sleep(ctx, time.Until(until)) {
			p.endProbe()
			return false, ctx.Err()
		}
	}
}

func (p *pace) endProbe() { <-p.turn }

// record takes in a pass, and returns the backoff that it caused.
func (p *pace) record(policy *RetryPolicy, result passResult, err error, probing bool) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	failure := result.failure
	databaseFailed := err != nil && failure == nil && result.Delivered+result.Retried+result.Dead == 0
	// An empty pass shows that the database is back, but says nothing of the destination.
	if result.Delivered > 0 || failure == nil && result.Dead > 0 {
		p.steps, p.poison = 0, 0
	} else if !databaseFailed && !p.flusherFailed {
		p.steps = 0
	}

	var delay time.Duration
	switch {
	case failure == nil && !databaseFailed:
		return 0
	case failure != nil && failure.only != 0 && p.steps == 0 && (p.poison == 0 || p.poison == failure.only):
		p.poison = failure.only // One bad message must not slow the topic.
		return 0
	case probing || p.steps == 0: // Passes that began before the backoff add no step.
		p.steps++
		if p.flusherFailed = failure != nil; p.flusherFailed {
			delay = policy.topicDelay(p.steps)
		} else {
			delay = backoff.Standard(p.steps)
		}
	}
	if failure != nil {
		delay = max(delay, failure.pause)
	}
	if until := time.Now().Add(delay); until.After(p.until) {
		p.until = until
	}
	return delay
}
