package integration

import (
	"context"
	"testing"

	"go.uber.org/goleak"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestCloseWaitsForFlushesUnderWay(t *testing.T) {
	for name, run := range map[string]func(*fixture) <-chan error{
		"ProcessMessages": func(f *fixture) <-chan error { return f.goProcess(topic) },
		"Subscribe": func(f *fixture) <-chan error {
			return async(func() error { return f.Subscribe(f.ctx, topic, pgoutbox.WithExclusive()) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain("a")...)
			flush := f.gate(topic)
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				_ = flush.Flush(ctx, msgs)
				return ctx.Err()
			})
			done := run(f)
			await(t, "the flush", flush.entered)

			closed := async(func() error { return f.Close(f.ctx) })
			quiet(t, "return from Close", closed)
			flush.open()
			noError(t, await(t, "Close", closed))
			equal(t, "pending", f.pending(), 0)
			if err := await(t, name, done); err != nil {
				isError(t, err, pgoutbox.ErrClosed)
			}
		})
	}
}

func TestCloseGivesUpWhenItsContextEnds(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	flush := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", flush.entered)

	ctx, cancel := context.WithTimeout(f.ctx, tick)
	defer cancel()
	isError(t, await(t, "Close", async(func() error { return f.Close(ctx) })), context.DeadlineExceeded)
	flush.open()
	noError(t, await(t, "the pass", done))
	noError(t, f.Close(f.ctx))
}

func TestClosedClientRefusesToConsume(t *testing.T) {
	f := setup(t)
	holder := f.start()
	noError(t, holder.AcquireTopic(f.ctx, "held"))
	waiting := async(func() error { return f.AcquireTopic(f.ctx, "held") })
	f.record(topic)
	subscribed := async(func() error { return f.Subscribe(f.ctx, topic) })
	quiet(t, "return from Subscribe", subscribed)

	first := async(func() error { return f.Close(f.ctx) })
	noError(t, f.Close(f.ctx))
	noError(t, await(t, "the other Close", first))

	isError(t, await(t, "Subscribe", subscribed), pgoutbox.ErrClosed)
	isError(t, await(t, "AcquireTopic", waiting), pgoutbox.ErrClosed)
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrClosed)
	isError(t, f.Subscribe(f.ctx, topic), pgoutbox.ErrClosed)
	isError(t, f.AcquireTopic(f.ctx, topic), pgoutbox.ErrClosed)
}

func TestCloseGivesUpLeases(t *testing.T) {
	f := setup(t, pgoutbox.WithLeaseDuration(never))
	noError(t, f.AcquireTopic(f.ctx, topic))
	other := f.start()
	other.record(topic)
	noError(t, f.Close(f.ctx))
	_, err := other.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrExclusiveLeaseRequired)
}

// It compares the goroutines of the process, so it cannot run in parallel.
func TestStoppedClientLeavesNoGoroutineOrConnection(t *testing.T) {
	for _, how := range []string{"Close", "context"} {
		schema := pgtest.Schema(t)
		observer := newFixture(t, pgtest.URL(t), schema)
		f := observer.withPool(runtimeParam("application_name", schema))
		before := goleak.IgnoreCurrent()

		ctx, cancel := context.WithCancel(t.Context())
		pubsubCtx, stopPubSub := context.WithCancel(t.Context())
		pubsub, err := pgoutbox.NewPGPubSub(pubsubCtx, f.pool)
		noError(t, err)
		f.Client, err = pgoutbox.New(ctx, f.pool, pgoutbox.WithSchema(schema), pgoutbox.WithPubSub(pubsub))
		noError(t, err)
		noError(t, f.AcquireTopic(f.ctx, "held"))
		flusher := f.record(topic)
		stop := f.subscribe(topic, pgoutbox.WithExclusive(), pgoutbox.WithConcurrency(2))
		f.add(topic, plain("a")...)
		flusher.wait(t, 1)
		stop()

		stopPubSub()
		if how == "Close" {
			noError(t, f.Close(f.ctx))
			defer cancel()
		} else {
			cancel()
		}
		pgtest.Eventually(t, "goroutines to end after "+how, func() bool { return goleak.Find(before) == nil })
		equal(t, "connections in use", f.pool.Stat().AcquiredConns(), 0)
		f.pool.Close()
		pgtest.Eventually(t, "connections to end after "+how, func() bool {
			return scalar[int](observer, "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1", schema) == 0
		})
	}
}

func TestClosingAgainNeedsNoTime(t *testing.T) {
	f := setup(t)
	noError(t, f.Close(f.ctx))
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	noError(t, f.Close(ended))
}
