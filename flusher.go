package pgoutbox

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Flusher delivers a topic's messages to wherever they are going. Write your own,
// make one from a function with [EachMessage], or take one from the packages under
// destinations.
//
// Flush is given a batch: some of the topic's messages, in the order in which to deliver
// them. Return nil once the destination has stored them all, and they are removed from
// the outbox. An error or a panic fails the whole batch. To fail only some messages, name
// them in a [Failures] and return its Err. [Permanent], [RetryAfter], [Snooze] and
// [Unavailable] say what kind of failure it is.
//
// The messages are copies, which Flush may change or keep. It may be called from
// several goroutines at once, and must return when ctx ends.
type Flusher interface {
	Flush(ctx FlushContext, msgs []*sqlc.Message) error
}

// FlushContext is the context of one flush, which is one call of a [Flusher]. It ends
// after the time of [WithFlushTimeout]. It ends sooner if the context given to
// [Client.Subscribe] or [Client.ProcessMessages] does, if the flush's connection or an
// exclusive topic's lease is lost, or if [Client.Close] runs out of time.
type FlushContext interface {
	context.Context
	// Tx returns the transaction that removes the batch. Writes through it commit
	// or roll back with the removal, so they take effect exactly once per message.
	//
	// It serves one goroutine at a time, and must not be used once Flush has returned.
	// Calling Commit or Rollback on it fails the flush. Your own statement_timeout and
	// lock_timeout apply to its statements, but transaction_timeout is turned off.
	//
	// In the function of an [EachMessage], get it with [TxFromContext].
	Tx() pgx.Tx
}

// FlusherFunc makes a [Flusher] of a function that takes a whole batch.
type FlusherFunc func(ctx FlushContext, msgs []*sqlc.Message) error

// Flush calls f.
func (f FlusherFunc) Flush(ctx FlushContext, msgs []*sqlc.Message) error { return f(ctx, msgs) }

// AddFlusher sets the flusher that this client delivers the topic with. By itself it
// starts nothing: call [Client.Run], [Client.Subscribe] or [Client.ProcessMessages] for
// that.
//
// It is safe at any time. A new flusher replaces the old one from the next batch
// on, and a nil one removes it.
func (c *Client) AddFlusher(topic string, flusher Flusher) {
	c.consumer.SetFlusher(topic, c.inMiddleware(topic, flusher))
}

// inMiddleware returns the flusher as the engine calls it, or nil if there is none.
func (c *Client) inMiddleware(topic string, flusher Flusher) delivery.Flusher {
	if flusher != nil {
		for _, wrap := range slices.Backward(c.config.middleware) {
			flusher = wrap(topic, flusher)
		}
	}
	if flusher == nil { // A middleware can remove it too.
		return nil
	}
	return func(ctx *delivery.FlushContext, msgs []*Message) error { return flusher.Flush(ctx, msgs) }
}

// Middleware returns a flusher to use in place of next, which that flusher usually calls.
// It runs once for each call of [Client.AddFlusher] or [Client.SubscribePattern]. If you
// give next a context of your own, derive it from the flush's.
//
// Take care with the error from next. It may name the messages that failed (see
// [Failures]), and it then also says that all the others were delivered and can be
// removed. Return it, wrapped or not, only if that is true of the whole batch.
//
// It is not true if you gave next only part of the batch, reordered the batch, or still
// have work of your own to do for those messages. Join the error with one of your own
// then, using [errors.Join], which fails the whole batch. Only the error of an
// [EachMessage] also says which messages it was given, so that those you left out are
// flushed again even if you return it as it is.
type Middleware func(topic string, next Flusher) Flusher

// WithMiddleware wraps every flusher of this client. By default there is none.
// Use it for what all topics need, such as logging or decrypting payloads. The
// first middleware is the outermost.
func WithMiddleware(middleware ...Middleware) OutboxOpt {
	return func(c *config) error {
		for _, m := range middleware {
			if m == nil {
				return notNil("WithMiddleware", false)
			}
		}
		c.middleware = append(c.middleware, middleware...)
		return nil
	}
}

// NopFlusher discards every message. It is for tests, and for emptying a topic
// that nobody reads any more.
type NopFlusher struct{}

// NewNopFlusher returns a flusher that discards every message.
func NewNopFlusher() *NopFlusher { return &NopFlusher{} }

// Flush reports success.
func (*NopFlusher) Flush(FlushContext, []*sqlc.Message) error { return nil }
