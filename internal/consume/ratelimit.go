package consume

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// rateLimit is a topic's budget of messages. A pass starts only when there is some left,
// and claims no more than that. The scheduler's lock guards it.
type rateLimit struct {
	limiter *rate.Limiter
	// claiming is set from the start of a pass until its claim is counted. Until then
	// nobody knows how much of the budget is left, so no other pass starts.
	claiming bool
}

// quota names a limit, so that the subscriptions which give the same one share it.
type quota struct {
	perSecond float64
	burst     int
}

// newRateLimit returns nil if the quota is none.
func newRateLimit(q quota) *rateLimit {
	if q.burst == 0 {
		return nil
	}
	return &rateLimit{limiter: rate.NewLimiter(rate.Limit(min(q.perSecond, math.MaxInt32)), q.burst)}
}

// rateLimit returns the topic's limit for a quota, or nil if that is none.
func (t *topic) rateLimit(q quota) *rateLimit {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limits == nil {
		t.limits = map[quota]*rateLimit{}
	}
	if t.limits[q] == nil {
		t.limits[q] = newRateLimit(q)
	}
	return t.limits[q]
}

// opensAt returns when a message may go, or when to ask again if that is far off.
func (l *rateLimit) opensAt(now time.Time) time.Time {
	missing := 1 - l.limiter.TokensAt(now)
	if missing <= 0 {
		return now
	}
	seconds := min(missing/float64(l.limiter.Limit()), time.Hour.Seconds())
	return now.Add(time.Duration(seconds*float64(time.Second)) + 1)
}

// allow starts a pass, and says how many messages it may take.
func (l *rateLimit) allow(now time.Time) int32 {
	l.claiming = true
	return int32(max(min(l.limiter.TokensAt(now), math.MaxInt32), 1))
}

// spend takes n messages from the budget, which may leave it in debt.
func (l *rateLimit) spend(n int, now time.Time) {
	for burst := l.limiter.Burst(); n > 0; n -= burst {
		l.limiter.ReserveN(now, min(n, burst))
	}
}

// isFull reports whether a new limit would allow just the same.
func (l *rateLimit) isFull(now time.Time) bool {
	return l.limiter.TokensAt(now) >= float64(l.limiter.Burst())
}
