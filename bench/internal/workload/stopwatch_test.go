package workload

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestStopwatchTimesEachMessageFromItsOwnCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watch Stopwatch
		watch.Start(2, 2) // The later numbers commit first.
		time.Sleep(time.Second)
		watch.Start(0, 2)
		for _, n := range []int64{3, 0, 1, 2} {
			time.Sleep(time.Second)
			watch.Stop(n)
		}
		watch.Stop(Number([]byte("a payload with no number")))
		if got, want := watch.Waits(1, 4), []float64{3000, 5000, 2000}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
