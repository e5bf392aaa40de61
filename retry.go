package pgoutbox

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// RetryPolicy says how a failing message is retried, and when it becomes a dead letter
// (see [DeadMessage]). The zero value is a good start. It gives a message 10 attempts
// over about 10 minutes. And if every message fails, as in an outage, it gives up on only
// one of them in the first three days: see OutageGrace.
//
// The delay doubles after each attempt. Up to a quarter more is added at random,
// so that messages which failed together do not all come back together.
type RetryPolicy struct {
	// MaxAttempts is how many failures make a dead letter. 0 means 10. With a negative
	// number a message is retried for ever, and its key's later messages wait for as
	// long.
	MaxAttempts int
	// BaseDelay is the wait after the first failure, and MaxDelay the longest wait.
	// A BaseDelay of 0 means 1 second. A MaxDelay of 0 means 5 minutes, or BaseDelay
	// if that is longer.
	BaseDelay, MaxDelay time.Duration
	// OutageGrace keeps a long outage from turning every message into a dead letter.
	// While a topic delivers nothing at all, the cause is more likely the destination
	// than the messages. So until it next delivers something, only one of its messages
	// becomes a dead letter for running out of attempts. The others go on being retried,
	// until OutageGrace after their first failure. [Permanent] is not affected.
	//
	// A negative value turns it off. So does 0, unless all the other fields are 0
	// too: then it means 72 hours.
	OutageGrace time.Duration
}

// WithRetry sets the retry policy of every topic that has none of its own. Most
// services want one.
//
// By default there is no policy. If a flusher then fails a batch without saying which
// message is at fault, the whole batch is tried again, for ever. So one bad message
// blocks its topic. With a policy, the batch is split in halves until a message fails
// alone. Only that one uses up an attempt, and the others are delivered.
//
// Splitting sends some messages more than once. A flusher avoids that by saying which
// messages failed, with [Failures] or [EachMessage]. Such messages are retried even on a
// topic with no policy, as under the zero [RetryPolicy].
func WithRetry(p RetryPolicy) OutboxOpt {
	return func(c *config) error { c.retry = (*rules.Policy)(&p); return errs.Option("WithRetry", p.problem()) }
}

// WithTopicRetry sets the retry policy of one topic. By default a topic has that
// of [WithRetry]. Use it for a topic whose destination needs more patience, or less.
func WithTopicRetry(topic string, p RetryPolicy) OutboxOpt {
	return func(c *config) error {
		c.topicRetry[topic] = (*rules.Policy)(&p)
		return cmp.Or(validTopic("WithTopicRetry", topic), errs.Option("WithTopicRetry", p.problem()))
	}
}

func (p RetryPolicy) problem() string {
	switch {
	case p.BaseDelay < 0 || p.MaxDelay < 0:
		return "BaseDelay and MaxDelay must not be negative"
	case p.MaxDelay != 0 && p.MaxDelay < p.BaseDelay:
		return fmt.Sprintf("MaxDelay (%v) is below BaseDelay (%v)", p.MaxDelay, p.BaseDelay)
	}
	return ""
}

// Permanent wraps a flusher's error to say that no retry can succeed, as when a
// payload cannot be parsed. The message becomes a dead letter now, with or without
// a retry policy. If it is returned for a whole batch, the batch is first split to
// find the message at fault. A nil err stays nil.
func Permanent(err error) error { return verdict.Attach(err, verdict.Verdict{Permanent: true}) }

// RetryAfter wraps a flusher's error to say that the next attempt should come no
// sooner than d, as a Retry-After header does. A nil err stays nil.
//
// If the error is known to be about one message, that message waits, and uses up an
// attempt. That is so under [EachMessage], for a message in [Failures], and for one that
// fails alone under a retry policy. To make a message wait at no cost, use [Snooze]. If
// the error is for a whole batch, no attempt is used up, and both the batch and the
// subscription that flushed it wait.
func RetryAfter(err error, d time.Duration) error {
	return verdict.Attach(err, verdict.Verdict{After: d})
}

// Snooze wraps a flusher's error to say that this message must wait for d, and that
// nothing is wrong with it or with the destination. Use it when one customer's endpoint
// answers 429 Too Many Requests, for example. The later messages of its key wait behind
// it. It costs no attempt, and the rest of the topic goes on at full speed. A nil err
// stays nil.
//
// Return it from [EachMessage], or name the message in [Failures]. Returned for a
// whole batch, it makes all of that batch wait.
func Snooze(err error, d time.Duration) error {
	return verdict.Attach(err, verdict.Verdict{Snoozed: true, After: d})
}

// Unavailable wraps a flusher's error to say that the destination is down, and no message
// is at fault. It costs no attempt, so an outage of any length makes no dead letters. The
// whole topic backs off: its subscription waits longer and longer between tries, until a
// flush succeeds. A nil err stays nil.
func Unavailable(err error) error { return verdict.Attach(err, verdict.Verdict{Unavailable: true}) }

// Failures lets a flusher name the messages of a batch that failed. Add each of
// them, and return Err. The batch then needs no splitting, and what succeeded is
// not sent again.
//
// Every message that is not named counts as delivered, with two exceptions:
//   - The batch's later messages with the same key as a failed one are flushed again
//     after it, whatever the flusher did with them, so that they keep their order. In a
//     batch that mixes topics, so are those with that key in the other topics.
//   - If the flusher used the flush's transaction, all its writes are rolled back, and so
//     the rest of the batch is flushed again.
//
// The zero value is ready, and safe for concurrent use.
type Failures struct{ collector verdict.Collector }

// Add records that msg failed with err, which may be [Permanent], [RetryAfter],
// [Snooze] or [Unavailable]. The first cause given for a message stands.
func (f *Failures) Add(msg *Message, err error) { f.collector.Add(msg.ID, err) }

// Err returns the error for Flush to return, which is nil if nothing failed. It
// may be wrapped. But joined with another error it fails the whole batch, since
// the other messages can then no longer be taken as delivered.
func (f *Failures) Err() error { return f.collector.Err() }
