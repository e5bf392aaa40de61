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
// An error or a panic in fn fails that message only, and the later messages of its
// key are not tried. The error may be [Permanent], [RetryAfter], [Snooze] or
// [Unavailable]. After Unavailable, no more of that topic's messages in the batch are tried. On a topic with no retry
// policy, a failed message is retried under the zero [RetryPolicy].
//
// The context given to fn carries the flush's transaction, for [TxFromContext] and
// [Client.AddFromContext]. If fn uses it and a message fails, the writes for the
// whole batch are rolled back, and fn is called again for the others. A flush that
// is only cut short, as by its timeout, keeps the calls that it made and their writes.
// But not if a [Middleware] used the transaction too, or changed the context or the
// list of messages, since the writes could then be for any message.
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
// Above 1, an exclusive topic keeps its order per key only. And the function must
// not use the flush's transaction, which serves one goroutine at a time.
func WithEachConcurrency(n int) EachOpt {
	return func(e *eachFlusher) error { e.each.Concurrency = n; return limits.AtLeast("WithEachConcurrency", n, 1) }
}

// WithDetachAfter lets a call that is still running after d go on by itself, while
// the rest of its batch commits. By default a batch waits for its slowest call, and
// so does every message after it. Use this when some keys can be far slower than
// others, as customers' endpoints are. Set d a little above your usual slowest call.
//
// A detached call holds back only its own key, and holds no transaction and no
// connection. It ends at the flush timeout, and [Client.Close] waits for it. After a
// crash its message comes again.
//
// It still counts against [WithEachConcurrency], which the workers of a subscription
// then pool, so raise that too. A key whose last
// call was slow is detached at once, and such keys leave a quarter of the concurrency
// free for the others.
//
// The function gets no transaction. Calls are detached only under [Client.Subscribe] and
// [Client.SubscribePattern], on a shared topic. Elsewhere the flush waits for them. A [Middleware] sees a
// detached call as a named failure, and must return that error. If it hides the error
// or uses Tx(), that batch comes again, and the subscription stops detaching.
func WithDetachAfter(d time.Duration) EachOpt {
	return func(e *eachFlusher) error {
		e.each.DetachAfter = d
		return limits.AtLeast("WithDetachAfter", d, time.Nanosecond)
	}
}
