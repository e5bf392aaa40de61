package pgoutbox

import (
	"context"
	"math"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/consume"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// ProcessMessages makes one pass over the topic. It claims a batch, gives it to
// the topic's flusher, and removes what was delivered, all in one transaction. Use it
// to drive delivery yourself, from a scheduled job or a test. [Client.Subscribe] does
// it for you, continuously.
//
// The batch is filled by priority. Within one, delayed messages that are due go
// first, and then the oldest. Retries get the room that is left, and a flush of their own.
//
// It returns the messages that were delivered, and an error if any failed, so it
// can return both. With nothing to deliver it returns nil and no error. That is
// also so for a paused topic, and when other callers have claimed all there is.
// Several callers can work on one topic at once, and each gets a different batch.
//
// With no retry policy, a panic or an error that names no message leaves the whole
// batch for the very next call.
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

// WithBatchBytes sets the most bytes of payload and headers in a batch. The default
// is 16 MiB, and more than 256 MiB counts as that. A message that does not fit gets a
// flush of its own.
//
// Lower it to save memory, as a pass holds its payloads twice, or to stay within
// what your destination takes in one request.
func WithBatchBytes(n int) ProcessOpt {
	return func(c *processConfig) error {
		c.pass.BatchBytes = int64(min(n, limits.LargestPayload)) // A failed batch is stored again in one statement.
		return limits.AtLeast("WithBatchBytes", n, 1)
	}
}

// WithFairKeys shares each batch among the key slots that have work. By default a
// batch takes the oldest messages, so a burst on one key goes ahead of all that is
// added after it. Use this when keys are tenants, and one's burst must not delay the rest.
//
// Each key keeps its order. Keys are spread over 32 slots, so one key in 32 shares
// the burst's slot and still waits for it. It costs a round trip per batch. An
// exclusive topic at concurrency 1 keeps its whole order, and ignores this.
func WithFairKeys() ProcessOpt {
	return func(c *processConfig) error { c.pass.FairKeys = true; return nil }
}

// WithFlushTimeout sets how long one call of the flusher may take. The default is
// 5 minutes. Then its context ends. If the flusher ignores that, the server ends its
// transaction once that has been idle for 5 seconds longer, which frees the batch.
//
// No other consumer can have a batch, or the keys stored beside it, while its flush
// hangs. So lower this to a little more than your slowest healthy flush.
func WithFlushTimeout(d time.Duration) ProcessOpt {
	return func(c *processConfig) error {
		c.pass.FlushTimeout = min(d, math.MaxInt64/2) // The engine adds to it, which must not overflow.
		return limits.AtLeast("WithFlushTimeout", d, time.Nanosecond)
	}
}

// WithAsyncAck lets a pass end before the batch's removal has reached the disk.
// By default it waits. Use it when commits are slow, as with a synchronous standby,
// and batches are small.
//
// Nothing is lost. But a crash of the database repeats the last few batches, and
// their writes through Tx() are undone and made again.
func WithAsyncAck() ProcessOpt {
	return func(c *processConfig) error { c.pass.AsyncAck = true; return nil }
}

// WithMessageIDs limits the pass to these messages. By default it takes any. Use
// it with [WithAddedIDs], to deliver what a request has just committed before you
// answer that request. It is for ProcessMessages only.
//
// A message is skipped, without error, if it is gone, claimed by another pass or
// delayed, or if it would overtake one that must come before it. So keep a
// subscription running for those.
func WithMessageIDs(ids ...int64) ProcessOpt {
	return func(c *processConfig) error {
		if c.pass.IDs == nil {
			c.pass.IDs = []int64{} // With no ids, the pass takes nothing.
		}
		c.pass.IDs = append(c.pass.IDs, ids...)
		return nil
	}
}

// Outcome counts what one pass did. A claimed message that is in none of the
// other counts stays in the topic, and has been charged no attempt.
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
