package rules

import (
	"cmp"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// A plain error does not say whether the message is bad or the destination is
// down. If every failure cost an attempt, an outage would turn a whole backlog
// into dead letters. So failures count only when something else gets through.
// While nothing does, one message is charged per step.

// charging says who pays for the failures of a pass that delivers nothing.
type charging uint8

const (
	// chargeNobody is for a pass between two steps.
	chargeNobody charging = iota
	// chargeOne picks the message with the fewest attempts, so that a long outage
	// spreads its charges evenly.
	chargeOne
	// chargeProbe also charges the retries, if they are few. The pass before this one
	// delivered something, and they have failed both before and after that.
	chargeProbe
)

// Decide charges the attempts, which makes the fates final.
//
// Under OutageGrace, one message may die between two deliveries. That holds for all
// of a topic's clients together, so useGrace is asked whether it is still to be had.
// It is told whether a delivery of this batch has renewed the grace before that message failed.
func (b *Batch) Decide(useGrace func(renewed bool) bool) {
	if len(b.blamed) == 0 {
		return
	}
	one := slices.MinFunc(b.blamed, func(i, j int) int { return cmp.Compare(b.msgs[i].Attempts, b.msgs[j].Attempts) })
	isProbe := b.Plan.charging == chargeProbe && len(b.blamed) <= probeSize
	upFrom, upTo := b.knownUp()

	grace, graceAsked := b.Policy.withDefaults().OutageGrace, false
	for _, i := range b.blamed {
		m, fate := b.msgs[i], &b.Fates[i]
		graceOver := m.FailingFor >= grace
		fate.Charged = fate.Charged || b.delivered > 0 || isProbe && m.Group == Retries || i == one && b.Plan.charging != chargeNobody ||
			grace > 0 && graceOver && b.Policy.exhausted(m.Attempts) // Only the grace had kept this one alive.
		if !fate.Charged {
			continue
		}
		fate.Delay = max(verdict.Of(fate.Cause).After, b.Policy.messageDelay(m, true))
		if !b.Policy.exhausted(m.Attempts + 1) {
			continue
		}
		dies := graceOver || upFrom <= i && i < upTo
		if !dies && !graceAsked {
			dies, graceAsked = useGrace(b.delivered > 0 && upFrom <= i), true
		}
		if dies {
			fate.State = Dead
		}
	}
}

// knownUp returns the positions between which the destination was working, so that a failure
// there is the message's own. An outage may have begun after the last delivery. And if the topic
// was failing, its outage may have ended only just before the first.
func (b *Batch) knownUp() (from, to int) {
	for i, fate := range b.Fates {
		if fate.State == Delivered {
			to = i
		}
	}
	if b.Plan.afterFailures {
		from = slices.IndexFunc(b.Fates, func(f Fate) bool { return f.State == Delivered })
	}
	return from, to
}

// Delivered returns how many messages were.
func (b *Batch) Delivered() int { return b.delivered }

// Signs is what a batch that delivered nothing has shown of its destination. It is for
// operators, and no rule depends on it.
type Signs struct {
	// Failed is false if its calls were only snoozed, detached or cancelled.
	Failed bool
	// Whole says that messages which are not known to be at fault cannot go either.
	Whole bool
	// Firsts counts the messages that failed and never had before.
	Firsts int
	// Detached says that the batch is only the result of a detached call.
	Detached bool
}

// Signs must follow [Batch.Decide].
func (b *Batch) Signs() Signs {
	s, untouched := Signs{Failed: b.BackOff || b.failed(), Detached: b.Plan.caller == DetachedCall}, false
	for i, fate := range b.Fates {
		m, v := b.msgs[i], verdict.Of(fate.Cause)
		switch {
		case fate.State == Untouched:
			untouched = true
			// On an exclusive topic, one message holds back all the others that have no key.
			if at, stopped := b.stoppedAt[""]; stopped && m.Key == "" && slices.Contains(b.blamed, at) {
				s.Whole = true
			}
		case fate.State == Dead, fate.State == Waits && !v.Snoozed:
			if s.Failed = true; m.FailingFor == 0 || v.Permanent && m.Attempts == 0 {
				s.Firsts++
			}
		}
	}
	s.Whole = s.Whole || b.BackOff && (untouched || len(b.blamed) == 0)
	return s
}

// failed reports whether the batch had a failure that a retry might mend.
func (b *Batch) failed() bool { return len(b.blamed) > 0 || b.timedOut != nil }
