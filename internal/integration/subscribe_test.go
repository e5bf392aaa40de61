package integration

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSubscribeDrainsABacklogWithoutWaiting(t *testing.T) {
	f := setup(t)
	want := numbered("m", 50)
	f.add(topic, plain(want...)...)
	flusher := &recorder{}
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if len(msgs) > 7 {
			t.Errorf("a batch of %d, want at most 7", len(msgs))
		}
		return flusher.Flush(ctx, msgs)
	})
	f.subscribe(topic, pgoutbox.WithPollInterval(never), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(7)))
	sequence(t, "deliveries", flusher.wait(t, 50), want...)
}

func TestSubscribeKeepsDrainingAfterABatchCutByBytes(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("aaaa", "bbbb", "cccc")...)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithPollInterval(never), pgoutbox.WithProcessOpts(pgoutbox.WithBatchBytes(5)))
	flusher.wait(t, 3)
}

func TestSubscribePollsAndIgnoresABadInterval(t *testing.T) {
	f := setup(t)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithPollInterval(0), pgoutbox.WithPollInterval(-time.Second))
	for i := range 3 {
		f.add(topic, plain("x")...)
		flusher.wait(t, i+1)
	}

	f.record("idle")
	f.subscribe("idle", pgoutbox.WithPollInterval(never), pgoutbox.WithPollInterval(0), pgoutbox.WithPollInterval(-time.Second))
	pgtest.Eventually(t, "a message that no poll picks up", func() bool {
		f.add("idle", plain("x")...)
		time.Sleep(lull)
		return f.countPending("idle") > 0
	})
}

func TestSubscribeReturnsItsContextsError(t *testing.T) {
	f := setup(t)
	isError(t, f.Subscribe(f.ctx, topic), pgoutbox.ErrNoFlusher)
	f.record(topic)
	for _, opts := range [][]pgoutbox.SubscribeOpt{nil, {pgoutbox.WithExclusive()}} {
		ctx, cancel := context.WithTimeout(f.ctx, tick)
		equal(t, "error", f.Subscribe(ctx, topic, opts...), context.DeadlineExceeded)
		cancel()
	}
}

func TestSubscriberOutlivesErrorsAndPanicsAndLogsThem(t *testing.T) {
	var log syncBuffer
	f := setup(t, pgoutbox.WithLogger(zerolog.New(&log)))
	f.add(topic, plain("a")...)
	var calls atomic.Int32
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		switch calls.Add(1) {
		case 1:
			return errBoom
		case 2:
			return panickingFlusher(ctx, msgs)
		}
		return nil
	})
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	f.waitDrained()
	for _, want := range []string{topic, "boom", "kaput", "panickingFlusher"} {
		equal(t, "the log has "+want, strings.Contains(log.String(), want), true)
	}
}

func TestStoppedSubscriberCommitsItsLastFlush(t *testing.T) {
	for name, opts := range map[string][]pgoutbox.SubscribeOpt{"shared": nil, "exclusive": {pgoutbox.WithExclusive()}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain("a", "b")...)
			ctx, cancel := context.WithCancel(f.ctx)
			f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
				cancel()
				time.Sleep(5 * tick) // Lets anything that reacts to the cancellation get there first.
				return nil
			})
			isError(t, f.Subscribe(ctx, topic, opts...), context.Canceled)
			equal(t, "pending", f.pending(), 0)
		})
	}
}

func TestStoppedSubscriberChargesNoAttempt(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
	f.add(topic, plain("a")...)
	ctx, cancel := context.WithCancel(f.ctx)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		cancel()
		<-ctx.Done()
		return ctx.Err()
	})
	isError(t, f.Subscribe(ctx, topic), context.Canceled)
	got := f.start().drain(topic)
	sequence(t, "deliveries", payloads(got), "a")
	equal(t, "attempts", got[0].Attempts, 0)
}

func TestCleanRestartsMakeNoDuplicates(t *testing.T) {
	f := setup(t)
	want := numbered("m", 400)
	f.add(topic, plain(want...)...)
	flusher := &recorder{}
	for round := 1; round <= 5; round++ {
		instance := f.start()
		instance.AddFlusher(topic, flusher)
		stop := instance.subscribe(topic, pgoutbox.WithConcurrency(3), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(5)))
		flusher.wait(t, 30*round)
		stop()
		noError(t, instance.Close(f.ctx))
	}
	flusher.note(f.drain(topic)...)
	sameSet(t, "deliveries", flusher.payloads(), want...)
}

func TestConcurrencySetsTheNumberOfFlushesAtOnce(t *testing.T) {
	for flushes, opts := range map[int][]pgoutbox.SubscribeOpt{1: nil, 3: {pgoutbox.WithConcurrency(3)}} {
		t.Run(fmt.Sprint(flushes), func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain(numbered("m", 10)...)...)
			flush := f.gate(topic)
			f.subscribe(topic, append(opts, pgoutbox.WithPollInterval(never), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1)))...)
			for range flushes {
				await(t, "a flush beside the others", flush.entered)
			}
			quiet(t, "extra flush", flush.entered)
			flush.open()
			f.waitDrained()
		})
	}
}

func TestSmallPoolServesManyBusySubscriptions(t *testing.T) {
	const lease = 3 * time.Second
	events := &eventLog{}
	f := withoutClient(t, poolSize(4)).start(pgoutbox.WithLeaseDuration(lease), pgoutbox.WithObserver(events))
	flusher := &recorder{}
	topics := numbered("topic", 8)
	const each = 12
	for _, name := range topics {
		f.add(name, plain(numbered(name, each)...)...)
	}
	for i, name := range topics {
		f.onFlush(name, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			// In all, the pool stays full for longer than the lease.
			if _, err := f.pool.Exec(ctx, "SELECT pg_sleep(0.04)"); err != nil {
				return err
			}
			return flusher.Flush(ctx, msgs)
		})
		opts := []pgoutbox.SubscribeOpt{pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1))}
		if i == 0 {
			opts = append(opts, pgoutbox.WithExclusive())
		}
		f.subscribe(name, opts...)
	}
	flusher.wait(t, len(topics)*each)
	f.waitDrained()
	equal(t, "deliveries", len(flusher.messages()), len(topics)*each)
	equal(t, "leases taken", events.total(pgoutbox.EventLeaseAcquired), 1)
	equal(t, "leases lost", events.total(pgoutbox.EventLeaseLost), 0)
}

func TestSubscriberSurvivesLosingItsConnections(t *testing.T) {
	f := setup(t)
	victim := f.withPool(runtimeParam("application_name", f.schema)).start()
	flusher := victim.record(topic)
	victim.subscribe(topic, pgoutbox.WithExclusive())
	f.add(topic, plain("a")...)
	f.waitDrained()

	f.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", f.schema)
	f.add(topic, plain("b")...)
	pgtest.Eventually(t, "the next delivery", func() bool { return holds(flusher.messages(), "b") })
}
