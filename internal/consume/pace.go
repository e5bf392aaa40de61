package consume

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// trouble is what a topic is backing off from.
type trouble int

const (
	databaseTrouble trouble = iota
	destinationTrouble
)

// pace is a topic's backoff in one subscription. While it lasts, wake-ups start no pass,
// and the topic has only one at a time. That pass is a probe: each that fails
// makes the wait a step longer, and one that succeeds ends the backoff.
type pace struct {
	// steps is 0 unless the topic is backing off.
	steps   int
	trouble trouble // of the last step
	until   time.Time
}

// record takes in how a pass ended, and returns the wait that it caused.
func (p *pace) record(r delivery.Result, policy *rules.Policy, probe bool, now time.Time) (wait time.Duration) {
	switch {
	case r.Delivered > 0, r.Ending == delivery.Working && r.Dead > 0:
		p.steps = 0 // The destination is back.
	case r.Ending != delivery.Unsettled && p.trouble == databaseTrouble:
		p.steps = 0 // Even an empty pass shows that the database is back.
	}
	if r.Ending == delivery.Working {
		return 0
	}

	// Passes that began before the backoff fail for the same reason, and add no step.
	if probe || p.steps == 0 {
		if p.steps++; r.Ending == delivery.Unsettled {
			p.trouble, wait = databaseTrouble, backoff.Standard(p.steps)
		} else {
			p.trouble, wait = destinationTrouble, policy.StepDelay(p.steps, now)
		}
	}
	wait = max(wait, r.LeastWait)
	p.until = later(p.until, now.Add(wait))
	return wait
}
