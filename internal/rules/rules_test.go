package rules

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

// scripted is a mix of n messages for each trouble, all added at the start, each on a key of its own.
func scripted(policy Policy, batchSize int, names bool, troubles ...map[trouble]int) *mix {
	m := &mix{policy: policy, batchSize: batchSize, names: names, troubles: map[int64]trouble{}}
	for _, some := range troubles {
		for kind, n := range some {
			for range n {
				id := int64(len(m.msgs))
				m.msgs, m.troubles[id] = append(m.msgs, &stored{addedAt: epoch, Message: Message{ID: id, Key: fmt.Sprint(id)}}), kind
			}
		}
	}
	return m
}

func run(t *testing.T, m *mix) *audit {
	t.Helper()
	a := simulate(m)
	if len(a.complaints) > 0 {
		t.Fatal(firstLines(a.complaints))
	}
	return a
}

func TestLoneBadMessageDiesAfterItsAttempts(t *testing.T) {
	for _, names := range []bool{true, false} {
		a := run(t, scripted(Policy{}, 1000, names, map[trouble]int{alwaysFails: 1}))
		if calls := len(a.firstTries) + len(a.retries); calls != 10 || a.gone[0] != Dead {
			t.Errorf("names %t: state %d after %d calls, want dead after 10", names, a.gone[0], calls)
		}
	}
}

func TestCrowdOfBadKeysIsTriedOnceOnTheWay(t *testing.T) {
	const bad = 3000
	a := run(t, scripted(Policy{}, 1000, true, map[trouble]int{alwaysFails: bad}, map[trouble]int{healthy: 1}))
	arrived := a.firstTries[bad]
	if retries, _ := slices.BinarySearchFunc(a.retries, arrived, time.Time.Compare); retries > bad/100 {
		t.Errorf("%d retries went ahead of the healthy message", retries)
	}
}

func TestBacklogDoesNotStarveARetry(t *testing.T) {
	for _, size := range []int{1, 10, 1000} {
		a := run(t, scripted(Policy{BaseDelay: callTakes / 2}, size, true, map[trouble]int{alwaysFails: 1}, map[trouble]int{healthy: 20 * size}))
		if ahead, _ := slices.BinarySearchFunc(a.firstTries, a.retries[0], time.Time.Compare); ahead > 6*size {
			t.Errorf("batches of %d: the retry waited for %d new messages", size, ahead)
		}
	}
}

func TestSplittingGetsPastAnyRunOfBadMessages(t *testing.T) {
	a := run(t, scripted(Policy{MaxAttempts: 1}, 100, false, map[trouble]int{alwaysFails: 500}, map[trouble]int{healthy: 1}))
	if a.gone[500] != Delivered || a.lastDelivery.Sub(epoch) > 2*time.Minute {
		t.Errorf("the healthy message is in state %d after %v", a.gone[500], a.lastDelivery.Sub(epoch))
	}
}

func TestHangingMessageIsFoundInFewTimeouts(t *testing.T) {
	for _, key := range []string{"", "one key"} {
		m := scripted(Policy{MaxAttempts: 1}, 1000, false, map[trouble]int{healthy: 600}, map[trouble]int{hangs: 1}, map[trouble]int{healthy: 399})
		for _, msg := range m.msgs {
			msg.Key = key
		}
		if a := run(t, m); a.timeouts > 12 || a.gone[600] != Dead {
			t.Errorf("key %q: state %d after %d timeouts", key, a.gone[600], a.timeouts)
		}
	}
}

func TestGraceRunsOut(t *testing.T) {
	for grace, wantDead := range map[time.Duration]int{time.Hour: 1, 10 * time.Minute: 5, -1: 5} {
		a := run(t, scripted(Policy{MaxAttempts: 2, OutageGrace: grace}, 1000, true, map[trouble]int{alwaysFails: 5}))
		if len(a.gone) != wantDead {
			t.Errorf("a grace of %v: %d dead, want %d", grace, len(a.gone), wantDead)
		}
	}
}

