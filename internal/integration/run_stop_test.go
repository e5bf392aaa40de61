package integration

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestRunStopsWithoutWaitingForItsTurnAtThePool(t *testing.T) {
	f := bare(t, poolSize(2)).start() // One flush at a time.
	other, flush := f.start(), newHeldFlush()
	defer close(flush.release)
	other.AddFlusher("other", pgoutbox.EachMessage(flush.call))
	f.add("other", plain("slow")...)
	other.subscribe("other", flushTimeout(never))
	await(t, "the other client's flush", flush.entered)

	f.record(topic)
	returned, stop := f.goRun()
	pgtest.Eventually(t, "Run to start a pass", func() bool { return f.rows("consumers") == 2 })
	stop()
	noError(t, await(t, "Run", returned))
}

func TestRunStopsWithoutTryingASilentDatabaseForEachTopic(t *testing.T) {
	var silent atomic.Bool
	dialed := make(chan struct{}, 1000)
	f := bare(t, func(c *pgxpool.Config) {
		dial := c.ConnConfig.DialFunc
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !silent.Load() {
				return dial(ctx, network, addr)
			}
			dialed <- struct{}{}
			time.Sleep(lull) // A timeout, but a short one.
			return nil, errBoom
		}
	}).start(pgoutbox.WithMaintenance(false))
	for _, name := range numbered("topic", 100) {
		f.record(name)
	}
	silent.Store(true)
	f.pool.Reset()
	returned, stop := f.goRun()
	await(t, "a try to connect", dialed)
	quiet(t, "Run returning", returned) // Meanwhile every topic gets in line.

	before := len(dialed)
	stop()
	noError(t, await(t, "Run", returned))
	atMost(t, "further tries", len(dialed)-before, 50)
}

func TestRunStopsWithoutSplittingAFailedBatch(t *testing.T) {
	f := setup(t, slowRetry)
	f.add(topic, plain(append(numbered("m", 15), "bad")...)...)
	ctx, signal := context.WithCancel(f.ctx)
	defer signal()
	var flushes atomic.Int64
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		flushes.Add(1)
		if signal(); holds(msgs, "bad") {
			return errBoom
		}
		return nil
	})
	noError(t, f.Run(ctx))
	equal(t, "flushes", flushes.Load(), 1)
	equal(t, "messages left", f.pending(), 16)
}

// subscribingPubSub is a PubSub whose Sub takes until life ends.
type subscribingPubSub struct {
	pgoutbox.PubSub
	life    context.Context
	entered chan struct{}
}

func (p subscribingPubSub) Sub(ctx context.Context, _ string) (<-chan *pgoutbox.PubSubMessage, error) {
	p.entered <- struct{}{}
	select {
	case <-p.life.Done():
		return nil, p.life.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestRunReturnsNilIfItsContextEndsThePubSubAsItStarts(t *testing.T) {
	f := setup(t)
	for range 8 {
		ctx, signal := context.WithCancel(f.ctx)
		// A context tells those made from it one by one. With many, some hear well before others.
		for range 20_000 {
			_, cancel := context.WithCancel(ctx)
			defer cancel()
		}
		wakeUps := subscribingPubSub{life: ctx, entered: make(chan struct{})}
		service := f.start(pgoutbox.WithPubSub(wakeUps))
		service.record(topic)
		returned := async(func() error { return service.Run(ctx) })
		await(t, "Sub", wakeUps.entered)
		signal()
		noError(t, await(t, "Run", returned))
	}
}
