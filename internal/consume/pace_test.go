package consume

import (
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
)

func TestBackoffFollowsHowPassesEnd(t *testing.T) {
	var (
		empty     = passResult{Result: nothingToDeliver}
		dbDown    = passResult{Result: delivery.Result{Ending: delivery.Unsettled}}
		down      = passResult{Result: delivery.Result{Ending: delivery.DestinationFailed}}
		delivered = passResult{Result: delivery.Result{Ending: delivery.Working, Counts: delivery.Counts{Delivered: 1}}}
		refused   = passResult{Result: delivery.Result{Ending: delivery.Working, Counts: delivery.Counts{Dead: 1}}}
		setAside  = passResult{Result: delivery.Result{Ending: delivery.Working, Counts: delivery.Counts{Retried: 5}}}
	)
	for name, c := range map[string]struct {
		passes []passResult
		steps  []int // after each
	}{
		"an empty pass ends the database's outage":       {[]passResult{dbDown, dbDown, empty}, []int{1, 2, 0}},
		"but says nothing of the destination's":          {[]passResult{down, empty, down, delivered}, []int{1, 1, 2, 0}},
		"a permanent refusal shows the destination back": {[]passResult{down, refused}, []int{1, 0}},
		"messages that step aside slow nothing":          {[]passResult{setAside, setAside, setAside}, []int{0, 0, 0}},
	} {
		var p pace
		var steps []int
		for _, pass := range c.passes {
			p.record(pass.Result, nil, p.steps > 0, time.Now())
			steps = append(steps, p.steps)
		}
		if !slices.Equal(steps, c.steps) {
			t.Errorf("%s: steps %v, want %v", name, steps, c.steps)
		}
	}
}
