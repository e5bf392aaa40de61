package pgoutbox

import (
	"context"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/consume"
	patterns "github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Subscribe keeps delivering one topic, through the flusher given to [Client.AddFlusher],
// and blocks while it does. Most services call [Client.Run] instead, which does this for
// all their topics. Use Subscribe for a topic that needs options of its own.
//
// It delivers batch after batch until the topic is empty. Then it sleeps until a wake-up
// comes (see [WithPubSub]), a delayed message is due, or a poll finds work. Several
// clients can subscribe to one topic, and each message goes to one of them.
//
// There are three ways to stop it. Prefer the first two, since a cancelled flush may be
// repeated.
//   - [Client.Close] lets the flushes under way finish, and Subscribe returns
//     [ErrClosed].
//   - [WithStop] does so for this subscription alone, and Subscribe returns nil.
//   - The end of ctx cancels the flushes, and Subscribe returns ctx.Err().
//
// Otherwise it returns only if it cannot start: for a bad topic or option, no flusher, a
// failed [PubSub.Sub], [TopicSettings] that it cannot save, or an error in its first try
// at an exclusive topic's lease. Every later error, the database's or the flusher's, is
// logged (see [WithSlog]) and retried after a growing wait. [Client.Health] shows those
// that persist. An exclusive subscription also ends, with ErrClosed, when the context
// given to [New] does.
func (c *Client) Subscribe(ctx context.Context, topic string, opts ...SubscribeOpt) error {
	options, err := subscribeOptions(opts)
	if err != nil {
		return err
	}
	if options.Except != nil {
		return errs.Option("WithExcept", "it is for Run and SubscribePattern only")
	}
	return c.consumer.Subscribe(ctx, topic, options)
}

// SubscribePattern is [Client.Subscribe] for every topic whose name matches pattern, those
// that appear later included. Use it when each tenant has a topic. In the pattern, * matches
// any run of characters, and nothing else is special. An idle topic costs no goroutine,
// and is soon forgotten, so there may be any number.
//
// A batch may mix topics, and gives each a fair share, so the flusher must look at each
// message's Topic. Each topic keeps its own order, pause, time to live, archive, retry
// policy and rate limit, and backs off by itself. The other options are for the
// subscription as a whole. [Middleware] is given the pattern as its topic, and so is
// [Observer.FlushStarted] for a batch that mixes topics.
//
// The flusher should say which messages failed, as [EachMessage] does. If it fails a
// batch as a whole, the outbox cannot tell which topic is the cause. It then flushes all
// those messages again, in batches of fewer topics.
//
// The same key in two topics is two keys, with no order between them. But after a
// failure, a flusher of your own may skip the rest of that key without looking at topics.
// To be safe, the outbox therefore flushes again the batch's messages that have that key
// in other topics.
//
// A topic that has a flusher of its own on this client is left to that flusher. If two
// patterns on one client match a topic, the longer pattern gets it, but only while it is
// subscribed to: see [WithExcept]. A pattern cannot be exclusive, so [WithExclusive] is
// refused. An exclusive topic that matches is skipped, and logged once.
//
// New topics are found by the wake-ups of [NewPGPubSub], and by polling. A [PubSub] of your
// own cannot listen to a pattern, so with one of those lower [WithPollInterval].
//
// It stops and returns as Subscribe does. [Client.Run] does not include patterns, so to
// stop one together with Run, give it [WithStop].
func (c *Client) SubscribePattern(ctx context.Context, pattern string, flusher Flusher, opts ...SubscribeOpt) error {
	parsed, err := patterns.Parse(pattern)
	if err != nil {
		return err
	}
	options, err := subscribeOptions(opts)
	if err != nil {
		return err
	}
	if options.Exclusive {
		return errs.Option("WithExclusive", "a pattern cannot be exclusive: subscribe to each such topic by its name")
	}
	flush := c.inMiddleware(pattern, flusher)
	if flush == nil {
		return errs.Topic(pattern, "subscribe", ErrNoFlusher)
	}
	return c.consumer.SubscribePattern(ctx, parsed, flush, options)
}

func subscribeOptions(opts []SubscribeOpt) (consume.SubscribeOptions, error) {
	config := subscribeConfig{options: consume.SubscribeOptions{PollInterval: 5 * time.Second, Workers: 1}}
	if err := apply(&config, opts); err != nil {
		return config.options, err
	}
	process, err := newProcessConfig(config.processOpts)
	if err == nil && (process.pass.IDs != nil || process.outcome != nil) {
		err = errs.Option("WithProcessOpts", "WithMessageIDs and WithOutcome are for ProcessMessages only")
	}
	config.options.Pass = process.pass
	return config.options, err
}

// SubscribeOpt configures [Client.Run], [Client.Subscribe] and [Client.SubscribePattern].
type SubscribeOpt func(*subscribeConfig) error

type subscribeConfig struct {
	options     consume.SubscribeOptions
	processOpts []ProcessOpt
}

// WithPollInterval sets how often an idle subscription looks for new messages.
// The default is 5 seconds. A value of 0 or less is ignored.
//
// With [WithPubSub], polling only catches a wake-up that was lost. Without it, this
// is how long a message can wait, so lower it. That costs little: one query polls
// for all of a client's subscriptions. Delayed messages and retries do not wait for a poll.
func WithPollInterval(d time.Duration) SubscribeOpt {
	return func(c *subscribeConfig) error {
		if d > 0 {
			c.options.PollInterval = d
		}
		return nil
	}
}

// WithProcessOpts gives a subscription the options of [Client.ProcessMessages], and
// applies them to each of its batches. Use it to set the size of a batch, the flush
// timeout or [WithFairKeys], which otherwise have their defaults.
func WithProcessOpts(opts ...ProcessOpt) SubscribeOpt {
	return func(c *subscribeConfig) error { c.processOpts = append(c.processOpts, opts...); return nil }
}

// WithExclusive makes the topic exclusive: one client at a time delivers it, and
// the others stand by. By default a topic is shared, and keeps its order per key
// only. Use this when all its messages must be in order, or when the destination
// takes one writer only.
//
// The right to deliver the topic is called its lease. The subscription waits until it
// gets the lease, takes it again if it is lost, and releases it on return. The topic
// stays exclusive for every client until [Client.MakeShared].
func WithExclusive() SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Exclusive = true; return nil }
}

