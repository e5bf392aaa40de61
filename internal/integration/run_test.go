package integration

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// goRun starts Run. Its context ends with stop, or with the test.
func (f *fixture) goRun(opts ...pgoutbox.SubscribeOpt) (returned <-chan error, stop func()) {
	ctx, stop := context.WithCancel(f.ctx)
	f.t.Cleanup(stop)
	return async(func() error { return f.Run(ctx, append(opts, pgoutbox.WithPollInterval(tick))...) }), stop
}

// heldFlush is a flusher whose flushes last until release is closed, or their context ends.
type heldFlush struct {
	entered chan string
	release chan struct{}
}

func newHeldFlush() heldFlush { return heldFlush{make(chan string, 10), make(chan struct{})} }

func (h heldFlush) call(ctx context.Context, msg *pgoutbox.Message) error {
	h.entered <- string(msg.Payload)
	select {
	case <-h.release:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func TestRunDeliversEveryTopicThatHasOrGetsAFlusher(t *testing.T) {
	f := setup(t)
	first, second := f.record("first"), f.record("second")
	for _, name := range []string{"first", "second", "later"} {
		f.add(name, plain(name)...)
	}
	returned, stop := f.goRun()
	sequence(t, "the first topic", first.wait(t, 1), "first")
	sequence(t, "the second topic", second.wait(t, 1), "second")
	sequence(t, "the topic that got a flusher later", f.record("later").wait(t, 1), "later")

	f.AddFlusher("first", nil)
	f.add("first", plain("again")...)
	f.awaitStates("first", pgoutbox.TopicNoConsumer)
	sequence(t, "once its flusher is back", f.record("first").wait(t, 1), "again")

	stop()
	noError(t, await(t, "Run", returned))
	f.add("first", plain("the client is still open")...)
}

func TestRunLetsItsFlushesFinishWhenTheClientsContextEndsToo(t *testing.T) {
	for name, c := range map[string]struct {
		subscribe pgoutbox.SubscribeOpt
		each      pgoutbox.EachOpt
	}{
		"shared":    {},
		"exclusive": {subscribe: pgoutbox.WithExclusive()},
		"detached":  {each: pgoutbox.WithDetachAfter(tick)},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "detached")
			f := setup(t, pgoutbox.WithMaintenance(false))
			ctx, signal := context.WithCancel(f.ctx)
			defer signal()
			wakeUps, err := pgoutbox.NewPGPubSub(ctx, f.pool)
			noError(t, err)
			service, err := pgoutbox.New(ctx, f.pool, pgoutbox.WithSchema(f.schema), pgoutbox.WithPubSub(wakeUps))
			noError(t, err)
			flush := newHeldFlush()
			service.AddFlusher(topic, pgoutbox.EachMessage(flush.call, c.each))
			f.add(topic, keyed("k", "under way")...)
			returned := async(func() error { return service.Run(ctx, c.subscribe) })
			await(t, "the flush", flush.entered)

			signal()
			f.add(topic, keyed("k", "too late")...)
			quiet(t, "Run returning before its flush", returned)
			close(flush.release)
			noError(t, await(t, "Run", returned))
			equal(t, "messages left", f.pending(), 1)
			equal(t, "further calls", len(flush.entered), 0)
			// Nobody has called Close, so it is the context's end that gives up the session.
			pgtest.Eventually(t, "the session to end", func() bool { return f.rows("sessions") == 0 })
			noError(t, service.Close(f.ctx))
		})
	}
}

func TestRunRefusesToStartWithNothingToDoOrWithBadInput(t *testing.T) {
	f := setup(t)
	isError(t, f.Run(f.ctx), pgoutbox.ErrNoFlusher)
	f.record(topic)
	isError(t, f.Run(f.ctx, pgoutbox.WithConcurrency(0)), pgoutbox.ErrInvalidOption)
	noError(t, f.Run(ended()))
	f.record("")
	isError(t, f.Run(f.ctx), pgoutbox.ErrInvalidTopic)
}

