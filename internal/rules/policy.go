package rules

import (
	"cmp"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// defaultGrace is the OutageGrace of the zero policy.
const defaultGrace = 72 * time.Hour

// Policy has the fields of the root package's RetryPolicy, which documents them
// and is converted to it.
//
// A nil *Policy is a topic with no policy. Its batch is not split after a plain
// error. But its flusher can still name a message as failed, so the methods work
// on nil too, as on the zero policy.
type Policy struct {
	MaxAttempts         int
	BaseDelay, MaxDelay time.Duration
	OutageGrace         time.Duration
}

func (p *Policy) withDefaults() Policy {
	given := *cmp.Or(p, &Policy{})
	if given == (Policy{}) {
		given.OutageGrace = defaultGrace
	}
	return Policy{
		MaxAttempts: cmp.Or(given.MaxAttempts, 10),
		BaseDelay:   cmp.Or(given.BaseDelay, time.Second),
		MaxDelay:    cmp.Or(given.MaxDelay, max(5*time.Minute, given.BaseDelay)),
		OutageGrace: max(given.OutageGrace, 0),
	}
}

// exhausted reports whether a message that was charged so often has no attempt left.
func (p *Policy) exhausted(attempts int) bool {
	limit := p.withDefaults().MaxAttempts
	return limit > 0 && attempts >= limit
}

// messageDelay is the wait of a message that has just failed. It doubles with each
// attempt. A failure that was not charged adds no attempt, so that message waits as
// long again as it has been failing, which doubles too.
func (p *Policy) messageDelay(m Message, charged bool) time.Duration {
	full, spread := p.withDefaults(), scatter(m.ID+int64(m.FailingFor))
	delay := backoff.Spread(m.Attempts+1, full.BaseDelay, full.MaxDelay, spread)
	if charged {
		return delay
	}
	return max(delay, backoff.Spread(1, m.FailingFor, full.MaxDelay, spread))
}

// StepDelay is the wait after the nth step in a row at which nothing was
// delivered. It stays short, so that the end of an outage is soon noticed.
func (p *Policy) StepDelay(n int, now time.Time) time.Duration {
	full := p.withDefaults()
	return backoff.Spread(n, min(full.BaseDelay, 100*time.Millisecond), min(full.MaxDelay, 5*time.Second), scatter(now.UnixNano()))
}

// scatter stands in for a random number from 0 to 1. It depends on its seed alone,
// so that a simulation can be run again.
func scatter(seed int64) float64 {
	const steps = 1009
	hash := fnv.New32a()
	_, _ = hash.Write(strconv.AppendInt(nil, seed, 10)) // A hash never fails.
	return float64(hash.Sum32()%steps) / steps
}
