package consume

import (
	"slices"
	"testing"
	"time"
)

func TestMessagesGatherOnlyWhileTheDatabaseIsBusy(t *testing.T) {
	quick, slow := smallClaim{time.Millisecond, 1}, smallClaim{10 * time.Millisecond, 40}
	times := func(n int, c smallClaim) []smallClaim { return slices.Repeat([]smallClaim{c}, n) }
	for name, c := range map[string]struct {
		claims      []smallClaim
		others      int
		least, most time.Duration
	}{
		"it keeps up":               {times(5, quick), 0, 0, quick.took},
		"it is far away":            {times(5, smallClaim{slow.took, 4}), 0, 0, slow.took},
		"two claims were slow":      {append(times(5, quick), slow, slow), 0, 0, quick.took},
		"it is busy":                {append(times(5, quick), times(3, slow)...), 0, longestGather, longestGather},
		"small claims have slowed":  {append(times(5, quick), times(3, smallClaim{slow.took, 1})...), 0, longestGather, longestGather},
		"it is busy no more":        {slices.Concat(times(5, quick), times(3, slow), times(1, quick)), 0, 0, quick.took},
		"many workers stream":       {times(5, quick), 99, 90 * quick.took, 100 * quick.took},
		"many do, and it is busy":   {append(times(5, quick), times(3, slow)...), 99, dueTolerance, dueTolerance},
		"it has moved further away": {append(times(5, quick), times(5000, smallClaim{slow.took, 1})...), 0, 0, slow.took},
	} {
		var g gatherer
		var gap time.Duration
		for _, claim := range c.claims {
			gap = g.gapAfter(claim, c.others)
		}
		if gap < c.least || gap > c.most {
			t.Errorf("%s: the gap is %v, want %v to %v", name, gap, c.least, c.most)
		}
	}
}

// A wait makes the next batch larger, and a larger batch takes longer to claim. That must not pass for a busy database.
func TestGatheringEndsSoonAfterAHiccup(t *testing.T) {
	const arrivesEvery = 1500 * time.Microsecond
	for name, perMessage := range map[string]time.Duration{"one topic": 50 * time.Microsecond, "a topic each": 150 * time.Microsecond} {
		var g gatherer
		var gap time.Duration
		claim := func(slowdown int) {
			messages := max(int(gap/arrivesEvery), 1)
			usual := time.Millisecond + time.Duration(messages)*perMessage
			gap = g.gapAfter(smallClaim{time.Duration(slowdown) * usual, messages}, 0)
		}
		for range 10 {
			claim(1)
		}
		before := gap
		for range 10 {
			claim(10)
		}
		if gap != longestGather {
			t.Errorf("%s: during the hiccup the gap is %v, want %v", name, gap, longestGather)
		}
		for range 3 {
			claim(1)
		}
		if gap > 2*before {
			t.Errorf("%s: three claims after the hiccup the gap is %v, and it was %v before", name, gap, before)
		}
	}
}