func TestRunOutlastsALaterTopicThatCannotBeSubscribedTo(t *testing.T) {
	var log syncBuffer
	f := setup(t, pgoutbox.WithSlog(slog.New(slog.NewTextHandler(&log, nil))))
	got := f.record(topic)
	returned, stop := f.goRun()
	f.add(topic, plain("before")...)
	got.wait(t, 1)
	f.record("")
	pgtest.Eventually(t, "two tries in the log", func() bool { return strings.Count(log.String(), "could not subscribe") >= 2 })
	f.add(topic, plain("after")...)
	sequence(t, "delivered", got.wait(t, 2), "before", "after")
	stop()
	noError(t, await(t, "Run", returned))
}

func TestRunEndsWithWithStopAndWithClose(t *testing.T) {
	f := setup(t)
	got, stop := f.record(topic), make(chan struct{})
	returned, _ := f.goRun(pgoutbox.WithStop(stop))
	f.add(topic, plain("first")...)
	got.wait(t, 1)
	close(stop)
	noError(t, await(t, "Run", returned))

	flush := newHeldFlush()
	f.AddFlusher(topic, pgoutbox.EachMessage(flush.call))
	f.add(topic, plain("hangs")...)
	returned, _ = f.goRun()
	await(t, "the flush", flush.entered)
	isError(t, f.Close(ended()), context.Canceled)
	isError(t, await(t, "Run", returned), pgoutbox.ErrClosed)
	equal(t, "messages left", f.pending(), 1)
	isError(t, f.Run(f.ctx), pgoutbox.ErrClosed)
}

func TestRunLeavesATopicToItsOwnSubscription(t *testing.T) {
	f := setup(t)
	flush := newHeldFlush()
	var batchSize atomic.Int64
	each := pgoutbox.EachMessage(flush.call)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		batchSize.Store(int64(len(msgs)))
		return each.Flush(ctx, msgs)
	})
	f.add(topic, plain("1", "2", "3")...)
	f.goRun(batchesOf(1))
	equal(t, "Run's flush", await(t, "a flush", flush.entered), "1")

	stop := f.subscribe(topic)
	quiet(t, "a flush beside Run's", flush.entered)
	close(flush.release)
	f.waitDrained()
	equal(t, "the size of the subscription's batch", batchSize.Load(), 2)

	stop()
	f.add(topic, plain("4", "5")...)
	f.waitDrained()
	equal(t, "the size of Run's batch afterwards", batchSize.Load(), 1)
}

func TestRunTriesALaterTopicAgainWithoutWaitingForAPoll(t *testing.T) {
	var log syncBuffer
	f := setup(t, pgoutbox.WithSlog(slog.New(slog.NewTextHandler(&log, nil))))
	got := f.record(topic)
	f.add(topic, plain("Run has started")...)
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	returned := async(func() error { return f.Run(ctx, pgoutbox.WithPollInterval(never)) })
	got.wait(t, 1)
	f.record("")
	pgtest.Eventually(t, "two tries in the log", func() bool { return strings.Count(log.String(), "could not subscribe") >= 2 })
	stop()
	noError(t, await(t, "Run", returned))
}

func TestRunNeverTakesATopicThatIsExcepted(t *testing.T) {
	f := setup(t)
	ledger, others := f.record("ledger.eu"), f.record(topic)
	f.add("ledger.eu", plain("entry")...)
	f.goRun(pgoutbox.WithExcept("ledger.*"))
	f.add(topic, plain("order")...)
	others.wait(t, 1)
	f.awaitStates("ledger.eu", pgoutbox.TopicNoConsumer)
	equal(t, "messages that Run has delivered of it", len(ledger.messages()), 0)

	f.subscribe("ledger.eu", pgoutbox.WithExclusive())
	sequence(t, "delivered by its own subscription", ledger.wait(t, 1), "entry")
}
