package consume

import (
	"slices"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
)

func TestBackoffFollowsHowPassesEnd(t *testing.T) {
	var (
		empty     = passResult{end: passEmpty}
		dbDown    = passResult{end: passFailed}
		down      = passResult{end: passDestinationFailed}
		delivered = passResult{end: passProgressed, Result: delivery.Result{Counts: delivery.Counts{Delivered: 1}}}
		refused   = passResult{end: passProgressed, Result: delivery.Result{Counts: delivery.Counts{Dead: 1}}}
		bad       = func(id int64) passResult {
			return passResult{end: passOneFailed, Result: delivery.Result{FailedID: id}}
		}
	)
	for name, c := range map[string]struct {
		passes []passResult
		steps  []int // after each
	}{
		"an empty pass ends the database's outage":       {[]passResult{dbDown, dbDown, empty}, []int{1, 2, 0}},
		"but says nothing of the destination's":          {[]passResult{down, empty, down, delivered}, []int{1, 1, 2, 0}},
		"a permanent refusal shows the destination back": {[]passResult{down, refused}, []int{1, 0}},
		"one bad message slows nothing":                  {[]passResult{bad(1), bad(1), delivered, bad(2)}, []int{0, 0, 0, 0}},
		"two in a row may be an outage":                  {[]passResult{bad(1), bad(2), bad(1)}, []int{0, 1, 2}},
	} {
		var p pace
		var steps []int
		for _, pass := range c.passes {
			p.record(pass, p.steps > 0)
			steps = append(steps, p.steps)
		}
		if !slices.Equal(steps, c.steps) {
			t.Errorf("%s: steps %v, want %v", name, steps, c.steps)
		}
	}
}
