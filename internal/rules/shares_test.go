package rules

import (
	"slices"
	"testing"
)

// slowBacklog gives each place that comes free to a new message that turns out slow, unless the plan
// puts retries first. Calls end oldest first, but retries never do if they hang. It counts the calls of each kind.
func slowBacklog(limit, rounds int, retriesHang bool) (fresh, retries int) {
	var shares Shares
	var running []*Place
	for range rounds {
		for !shares.Full() {
			var plan Plan
			shares.Fit(&plan)
			retry := plan.Turn == RetriesAlone
			if retry {
				shares.RetryClaimed()
				retries++
			} else {
				fresh++
			}
			place := shares.Start(limit, retry)
			if shares.Detach(place); !retry || !retriesHang {
				running = append(running, place)
			}
		}
		shares.End(running[0])
		running = running[1:]
	}
	return fresh, retries
}

func TestRetriesKeepTheirShareBehindSlowNewMessagesAtAnyConcurrency(t *testing.T) {
	for _, limit := range []int{4, 32, 1000} {
		if fresh, retries := slowBacklog(limit, 20*limit, false); retries < fresh/6 || retries > fresh/4 {
			t.Errorf("with %d places: %d retries beside %d new messages, want about one to four", limit, retries, fresh)
		}
	}
}

func TestRetriesThatHangGetTheirQuarterOnlyOnce(t *testing.T) {
	const limit, turns = 100, 10
	if _, retries := slowBacklog(limit, turns*limit, true); retries < limit/4 || retries > limit/4+turns {
		t.Errorf("%d of %d places hang after %d turns", retries, limit, turns)
	}
}

// learnFrom returns what a pass of delivered and untried messages makes of the sizes.
func learnFrom(s sizes, plan Plan, like Message, delivered, untried int) sizes {
	s.apply(&plan)
	b := &Batch{Plan: plan, msgs: slices.Repeat([]Message{like}, delivered+untried), Fates: make([]Fate, delivered+untried)}
	for i := range delivered {
		b.Fates[i].State = Delivered
	}
	s.learn(b)
	return s
}

func TestTheRetriesTurnLeavesTheSizeOfOtherBatchesAlone(t *testing.T) {
	for group, want := range map[Group]int{Retries: leastRows, Fresh: 2 * leastRows} {
		if got := learnFrom(sizes{rows: leastRows}, Plan{Turn: RetriesAlone}, Message{Group: group}, 1, 0).rows; got != want {
			t.Errorf("%d rows after a pass of group %d, want %d", got, group, want)
		}
	}
}

func TestBatchesOfParkedMessagesGrowThoughAFewKeysAreSlow(t *testing.T) {
	for untried, want := range map[int]int{2: 32, 8: 16, 12: 8} {
		if got := learnFrom(sizes{parked: 16}, Plan{KeysAtOnce: 8}, Message{Parked: true}, 16-untried, untried).parked; got != want {
			t.Errorf("%d parked messages after %d of 16 had no call, want %d", got, untried, want)
		}
	}
}
