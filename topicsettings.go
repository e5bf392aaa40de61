package pgoutbox

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// TopicSettings are what a subscription sets for each of its topics: see
// [WithTopicSettings]. A nil field leaves that setting as it is. To fill a field, write
// for example new(time.Hour).
type TopicSettings struct {
	// Retry takes the place of the policy given to [WithRetry], in this subscription.
	// A topic that was given its own with [WithTopicRetry] keeps that.
	Retry *RetryPolicy
	// TTL is as in [WithTopicExpiration].
	TTL *time.Duration
	// DeadLetterOnExpiry is as in [WithDeadLetterOnExpiry].
	DeadLetterOnExpiry *bool
	// Archive is the retention of [WithTopicArchive].
	Archive *time.Duration
}

// WithTopicSettings sets the retry policy, time to live and archive of the subscription's
// topics. By default they are what the options of [New] say. Those options need each
// topic's name, so use this one for topics that you do not know at the start, such as
// those of a pattern.
//
// All but the retry policy are saved in the database, where they apply to every client
// and outlast the subscription. [Client.Subscribe] saves them as it starts.
// [Client.SubscribePattern] does so only for topics that are paused or have settings
// already, and for each other topic just before its first flush. That costs a row for
// each topic, and the memory for its name.
//
// Until the new values are saved, messages expire by the old ones. So if a backlog is
// about to expire and you want to give it longer, call [Client.SetExpiration] first.
func WithTopicSettings(s TopicSettings) SubscribeOpt {
	s = TopicSettings{Retry: clone(s.Retry), TTL: clone(s.TTL), DeadLetterOnExpiry: clone(s.DeadLetterOnExpiry), Archive: clone(s.Archive)}
	return func(c *subscribeConfig) error {
		c.options.Policy = (*rules.Policy)(s.Retry)
		c.options.Stored = schema.TopicSettings{TTL: s.TTL, DeadOnExpiry: s.DeadLetterOnExpiry, ArchiveFor: s.Archive}
		if s.Retry != nil && s.Retry.problem() != "" {
			return errs.Option("WithTopicSettings", s.Retry.problem())
		}
		if s.Archive != nil {
			return limits.AtLeast("WithTopicSettings", *s.Archive, 0)
		}
		return nil
	}
}

// clone keeps a caller's later changes from reaching a subscription that is running.
func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
