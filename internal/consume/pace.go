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

// claimCost is what a claim took, and what it brought.
type claimCost struct {
	took time.Duration
	// trickle counts the new messages of a batch that was under half full.
	trickle int
	// crowded says that several of the client's other claims were under way too.
	crowded bool
}

// gatherTime is the least time from the start of a worker's pass to the start of its next.
//
// When messages stream in, claiming each few as they come would take the database's time from
// the producers. So they are left to gather: the longer, the slower the claim was and the
// more it found. While a claim finds one or two, the database has time to spare, and nothing
// waits. Nor does a backlog.
func (c claimCost) gatherTime() time.Duration {
	const mostClaimsPerGap = 12
	switch {
	case c.trickle == 0:
		return 0
	case c.crowded:
		return min(mostClaimsPerGap*c.took, dueTolerance)
	default:
		return min(time.Duration(min(c.trickle/2, mostClaimsPerGap))*c.took, dueTolerance/4)
	}
}
