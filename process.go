package pgoutbox

import (
	"context"
	"math"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/consume"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// ProcessMessages delivers one batch of the topic, and returns. That is called a pass: it
// claims the batch so that no other consumer gets it, gives it to the topic's flusher,
// and removes what was delivered, all in one transaction. Use it to drive delivery
// yourself, from a scheduled job or a test. [Client.Run] and [Client.Subscribe] make
// passes for you, continuously.
//
// Messages of a higher priority are taken first. Within a priority, delayed messages that
// are due go first, and then the oldest. Messages to be retried fill the room that is
// left, and go to the flusher in a separate call.
//
// It returns the messages that were delivered, and an error if any failed, so it
// can return both. With nothing to deliver it returns nil and no error. That is
// also so for a paused topic, and when other callers have claimed all there is.
// Several callers can work on one topic at once, and each gets a different batch.
//
// If the topic has no retry policy, and the flusher panics or fails the batch as a whole,
// nothing is recorded: the very next call gets the same batch. See [WithRetry].
func (c *Client) ProcessMessages(ctx context.Context, topic string, opts ...ProcessOpt) ([]*sqlc.Message, error) {
	config, err := newProcessConfig(opts)
	if err != nil {
		return nil, err
	}
	delivered, counts, err := c.consumer.Process(ctx, topic, config.pass)
	if config.outcome != nil {
		*config.outcome = Outcome(counts)
	}
	return delivered, err
}

// ProcessOpt configures a pass: a call of [Client.ProcessMessages] or, through
// [WithProcessOpts], each pass of a subscription.
type ProcessOpt func(*processConfig) error

type processConfig struct {
	pass    consume.PassOptions
	outcome *Outcome
}

func newProcessConfig(opts []ProcessOpt) (processConfig, error) {
	config := processConfig{pass: consume.PassOptions{BatchSize: 1000, BatchBytes: 16 << 20, FlushTimeout: 5 * time.Minute}}
	err := apply(&config, opts)
	return config, err
}

// WithBatchSize sets the most messages in a batch. The default is 1,000. A pass
// takes what is there, and does not wait for a batch to fill.
//
// Lower it if each message is slow to deliver: a batch must fit in the flush
// timeout, and a crash repeats all of it. Raise it to drain a backlog with fewer
// round trips. A value below 1 or above math.MaxInt32 is ignored.
func WithBatchSize(n int) ProcessOpt {
	return func(c *processConfig) error {
		if n >= 1 && n <= math.MaxInt32 {
			c.pass.BatchSize = int32(n)
		}
		return nil
	}
}

// WithBatchBytes sets the most bytes of payload and headers in a batch. The default is 16
// MiB, and more than 256 MiB counts as that. A message that is larger than the limit is
// still delivered, by itself.
//
// Lower it to stay within what your destination takes in one request, or to save memory:
// a batch's payloads are in memory twice while it is flushed.
func WithBatchBytes(n int) ProcessOpt {
	return func(c *processConfig) error {
		c.pass.BatchBytes = int64(min(n, limits.LargestPayload)) // A failed batch is stored again in one statement.
		return limits.AtLeast("WithBatchBytes", n, 1)
	}
}

// WithFairKeys shares each batch among the keys that have messages. By default a batch
// takes the oldest messages, so a burst on one key goes ahead of all that is added after
// it. Use this when keys are tenants, and one's burst must not delay the rest. Each key
// keeps its order.
//
// The sharing is not exact. Keys are hashed into 32 groups, called slots, and it is the
// slots that get equal shares. So one key in 32 is in the same slot as the burst, and
// still waits for it.
//
// It costs a round trip per batch. An exclusive topic at concurrency 1 must keep its
// order across keys, and ignores this option.
func WithFairKeys() ProcessOpt {
	return func(c *processConfig) error { c.pass.FairKeys = true; return nil }
}

// WithFlushTimeout sets how long one call of the flusher may take. The default is 5
// minutes, after which the flusher's context ends. If the flusher ignores that,
// PostgreSQL ends the flush's transaction once it has been idle for 5 seconds longer, so
// that the batch can be delivered again.
//
// While a flush hangs, no other consumer can take its batch, or any key in the same slots
// (see [WithConcurrency]). So lower this to a little more than your slowest healthy
// flush.
func WithFlushTimeout(d time.Duration) ProcessOpt {
	return func(c *processConfig) error {
		c.pass.FlushTimeout = min(d, math.MaxInt64/2) // The engine adds to it, which must not overflow.
		return limits.AtLeast("WithFlushTimeout", d, time.Nanosecond)
	}
}

// WithAsyncAck commits the removal of a batch without waiting for it to reach the disk,
// as synchronous_commit = off does. By default the commit waits. Use it when commits are
// slow, as with a synchronous standby, and batches are small.
//
// No message is lost. But after a crash of the database the last few batches are
// delivered again, and what their flushers wrote through [FlushContext]'s Tx is undone
// and written again.
func WithAsyncAck() ProcessOpt {
	return func(c *processConfig) error { c.pass.AsyncAck = true; return nil }
}

// WithMessageIDs limits the pass to these messages. By default it takes any. Use
// it with [WithAddedIDs], to deliver what a request has just committed before you
// answer that request. It is for ProcessMessages only.
//
// A message is skipped, without error, if it is gone, is delayed or is being delivered by
// another consumer. It is also skipped if an earlier message must go first to keep their
// order. So keep a subscription running, which delivers those.
func WithMessageIDs(ids ...int64) ProcessOpt {
	return func(c *processConfig) error {
		if c.pass.IDs == nil {
			c.pass.IDs = []int64{} // With no ids, the pass takes nothing.
		}
		c.pass.IDs = append(c.pass.IDs, ids...)
		return nil
	}
}

// Outcome counts what one call of [Client.ProcessMessages] did. If Claimed is more than
// the other three together, the remaining messages stay in the topic, and have used up no
// attempt.
type Outcome struct {
	// Claimed is the size of the batch.
	Claimed int
	// Delivered counts the messages that were delivered and removed.
	Delivered int
	// Retried counts the messages that failed or were snoozed, and now wait to be tried again.
	Retried int
	// Dead counts the messages that became dead letters.
	Dead int
}

// WithOutcome stores the pass's counts in *outcome, also when it returns an error.
// By default they are not reported. Use it to tell an empty topic from a batch of
// which nothing got through. It is for ProcessMessages only.
func WithOutcome(outcome *Outcome) ProcessOpt {
	return func(c *processConfig) error { c.outcome = outcome; return notNil("WithOutcome", outcome != nil) }
}
