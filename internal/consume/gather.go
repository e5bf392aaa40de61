package consume

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// When messages stream in, claiming each few as they come takes the database's time from the
// producers. That matters only if it has none to spare, which shows in claims that take longer
// than they can. So a worker that has had a small batch lets the next one gather: the longer, the
// more the client's claims have slowed down, the more has gathered each time, and the more of its
// workers do the same.
//
// On a database that keeps up, the wait is over before the pass is. A backlog never waits.

const (
	// longestGather is for a client with one or two busy workers. Others may wait for dueTolerance.
	longestGather = dueTolerance / 4
	// fewMessages is the most that a claim finds while consumers easily keep up.
	fewMessages = 8
	// forgetFastest is how many claims it takes to forget a quick one, by a factor of e. The
	// database may have moved further away since.
	forgetFastest = 2000
	// sizes is how many sizes of claim are told apart. All that have over 127 messages count as one.
	sizes = 9
)

// gatherer times the claims of one client. The zero value is ready.
type gatherer struct {
	// streaming counts the workers that are claiming or gathering.
	streaming atomic.Int32

	mu sync.Mutex
	// latest has the gap that each of the last few small claims called for.
	latest [3]float64
	// fastest is the least time that a claim takes, by the number of bits in its count of messages.
	// A wait makes the next claim larger, and so longer. If that passed for a slowdown, it would
	// bring on another wait, and so on for ever.
	fastest [sizes]time.Duration
}

type smallClaim struct {
	took     time.Duration
	messages int
}

// time runs open, and returns the least time from the start of its pass to the start of the worker's next.
func (g *gatherer) time(open func() (*claim.Claim, error)) (_ *claim.Claim, gap time.Duration, _ error) {
	started := time.Now()
	g.streaming.Add(1)
	batch, err := open()
	others := g.streaming.Add(-1)
	if err != nil {
		return nil, 0, err
	}
	if messages := batch.Trickle(); messages > 0 {
		gap = g.gapAfter(smallClaim{time.Since(started), messages}, int(others))
	}
	return batch, gap, nil
}

func (g *gatherer) gapAfter(last smallClaim, others int) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	fastest := &g.fastest[min(bits.Len(uint(last.messages)), sizes-1)]
	if *fastest += *fastest / forgetFastest; *fastest == 0 || last.took < *fastest {
		*fastest = max(last.took, 1)
	}
	slowdown, crowd := float64(last.took)/float64(*fastest), max(float64(last.messages)/fewMessages, 1)
	copy(g.latest[1:], g.latest[:])
	g.latest[0] = float64(last.took) * slowdown * crowd
	usual := slices.Min(g.latest[:]) // One slow claim, or one burst, is an accident.

	limit := longestGather
	if others > 1 {
		limit = dueTolerance
	}
	return time.Duration(min(usual*float64(others+1), float64(limit)))
}

// wait lets messages gather for d, or until ctx ends.
func (g *gatherer) wait(ctx context.Context, d time.Duration) {
	if d > 0 {
		g.streaming.Add(1)
		defer g.streaming.Add(-1)
		backoff.Sleep(ctx, d)
	}
}
