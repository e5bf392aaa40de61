package delivery

import (
	"cmp"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// Policy has the fields of the root package's RetryPolicy, which documents them
// and is converted to it.
//
// A nil *Policy is a topic with no policy. Its batch is not split after a plain
// error. But its flusher can still name a message as failed, so the methods work
// on nil too, with the defaults.
type Policy struct {
	MaxAttempts         int
	BaseDelay, MaxDelay time.Duration
	OutageGrace         time.Duration
}

func (p *Policy) withDefaults() Policy {
	given := *cmp.Or(p, &Policy{})
	return Policy{
		MaxAttempts: cmp.Or(given.MaxAttempts, 10),
		BaseDelay:   cmp.Or(given.BaseDelay, time.Second),
		MaxDelay:    cmp.Or(given.MaxDelay, max(5*time.Minute, given.BaseDelay)),
	}
}

// exhausted reports whether a message that has failed so many times is dead.
func (p *Policy) exhausted(attempts int) bool {
	limit := p.withDefaults().MaxAttempts
	return limit > 0 && attempts >= limit
}

// messageDelay is the wait after a message's nth failure.
func (p *Policy) messageDelay(n int) time.Duration {
	full := p.withDefaults()
	return backoff.Delay(n, full.BaseDelay, full.MaxDelay)
}

// TopicDelay is a subscription's wait at the nth step of its backoff. It stays
// short, so that the end of an outage is soon noticed.
func (p *Policy) TopicDelay(n int) time.Duration {
	full := p.withDefaults()
	return backoff.Delay(n, min(full.BaseDelay, 100*time.Millisecond), min(full.MaxDelay, 5*time.Second))
}
