package rules

import (
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// scripts/test runs thousands, without the race detector, which would find no goroutine here.
var mixes = flag.Uint64("mixes", 100, "how many mixes of traffic to simulate")

// TestRulesKeepTheirPromisesInAnyMix runs each seed through the rules, and checks
// isolation, order, dead letters and the cost of an outage.
func TestRulesKeepTheirPromisesInAnyMix(t *testing.T) {
	var total coverage
	for seed := range *mixes {
		a := simulate(newMix(seed))
		if len(a.complaints) > 0 {
			t.Fatalf("seed %d (%v):\n%s", seed, a.mix, firstLines(a.complaints))
		}
		total.besideTrouble += a.besideTrouble
		total.spared += a.spared
		total.outageCalls += a.outageCalls
	}
	if t.Logf("%+v", total); total.besideTrouble == 0 || total.spared == 0 || total.outageCalls == 0 {
		t.Error("the mixes never reached one of the checks")
	}
}

// coverage shows that the checks had something to check.
type coverage struct {
	// besideTrouble counts the healthy messages delivered while many retries waited.
	besideTrouble int
	// spared counts the failures that only OutageGrace kept from being a death.
	spared      int
	outageCalls int
}

// audit watches one run.
type audit struct {
	*mix
	coverage
	world      *world
	complaints []string
	throttles  bool

	// order has the ids of each key that are not gone yet, oldest first.
	order map[string][]int64
	gone  map[int64]State
	// These have the time of every request, by whether it was a message's first.
	firstTries, retries []time.Time
	// diedUnproven counts the deaths since the last delivery.
	diedUnproven int
	lastDelivery time.Time
	timeouts     int
	// outageCharges leaves out a batch that the outage began or ended in.
	outageCharges int
}

func (a *audit) complain(format string, args ...any) {
	a.complaints = append(a.complaints, fmt.Sprintf("at %v: ", a.world.now.Sub(epoch))+fmt.Sprintf(format, args...))
}

func simulate(m *mix) *audit {
	w := &world{policy: &m.policy, batchSize: m.batchSize, exclusive: m.exclusive, now: epoch, future: m.msgs, parked: map[string][]*stored{}}
	a := &audit{mix: m, world: w, order: map[string][]int64{}, gone: map[int64]State{}}
	for _, msg := range m.msgs {
		a.order[msg.Key] = append(a.order[msg.Key], msg.ID)
		a.throttles = a.throttles || m.troubles[msg.ID] == throttled
	}
	w.flush, w.settled, w.slept = m.flusher(w, a.called), a.settled, a.slept
	// Under a grace, the last bad messages of a quiet topic outlive any short run.
	graceless := m.policy.withDefaults().OutageGrace == 0
	owed := func(msg *stored) bool { return a.gone[msg.ID] == Untouched && (graceless || a.isGood(msg) && m.names) }
	for w.runUntil(epoch.Add(2 * traffic)); slices.ContainsFunc(m.msgs, owed); w.runUntil(w.now.Add(traffic)) {
		if w.now.Sub(epoch) > 48*time.Hour || w.isEmpty() {
			a.complain("message %d never went", m.msgs[slices.IndexFunc(m.msgs, owed)].ID)
			break
		}
	}
	a.checkEnd()
	return a
}

// isGood reports whether the destination takes the message in the end.
func (a *audit) isGood(msg *stored) bool {
	return a.troubles[msg.ID] == healthy || a.troubles[msg.ID] == throttled
}

// isolated reports whether the guarantee of isolation has no exception in this mix.
func (a *audit) isolated() bool { return a.names && a.outageErr == nil }

// slept checks that the subscriber never rests while a new message could go.
func (a *audit) slept() {
	if w := a.world; a.names && (a.outageErr == nil || a.plainOutage()) && len(w.ready)+len(w.released) > 0 {
		a.complain("slept with %d new messages waiting", len(w.ready)+len(w.released))
	}
}

func (a *audit) called(msgs []*stored, err error) {
	if errors.Is(err, errDown) {
		a.outageCalls++
	} else if errors.Is(err, errHung) {
		a.timeouts++
	}
	if msgs[0].failedAt.IsZero() {
		a.firstTries = append(a.firstTries, a.world.now)
	} else {
		a.retries = append(a.retries, a.world.now)
	}
	if err == nil && a.isolated() && a.troubles[msgs[0].ID] == healthy {
		a.checkWait(msgs[0])
	}
}

// checkWait checks that a healthy message waited for the first tries ahead of it, and for
// no more retries than their bounded share, however many there are.
func (a *audit) checkWait(msg *stored) {
	since := func(calls []time.Time) int {
		before, _ := slices.BinarySearchFunc(calls, msg.addedAt, time.Time.Compare)
		return len(calls) - before
	}
	// One pass may have been under way. Only throttled messages, by succeeding, make that a large one.
	underWay := probeSize
	if a.throttles {
		underWay = max(a.batchSize, probeSize)
	}
	if retries, first := since(a.retries), since(a.firstTries); retries > first+2*underWay {
		a.complain("message %d waited for %d retries, and %d first tries", msg.ID, retries, first)
	}
	if len(a.world.retries) > 2*probeSize {
		a.besideTrouble++
	}
}

func (a *audit) settled(msgs []*stored, fates []Fate) {
	policy := a.policy.withDefaults()
	delivered := slices.ContainsFunc(fates, func(f Fate) bool { return f.State == Delivered })
	for i, fate := range fates {
		msg := msgs[i]
		if fate.State == Delivered || fate.State == Dead {
			a.checkGone(msg, fate.State)
		}
		if v := verdict.Of(fate.Cause); fate.Charged && (v.Unavailable || v.Snoozed || v.Untried) {
			a.complain("message %d was charged for %+v", msg.ID, v)
		}
		if fate.Charged && errors.Is(fate.Cause, errDown) && !delivered {
			a.outageCharges++
		}

		inGrace := policy.OutageGrace > 0 && (msg.failedAt.IsZero() || a.world.now.Sub(msg.failedAt) < policy.OutageGrace)
		switch {
		case fate.State == Delivered:
			a.diedUnproven, a.lastDelivery = 0, a.world.now
		case fate.State == Dead && msg.Attempts+1 < policy.MaxAttempts:
			a.complain("message %d died after %d attempts", msg.ID, msg.Attempts+1)
		case fate.State == Dead && inGrace:
			a.diedUnproven++
		case fate.Charged && msg.Attempts+1 >= policy.MaxAttempts && fate.State != Dead:
			a.spared++
		}
	}
	if a.diedUnproven > 1 {
		a.complain("%d messages died since the last delivery", a.diedUnproven)
	}
}

// checkGone checks that a message goes once, and after those before it in its key.
func (a *audit) checkGone(msg *stored, state State) {
	if _, twice := a.gone[msg.ID]; twice {
		a.complain("message %d went twice", msg.ID)
	}
	if a.gone[msg.ID] = state; state == Delivered && !a.isGood(msg) {
		a.complain("message %d was never accepted, and counts as delivered", msg.ID)
	}
	if !a.world.ordered(msg) {
		return
	}
	if next := a.order[msg.Key][0]; next != msg.ID {
		a.complain("message %d went ahead of %d", msg.ID, next)
	}
	a.order[msg.Key] = a.order[msg.Key][1:]
}

func (a *audit) checkEnd() {
	for _, msg := range a.msgs {
		if a.gone[msg.ID] == Dead && a.isGood(msg) && !a.plainOutage() {
			a.complain("healthy message %d is dead", msg.ID)
		}
	}
	if !a.plainOutage() {
		return
	}

	// The steps grow to 5 s, which from the shortest base delay takes 10 of them.
	steps := 11 + int(a.upAt.Sub(a.downAt)/(5*time.Second))
	if a.outageCharges > steps+probeSize {
		a.complain("%d attempts were charged in an outage of %d steps", a.outageCharges, steps)
	}
	// Each message fails once, and each step tries a probe. The first may be a whole
	// batch. Splitting takes two calls per message, and some to get down to the first.
	most := len(a.msgs) + a.batchSize + steps*probeSize
	if !a.names {
		most = 2*most + steps*bits.Len(uint(a.batchSize))
	}
	if a.outageCalls > most {
		a.complain("%d calls failed in an outage of %d steps, want %d at most", a.outageCalls, steps, most)
	}
}
