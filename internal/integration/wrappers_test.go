package integration

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// What the library does must not depend on whether a user's wrapper hides one of its types.

// ownContext is the context of a middleware that derives one, as for a timeout or a span.
type ownContext struct {
	context.Context
	flush pgoutbox.FlushContext
}

func (c ownContext) Tx() pgx.Tx { return c.flush.Tx() }

// around makes a middleware of a function.
func around(flush func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error) pgoutbox.OutboxOpt {
	return pgoutbox.WithMiddleware(func(_ string, next pgoutbox.Flusher) pgoutbox.Flusher {
		return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error { return flush(next, ctx, msgs) })
	})
}

// stopEachMidway delivers ten messages through an EachMessage that writes a copy
// of each to the topic "audit", and is cancelled once, in its fifth call. It
// returns every call, and the copies that were committed.
func (f *fixture) stopEachMidway() (calls, copies []string) {
	f.t.Helper()
	f.add(topic, plain(numbered("m", 10)...)...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		err := f.AddFromContext(ctx, "audit", plain(string(m.Payload)))
		if calls = append(calls, string(m.Payload)); len(calls) == 5 {
			cancel()
		}
		return err
	}))
	_, err := f.ProcessMessages(ctx, topic)
	isError(f.t, err, context.Canceled)
	f.process(topic)
	return calls, payloads(f.start().drain("audit"))
}

func TestCancelledEachMessageRepeatsNothingBehindAMiddleware(t *testing.T) {
	f := setup(t, around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if err := next.Flush(ctx, slices.Clone(msgs)); err != nil {
			return fmt.Errorf("wrapped: %w", err)
		}
		return nil
	}))
	calls, copies := f.stopEachMidway()
	sequence(t, "calls", calls, numbered("m", 10)...)
	sequence(t, "copies", copies, calls...)
}

func TestCancelledEachMessageWritesOnceWhateverAMiddlewarePassesOn(t *testing.T) {
	all := numbered("m", 10)
	for name, c := range map[string]struct {
		flush func(pgoutbox.Flusher, pgoutbox.FlushContext, []*pgoutbox.Message) error
		want  []string
	}{
		"its own context": {func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			return next.Flush(ownContext{ctx, ctx}, msgs)
		}, all},
		"chunks": {func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			if err := next.Flush(ctx, msgs[:7]); err != nil {
				return err
			}
			return next.Flush(ctx, msgs[7:])
		}, all},
		"another order": {func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			return next.Flush(ctx, slices.Concat(msgs[1:], msgs[:1]))
		}, all},
		"two parts of each message": {func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			return next.Flush(ctx, slices.Concat(msgs, msgs))
		}, slices.Concat(all, all)},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "another order")
			f := setup(t, around(c.flush))
			noError(t, f.AcquireTopic(f.ctx, topic)) // so that EachMessage names only the first that it skips
			_, copies := f.stopEachMidway()
			sameSet(t, "copies", copies, c.want...)
		})
	}
}

func TestCancelledEachMessageKeepsNoWriteForAMessageThatComesAgain(t *testing.T) {
	for name, write := range map[string]func(*fixture) pgoutbox.Flusher{
		"of a middleware": func(f *fixture) pgoutbox.Flusher { return pgoutbox.FlusherFunc(f.writeEffects) },
		"of another EachMessage": func(f *fixture) pgoutbox.Flusher {
			return pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
				return f.writeEffects(ctx.(pgoutbox.FlushContext), []*pgoutbox.Message{m})
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.createEffects()
			_, copies := f.start(around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				noError(t, write(f).Flush(ctx, msgs))
				return next.Flush(ctx, msgs)
			})).stopEachMidway()
			sequence(t, "copies", copies, numbered("m", 10)...)
			sequence(t, "effects", f.effects(), numbered("m", 10)...)
		})
	}
}

