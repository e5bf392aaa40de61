// Package backoff says how long to wait before trying a failed thing again. The
// waits grow, and vary at random so that clients which failed together do not
// all come back together. The package has no state and no locks.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Delay returns the wait after the nth failure in a row, counting from 1. It
// doubles from base, with up to a quarter more at random, and never passes limit.
func Delay(n int, base, limit time.Duration) time.Duration {
	return Spread(n, base, limit, rand.Float64())
}

// Spread is [Delay] with the random number, from 0 to 1, given.
func Spread(n int, base, limit time.Duration, random float64) time.Duration {
	delay := base
	for ; n > 1; n-- {
		if delay > limit/2 {
			return limit
		}
		delay *= 2
	}
	if delay >= limit {
		return limit
	}
	return delay + min(time.Duration(random*float64(delay/4)), limit-delay)
}

// Standard is the wait for the library's own loops: 100 ms, growing to 5 s.
func Standard(n int) time.Duration { return Delay(n, 100*time.Millisecond, 5*time.Second) }

// Sleep waits for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
