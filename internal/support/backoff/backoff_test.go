package backoff

import (
	"math"
	"testing"
	"time"
)

func TestDelayDoublesWithJitter(t *testing.T) {
	for n, least := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 5: 16 * time.Second} {
		if got := Delay(n, time.Second, time.Hour); got < least || got > least+least/4 {
			t.Errorf("failure %d: got %v, want %v or up to a quarter more", n, got, least)
		}
	}
}

func TestDelayStopsAtTheLimit(t *testing.T) {
	for _, limit := range []time.Duration{time.Millisecond, 5 * time.Minute, math.MaxInt64} {
		for _, n := range []int{63, 64, 100_000} {
			if got := Delay(n, time.Second, limit); got != limit {
				t.Errorf("failure %d: got %v, want %v", n, got, limit)
			}
		}
	}
}
