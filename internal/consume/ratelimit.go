package consume

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// rateLimit is a topic's budget of messages. A pass waits for it before it takes a
// connection, and claims no more than it allows.
type rateLimit struct {
	limiter *rate.Limiter
	// turn is full from a pass's wait until its claim is counted. Until then nobody
	// knows how much of the budget is left.
	turn chan struct{}
}

// quota names a limit, so that the subscriptions which give the same one share it.
type quota struct {
	perSecond float64
	burst     int
}

// rateLimit returns the topic's limit for a quota, or nil if that is none.
func (t *topic) rateLimit(q quota) *rateLimit {
	if q.burst == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limits == nil {
		t.limits = map[quota]*rateLimit{}
	}
	if t.limits[q] == nil {
		t.limits[q] = &rateLimit{rate.NewLimiter(rate.Limit(min(q.perSecond, math.MaxInt32)), q.burst), make(chan struct{}, 1)}
	}
	return t.limits[q]
}

// wait returns once a message may go, and says how many may. The caller must then
// call claimed with the number that it took. Later calls of claimed do nothing.
func (l *rateLimit) wait(ctx context.Context) (most int32, claimed func(int), err error) {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
	var once sync.Once
	claimed = func(n int) { once.Do(func() { l.spend(n); <-l.turn }) }
	for {
		tokens := l.limiter.Tokens()
		if tokens >= 1 {
			return int32(min(tokens, math.MaxInt32)), claimed, nil
		}
		seconds := min((1-tokens)/float64(l.limiter.Limit()), time.Hour.Seconds())
		if !backoff.Sleep(ctx, time.Duration(seconds*float64(time.Second))) {
			claimed(0)
			return 0, nil, ctx.Err()
		}
	}
}

// spend takes n messages from the budget, which may leave it in debt.
func (l *rateLimit) spend(n int) {
	for burst := l.limiter.Burst(); n > 0; n -= burst {
		l.limiter.ReserveN(time.Now(), min(n, burst))
	}
}