func TestEachMessageGetsTheContextThatAMiddlewareChose(t *testing.T) {
	f := setup(t)
	chosen := f.begin()
	f = f.start(around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		return next.Flush(ownContext{pgoutbox.ContextWithTx(ctx, chosen), ctx}, msgs)
	}))
	f.add(topic, plain("a")...)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, _ *pgoutbox.Message) error {
		_, own := ctx.(ownContext)
		equal(t, "the context is the middleware's", own, true)
		return f.AddFromContext(ctx, "audit", plain("copy"))
	}))
	sequence(t, "delivered", f.process(topic), "a")
	equal(t, "pending before that transaction commits", f.pending(), 0)
	noError(t, chosen.Commit(f.ctx))
	equal(t, "pending after", f.pending(), 1)
}

func TestEachMessageNoticesAnAbortedTxBehindAMiddleware(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater), around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		return next.Flush(ownContext{pgoutbox.ContextWithTx(ctx, ctx.Tx()), ctx}, msgs)
	}))
	f.add(topic, plain("bad", "after")...)
	var calls []string
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		calls = append(calls, string(m.Payload))
		_, err := ctx.(pgoutbox.FlushContext).Tx().Exec(ctx, "SELECT 1/0")
		return err
	}))
	_, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "division by zero")
	sequence(t, "calls", calls, "bad")
}

// countingPubSub wraps a PubSub, as a user's metrics would.
type countingPubSub struct {
	pgoutbox.PubSub
	inTx atomic.Int32
}

func (p *countingPubSub) PubInTx(ctx context.Context, tx pgx.Tx, topic string, payload []byte) error {
	p.inTx.Add(1)
	return p.PubSub.(pgoutbox.TxPublisher).PubInTx(ctx, tx, topic, payload)
}

func TestProducersTakeTurnsAtNotifyBehindAWrapper(t *testing.T) {
	f := withoutClient(t)
	flusher := f.waking().sleeper(topic)
	pubsub, _ := f.pgPubSub()
	wrapper := &countingPubSub{PubSub: pubsub}
	producer := f.start(pgoutbox.WithPubSub(wrapper))
	noError(t, producer.AddMessages(f.ctx, producer.begin(), "other", plain("carries the NOTIFY")))

	// Only a transaction that has not notified can be prepared.
	commit := producer.prepare(topic, "followed up")
	commit()
	sequence(t, "deliveries", flusher.wait(t, 1), "followed up")
	equal(t, "calls of the wrapper", wrapper.inTx.Load(), 2)
}

func TestCloseWaitsForPendingWakeUpsBehindAWrapper(t *testing.T) {
	f := withoutClient(t)
	flusher := f.waking().sleeper(topic)
	full := f.withPool(poolSize(1))
	inTheWay := full.begin()
	pubsub, _ := full.pgPubSub(pgoutbox.WithFollowUpOnly())
	producer := f.start(pgoutbox.WithPubSub(&countingPubSub{PubSub: pubsub}))
	producer.add(topic, plain("last")...)

	closed := async(func() error { return producer.Close(f.ctx) })
	quiet(t, "return from Close, with the wake-up unsent", closed)
	noError(t, inTheWay.Rollback(f.ctx))
	noError(t, await(t, "Close", closed))
	flusher.wait(t, 1)
}

func TestHealthOfTheListenerBehindAWrapper(t *testing.T) {
	f := withoutClient(t)
	var refuse atomic.Bool
	pubsub, _ := f.withPool(runtimeParam("application_name", f.schema), refusing(&refuse)).pgPubSub()
	f = f.start(pgoutbox.WithPubSub(struct{ pgoutbox.PubSub }{pubsub}), pgoutbox.WithHealthThreshold(2))
	f.sleeper(topic)

	f.failsAndClears("listener", func(h pgoutbox.Health) error { return h.Listener }, func() func() {
		refuse.Store(true)
		f.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", f.schema)
		return func() { refuse.Store(false) }
	}, "boom")
}