func TestSlowKeysLeaveAQuarterFree(t *testing.T) {
	for limit, want := range map[int]int{1: 1, 2: 1, 8: 6, 100: 75} {
		var shares Shares
		slow, usual := 0, 0
		for shares.Start(limit, true) != nil {
			slow++
		}
		plan := Plan{Places: probeSize}
		shares.Fit(&plan)
		for shares.Start(limit, false) != nil {
			usual++
		}
		if slow != want || usual != limit-want || plan.Places != 0 || !shares.Full() {
			t.Errorf("of %d: %d slow, %d usual, %d more retries planned", limit, slow, usual, plan.Places)
		}
	}
}

func TestEndlessNewSlowKeysDoNotStarveRetries(t *testing.T) {
	const limit = 8
	var shares Shares
	for range 3 * limit {
		var last *Place
		for p := shares.Start(limit, false); p != nil; p = shares.Start(limit, false) {
			shares.Detach(p)
			last = p
		}
		shares.End(last)
		plan := Plan{Places: probeSize}
		if shares.Fit(&plan); plan.Turn == RetriesAlone {
			shares.RetryClaimed()
			shares.Fit(&Plan{}) // Another worker begins a pass meanwhile.
			if shares.Start(limit, true) == nil {
				t.Error("the retry that was claimed got no place")
			}
			return
		}
	}
	t.Error("no retry got a place")
}

func TestAnotherWorkersUsualCallsLeaveRetriesTheirShare(t *testing.T) {
	var shares Shares
	shares.Start(2, false)
	plan := Plan{Places: probeSize}
	if shares.Fit(&plan); plan.Places == 0 || shares.Start(2, true) == nil {
		t.Errorf("%d places planned, and a retry may not start", plan.Places)
	}
}

func TestSlowRetriesAreClaimedOnlyAsTheyCanStart(t *testing.T) {
	var shares Shares
	for _, detached := range []bool{true, false} {
		place := shares.Start(1, true)
		if detached {
			shares.Detach(place)
		}
		shares.End(place)
		plan := Plan{Places: probeSize}
		if shares.Fit(&plan); (plan.Places == 1) != detached {
			t.Errorf("%d places planned after a retry that was detached: %t", plan.Places, detached)
		}
	}
}

func TestTheRetriesTurnIsKeptUntilSomeTopicTakesIt(t *testing.T) {
	var shares Shares
	for range 5 {
		place := shares.Start(4, false)
		shares.Detach(place)
		shares.End(place)
	}
	owed := func() bool {
		var plan Plan
		shares.Fit(&plan)
		return plan.Turn == RetriesAlone
	}
	if first, second := owed(), owed(); !first || !second {
		t.Errorf("the first pass was offered the turn: %t; the second: %t", first, second)
	}
	if shares.RetryClaimed(); owed() {
		t.Error("the turn was offered again after a retry had it")
	}
}

func TestAnOutageThatEndsInMidBatchMakesNoMoreDeadLetters(t *testing.T) {
	// Each message is on its last attempt. Those at 2 and 4 get through.
	dead := func(standing standing) (positions []int) {
		topic := Topic{standing: standing}
		b := Batch{Policy: &Policy{MaxAttempts: 2, OutageGrace: time.Hour}, Plan: topic.Plan(Subscriber, epoch), MaxBytes: 1}
		failed := errors.New("failed")
		b.Flush = func(Piece) Outcome {
			return Outcome{Err: failed, Named: map[int]error{0: failed, 1: failed, 3: failed}}
		}
		b.Run(slices.Repeat([]Message{{Attempts: 1, Group: Retries}}, 5))
		b.Decide(func(renewed bool) bool { return renewed }) // The outage has had its one dead letter.
		for i, fate := range b.Fates {
			if fate.State == Dead {
				positions = append(positions, i)
			}
		}
		return positions
	}
	if got := dead(failing); !slices.Equal(got, []int{3}) {
		t.Errorf("after an outage, %v died, want only the one that failed between two deliveries", got)
	}
	if got := dead(delivering); !slices.Equal(got, []int{0, 1, 3}) {
		t.Errorf("with no outage, %v died, want all three", got)
	}
}
