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

// Subscribe keeps the topic drained, through the flusher given to
// [Client.AddFlusher]. It blocks, so run it in a goroutine. It makes passes until
// the topic is empty, and then sleeps until a wake-up comes, a delayed message is
// due, or a poll finds work. Several clients can subscribe to one topic, and share
// its messages.
//
// There are three ways to stop it. [Client.Close] lets the flushes under way finish,
// and Subscribe then returns [ErrClosed]. [WithStop] does so for this subscription alone,
// and it returns nil. The end of ctx cancels the flushes, and it returns ctx.Err().
// Prefer the first two, since a cancelled flush may be repeated.
//
// Otherwise it returns only if it cannot start: for a bad topic or option, no
// flusher, a failed [PubSub.Sub], [TopicSettings] that it cannot save, or a failed first
// try at the lease. Every later
// error, the database's or the flusher's, is logged and retried with backoff.
// [Client.Health] shows those that persist. An exclusive subscription also ends,
// with ErrClosed, when the context given to [New] does.
func (c *Client) Subscribe(ctx context.Context, topic string, opts ...SubscribeOpt) error {
	options, err := topicOptions(opts)
	if err != nil {
		return err
	}
	return c.consumer.Subscribe(ctx, topic, options)
}

// SubscribePattern is [Client.Subscribe] for every topic whose name matches pattern, those
// that appear later included. Use it when each tenant has a topic. In the pattern, * matches
// any run of characters, and nothing else is special. An idle topic costs no goroutine,
// and is soon forgotten, so there may be any number.
//
// A batch may mix topics, and gives each a fair share, so the flusher must go by
// [Message.Topic]. Each topic keeps its own order, pause, ttl, archive, retry policy, backoff
// and rate limit. The other options are for the subscription as a whole. [Middleware] is given the
// pattern as its topic, and so is [Observer.FlushStarted] for a batch that mixes topics.
//
// A flusher should name the messages that failed, as [EachMessage] does. After any other
// error it is unknown which topic is the cause, so all of the batch comes again, with fewer
// topics in each. The same key in two topics is two keys. But a flusher of your own may skip
// the rest of a key after a failure without looking at topics. So the batch's messages with that
// key in other topics come again too.
//
// A topic that has a flusher of its own on this client is left to that flusher. Of two
// patterns on one client that match a topic, the longer gets it, for as long as it is
// subscribed to. [WithExcept] keeps the shorter away at all times. [WithExclusive] is refused,
// and an exclusive topic that matches is skipped, and logged once.
//
// New topics are found by the wake-ups of [NewPGPubSub], and by polling. A [PubSub] of your
// own cannot listen to a pattern, so with one of those lower [WithPollInterval].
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

// topicOptions is subscribeOptions for a subscription to one topic.
func topicOptions(opts []SubscribeOpt) (consume.SubscribeOptions, error) {
	options, err := subscribeOptions(opts)
	if err == nil && options.Except != nil {
		err = errs.Option("WithExcept", "it is for SubscribePattern only")
	}
	return options, err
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

// WithProcessOpts applies opts to each of the subscription's passes, which by
// default are like a call of [Client.ProcessMessages] with no options. Use it to set
// the size of a batch or the flush timeout.
func WithProcessOpts(opts ...ProcessOpt) SubscribeOpt {
	return func(c *subscribeConfig) error { c.processOpts = append(c.processOpts, opts...); return nil }
}

// WithExclusive makes the topic exclusive: one client at a time delivers it, and
// the others stand by. By default a topic is shared, and keeps its order per key
// only. Use this when all its messages must be in order, or when the destination
// takes one writer only.
//
// The subscription waits for the topic's lease, takes it again if it is lost, and
// releases it on return. The topic stays exclusive for every client until
// [Client.MakeShared].
func WithExclusive() SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Exclusive = true; return nil }
}

// WithConcurrency runs up to n flushes at once. The default is 1. Raise it when a
// topic falls behind because its flusher is waiting for the destination.
//
// Each flush takes a connection, and flushes leave one free in any pool of two or
// more, so size the pool to match. Order per key holds at any n. Keys are spread over 32
// slots, so no more than 32 flushes of keyed messages run at once. An exclusive
// topic keeps its order across keys only at 1.
func WithConcurrency(n int) SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Workers = n; return limits.AtLeast("WithConcurrency", n, 1) }
}

// WithRateLimit gives the flusher at most perSecond messages a second, and up to
// burst at once after a quiet spell. By default there is no limit. Use it to stay
// within a destination's quota. Retries count too, and no batch is larger than burst.
//
// The limit is for the topic in this client, so divide it among your processes.
// Subscriptions of one topic that give the same limit share it. While a topic waits
// for its turn it holds no transaction, and its messages stay in the table.
func WithRateLimit(perSecond float64, burst int) SubscribeOpt {
	return func(c *subscribeConfig) error {
		c.options.PerSecond, c.options.Burst = perSecond, burst
		if !(perSecond > 0) || burst < 1 { // Written so, it refuses NaN too.
			return errs.Option("WithRateLimit", fmt.Sprintf("needs a rate above 0 and a burst of 1 or more, got %v and %d", perSecond, burst))
		}
		return nil
	}
}

// WithStop ends the subscription when stop is closed, without repeating any message: it
// starts no more flushes, waits for those under way and for its detached calls, and returns
// nil. By default only [Client.Close] stops it in that way, along with all others. Use this
// to remove or replace one subscription while the client goes on.
//
// A context's Done channel will do, if it is not that of the subscription's own context.
func WithStop(stop <-chan struct{}) SubscribeOpt {
	return func(c *subscribeConfig) error { c.options.Stop = stop; return notNil("WithStop", stop != nil) }
}

// WithExcept has [Client.SubscribePattern] leave alone the topics that match any of these
// patterns. By default it takes every topic that no other flusher of this client has just then.
//
// Use it where a narrower pattern, such as "tenant.vip.*" beside "tenant.*", goes to another
// destination. The wider one would otherwise deliver those topics until the narrower one has
// started, and after it has stopped. That costs one match per exception for each batch's topics.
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
