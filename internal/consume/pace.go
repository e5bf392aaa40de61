package consume

import (
	"context"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// trouble is what a subscription is backing off from.
type trouble int

const (
	databaseTrouble trouble = iota
	destinationTrouble
)

// pace is a subscription's backoff. While it lasts, wake-ups start no pass, and
// only one worker at a time makes one. That pass is a probe: each that fails
// makes the wait a step longer, and one that succeeds ends the backoff.
type pace struct {
	policy *rules.Policy
	turn   chan struct{} // full while a worker is waiting to probe, or probing

	mu sync.Mutex
	// steps is 0 unless the subscription is backing off.
	steps   int
	trouble trouble // of the last step
	until   time.Time
}

func (p *pace) state() (backingOff bool, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.steps > 0 || time.Now().Before(p.until), p.until
}

// wait returns when a pass may start. If that pass is a probe, the worker must
// call endProbe after it.
func (p *pace) wait(ctx context.Context) (probing bool, err error) {
	if backingOff, _ := p.state(); !backingOff {
		return false, ctx.Err()
	}
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	for { // A pass that was already under way may lengthen the backoff, or end it.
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

// record takes in how a pass ended, and returns the wait that it caused.
func (p *pace) record(r passResult, probing bool) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.Delivered > 0, r.Ending == delivery.Working && r.Dead > 0:
		p.steps = 0 // The destination is back.
	case r.Ending != delivery.Unsettled && p.trouble == databaseTrouble:
		p.steps = 0 // Even an empty pass shows that the database is back.
	}

	switch r.Ending {
	case delivery.Working:
		return 0
	case delivery.Unsettled:
		return p.step(databaseTrouble, probing, 0)
	default:
		return p.step(destinationTrouble, probing, r.LeastWait)
	}
}

// step lengthens the backoff, and makes it last leastWait at least.
func (p *pace) step(cause trouble, probing bool, leastWait time.Duration) time.Duration {
	var wait time.Duration
	// Passes that began before the backoff fail for the same reason, and add no step.
	if probing || p.steps == 0 {
		p.steps, p.trouble = p.steps+1, cause
		if cause == destinationTrouble {
			wait = p.policy.StepDelay(p.steps, time.Now())
		} else {
			wait = backoff.Standard(p.steps)
		}
	}
	wait = max(wait, leastWait)
	if until := time.Now().Add(wait); until.After(p.until) {
		p.until = until
	}
	return wait
}

// gatherTime is the least time from the start of a pass to the start of the next.
//
// When messages stream in, claiming each few as they come would take the
// database's time from the producers. So the slower a claim was, the longer they
// are left to gather. A backlog never waits, nor a lone message on a quiet client.
func gatherTime(r passResult) time.Duration {
	const claimsPerGap = 12
	switch {
	case r.trickle == 0:
		return 0
	case r.crowded:
		return min(claimsPerGap*r.claimTime, dueTolerance)
	case r.trickle > 1:
		return min(claimsPerGap*r.claimTime, dueTolerance/4)
	default:
		return 0
	}
}
