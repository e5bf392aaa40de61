package pgoutbox

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// EachMessage returns a flusher that calls fn for one message at a time. It is
// the easiest way to write one, since it tells the outbox exactly which messages
// failed.
//
// An error or a panic in fn fails that message only, and the later messages of its key
// wait for it. It is retried under the topic's [RetryPolicy], or under the zero policy if
// the topic has none. The error may be wrapped by [Permanent], [RetryAfter], [Snooze] or
// [Unavailable]. After Unavailable, the batch's remaining messages of that topic are not
// tried.
//
// The context given to fn carries the flush's transaction, for [TxFromContext] and
// [Client.AddFromContext]. The whole batch shares that transaction. So if fn uses it and
// one message fails, the writes for all of them are rolled back, and fn is called again
// for the others.
//
// A flush can also be cut short with no message failing, as by its timeout. The messages
// that fn has finished then count as delivered, and their writes are kept. The exception
// is a [Middleware] that used the transaction too, or changed the context or the list of
// messages. The outbox cannot tell then which message a write was for, so it rolls the
// batch back and flushes it again.
//
// With a bad option or a nil fn, every flush fails with [ErrInvalidOption], and
// costs no attempt.
func EachMessage(fn func(ctx context.Context, msg *Message) error, opts ...EachOpt) Flusher {
	e := &eachFlusher{each: delivery.Each{Call: fn, Concurrency: 1}}
	if e.invalid = apply(e, opts); fn == nil {
		e.invalid = notNil("EachMessage", false)
	}
	return e
}

type eachFlusher struct {
	each    delivery.Each
	invalid error
}

func (e *eachFlusher) Flush(ctx FlushContext, msgs []*Message) error {
	if e.invalid != nil {
		return Unavailable(e.invalid)
	}
	return e.each.Flush(ctx, msgs)
}

// EachOpt configures [EachMessage].
type EachOpt func(*eachFlusher) error

// WithEachConcurrency runs up to n calls at once within a batch, each for a
// different key. The default is 1. Raise it when a call mostly waits, as for an HTTP
// response. Unlike [WithConcurrency], it takes no more database connections.
//
// With n above 1, the function must not use the flush's transaction, which serves one
// goroutine at a time. And an exclusive topic then keeps its order only within each key.
func WithEachConcurrency(n int) EachOpt {
	return func(e *eachFlusher) error { e.each.Concurrency = n; return limits.AtLeast("WithEachConcurrency", n, 1) }
}

// WithDetachAfter keeps one slow call from holding up its topic. A call that is still
// running after d is detached: it goes on by itself, while the rest of its batch commits.
// By default a batch waits for its slowest call, and so does every message after it. Use
// this when some keys can be far slower than others, as customers' endpoints are. Set d a
// little above your usual slowest call.
//
// A detached call holds back only its own key, and holds no transaction and no
// connection. It ends at the flush timeout, and a clean shutdown waits for it. After a
// crash its message is delivered again. Since any call may outlast its flush, the
// function is never given the flush's transaction.
//
// Detached calls still count against [WithEachConcurrency], so raise that above the
// number of keys that may be slow at once. The limit for a subscription is that number
// times its [WithConcurrency]. A key whose last call was slow is detached at once. Such
// keys, and retries, leave a quarter of the limit free for the other keys.
//
// Calls are detached only on a topic that is not exclusive, under [Client.Run],
// [Client.Subscribe] or [Client.SubscribePattern]. Elsewhere the flush waits for them.
//
// To a [Middleware], a detached call looks like a message named in [Failures], and it
// must return that error. If it hides the error, or uses the flush's transaction, that
// batch is flushed again and the subscription stops detaching.
func WithDetachAfter(d time.Duration) EachOpt {
	return func(e *eachFlusher) error {
		e.each.DetachAfter = d
		return limits.AtLeast("WithDetachAfter", d, time.Nanosecond)
	}
}
