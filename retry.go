package pgoutbox

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// RetryPolicy says how a failing message is retried. Delays double from
// BaseDelay, with up to a quarter more at random, and stop at MaxDelay.
type RetryPolicy struct {
	// MaxAttempts is how many failures make a dead letter. 0 means 10, and a
	// negative number never gives up.
	MaxAttempts int
	// BaseDelay is 1 s when 0, and MaxDelay 5 minutes, or BaseDelay if that is longer.
	BaseDelay, MaxDelay time.Duration
}

// WithRetry sets the policy of every topic that has none of its own. With a
// policy, a batch that fails is split until a message fails alone, and only
// that one is charged an attempt.
func WithRetry(p RetryPolicy) OutboxOpt {
	return func(c *config) error { c.retry = &p; return p.check("WithRetry") }
}

// WithTopicRetry sets the policy of one topic. See [WithRetry].
func WithTopicRetry(topic string, p RetryPolicy) OutboxOpt {
	return func(c *config) error {
		c.topicRetry[topic] = &p
		return cmp.Or(topicOption("WithTopicRetry", topic), p.check("WithTopicRetry"))
	}
}

func (p *RetryPolicy) check(option string) error {
	if p.BaseDelay < 0 || p.MaxDelay < 0 {
		return optionError(option, "BaseDelay and MaxDelay must not be negative")
	}
	if p.MaxDelay != 0 && p.MaxDelay < p.BaseDelay {
		return optionError(option, fmt.Sprintf("MaxDelay (%v) is below BaseDelay (%v)", p.MaxDelay, p.BaseDelay))
	}
	return nil
}

// withDefaults also serves a topic with no policy.
func (p *RetryPolicy) withDefaults() RetryPolicy {
	given := *cmp.Or(p, &RetryPolicy{})
	return RetryPolicy{
		MaxAttempts: cmp.Or(given.MaxAttempts, 10),
		BaseDelay:   cmp.Or(given.BaseDelay, time.Second),
		MaxDelay:    cmp.Or(given.MaxDelay, max(5*time.Minute, given.BaseDelay)),
	}
}

func (p *RetryPolicy) exhausted(attempts int) bool {
	limit := p.withDefaults().MaxAttempts
	return limit > 0 && attempts >= limit
}

// messageDelay is the wait after a message's nth failure.
func (p *RetryPolicy) messageDelay(n int) time.Duration {
	full := p.withDefaults()
	return backoff.Delay(n, full.BaseDelay, full.MaxDelay)
}

// topicDelay is a subscription's wait after n passes in a row delivered
// nothing. It stays short, so that the end of an outage is soon noticed.
func (p *RetryPolicy) topicDelay(n int) time.Duration {
	full := p.withDefaults()
	return backoff.Delay(n, min(full.BaseDelay, 100*time.Millisecond), min(full.MaxDelay, 5*time.Second))
}