// WithConcurrency runs up to n flushes at once. The default is 1. Raise it when a
// topic falls behind because its flusher is waiting for the destination.
//
// Each flush takes a connection, so size the pool to match. In a pool of two or more,
// flushes always leave one connection free for other work.
//
// Order per key holds at any n. For that, keys are hashed into 32 groups, called slots,
// and one flush at a time has each slot. So no more than 32 flushes of keyed messages run
// at once. An exclusive topic keeps its order across keys only if n is 1.
func WithConcurrency(n int) SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Workers = n; return limits.AtLeast("WithConcurrency", n, 1) }
}

// WithRateLimit gives the flusher at most perSecond messages a second, and up to
// burst at once after a quiet spell. By default there is no limit. Use it to stay
// within a destination's quota. Retries count too, and no batch is larger than burst.
//
// The limit is per topic, and for this client alone, so divide the quota among your
// processes. Subscriptions of one topic that give the same limit share it. A topic that
// has reached its limit holds no transaction while it waits, and its messages stay in the
// table.
func WithRateLimit(perSecond float64, burst int) SubscribeOpt {
	return func(c *subscribeConfig) error {
		c.options.PerSecond, c.options.Burst = perSecond, burst
		if !(perSecond > 0) || burst < 1 { // Written so, it refuses NaN too.
			return errs.Option("WithRateLimit", fmt.Sprintf("needs a rate above 0 and a burst of 1 or more, got %v and %d", perSecond, burst))
		}
		return nil
	}
}

// WithStop ends the subscription when stop is closed, without repeating any message. It
// starts no more flushes, waits for those under way and for its detached calls (see
// [WithDetachAfter]), and returns nil. By default only [Client.Close] stops a Subscribe
// in that way, along with all others. Use this to remove or replace one subscription
// while the client goes on.
//
// stop can be a context's Done channel. Give the subscription itself another context
// then, such as [context.WithoutCancel] of that one, since the end of its own context
// cancels its flushes.
func WithStop(stop <-chan struct{}) SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Stop = stop; return notNil("WithStop", stop != nil) }
}

// WithExcept makes [Client.Run] or [Client.SubscribePattern] leave alone the topics that
// match any of these patterns. A plain name is a pattern too. By default Run takes every topic
// that has no Subscribe of its own at that moment, and a pattern every matching topic that has
// no other flusher.
//
// Use it where another subscription serves some of those topics in another way: an exclusive one
// beside Run, or "tenant.vip.*" with its own destination beside "tenant.*". The wider one would
// otherwise deliver those topics until the narrower one has started, and after it has
// stopped. The cost is small: each topic is compared with each exception.
func WithExcept(except ...string) SubscribeOpt {
	return func(c *subscribeConfig) error {
		for _, text := range except {
			parsed, err := patterns.Parse(text)
			if err != nil {
				return validTopic("WithExcept", text)
			}
			c.options.Except = append(c.options.Except, parsed)
		}
		return nil
	}
}
