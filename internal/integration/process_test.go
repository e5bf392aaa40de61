package integration

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

func TestProcessDeliversOneBatchOldestFirst(t *testing.T) {
	f := setup(t)
	flusher := f.record(topic)
	f.add(topic, plain("a", "b", "c")...)
	f.add(topic, plain("d")...)

	sequence(t, "first batch", f.process(topic, pgoutbox.WithBatchSize(2)), "a", "b")
	sequence(t, "second batch", f.process(topic), "c", "d")
	msgs, err := f.ProcessMessages(f.ctx, topic)
	noError(t, err)
	equal(t, "an empty topic gives nil", msgs == nil, true)
	sequence(t, "flushed", flusher.payloads(), "a", "b", "c", "d")
}

func TestProcessNeedsAFlusher(t *testing.T) {
	f := setup(t)
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrNoFlusher)
	mentions(t, err, topic)

	f.AddFlusher(topic, nil)
	f.add(topic, plain("a")...)
	_, err = f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrNoFlusher)
}

func TestEmptyClaimCallsNoFlusherAndWritesNothing(t *testing.T) {
	f := setup(t)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return errBoom })
	noError(t, f.AcquireTopic(f.ctx, topic))
	// Locking the topic's row would leave a transaction id on it, and cost a WAL write per poll.
	const stamps = "SELECT xmin::text || '/' || xmax::text FROM {schema}.topics"
	f.process(topic)
	before := column[string](f, stamps)
	f.process(topic)
	sequence(t, "transaction ids on the topic", column[string](f, stamps), before...)
}

func TestBatchSizeOutOfRangeIsIgnored(t *testing.T) {
	f := setup(t)
	f.record(topic)
	f.add(topic, plain(numbered("m", 4100)...)...)
	equal(t, "default batch", len(f.process(topic)), 1000)
	for _, size := range []int{0, -1, math.MaxInt} {
		equal(t, fmt.Sprint("batch for size ", size), len(f.process(topic, pgoutbox.WithBatchSize(size))), 1000)
	}
	equal(t, "largest batch", len(f.process(topic, pgoutbox.WithBatchSize(math.MaxInt32))), 100)
}

func TestBatchBytesCapsABatch(t *testing.T) {
	for name, key := range map[string]string{"unkeyed": "", "keyed": "k"} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.record(topic)
			large := strings.Repeat("L", 50)
			f.add(topic, keyed(key, "aaaaa", "bbbbb", "c", large, "d")...)
			limit := pgoutbox.WithBatchBytes(10)
			sequence(t, "a full batch", f.process(topic, limit), "aaaaa", "bbbbb")
			sequence(t, "before the large one", f.process(topic, limit), "c")
			sequence(t, "the large one goes alone", f.process(topic, limit), large)
			sequence(t, "the rest", f.process(topic, limit), "d")
		})
	}
}

func TestBatchBytesLocksOnlyWhatItDelivers(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("aaaaa", "bbbbb", "ccccc", "ddddd", "eeeee")...)
	flush := f.gate(topic)
	limit := pgoutbox.WithBatchBytes(10)
	first := f.goProcess(topic, limit)
	sequence(t, "first batch", payloads(await(t, "a flush", flush.entered)), "aaaaa", "bbbbb")

	other := f.start()
	other.record(topic)
	sequence(t, "the batch beside it", other.process(topic, limit), "ccccc", "ddddd")
	flush.open()
	noError(t, await(t, "the flush", first))
}

func TestFailedBatchIsThereForTheVeryNextCall(t *testing.T) {
	f := setup(t)
	f.add(topic, append(plain("a", "b"), keyed("k", "c")...)...)
	var seen []string
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		seen = append(seen, strings.Join(payloads(msgs), ""))
		return fmt.Errorf("sending: %w", errBoom)
	})
	for range 3 {
		msgs, err := f.ProcessMessages(f.ctx, topic)
		isError(t, err, errBoom)
		equal(t, "delivered", len(msgs), 0)
	}
	sequence(t, "batches", seen, "abc", "abc", "abc")

	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "a", "b", "c")
	equal(t, "attempts without a policy", got[0].Attempts, 0)
}

func panickingFlusher(pgoutbox.FlushContext, []*pgoutbox.Message) error { panic("kaput") }

func TestPanicBecomesAnErrorWithTheStack(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	f.onFlush(topic, panickingFlusher)
	_, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "kaput", "panickingFlusher")
	sequence(t, "deliveries", payloads(f.drain(topic)), "a")
}

func TestFlusherMayReorderOrEditItsBatch(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
	f.add(topic, plain("a", "b", "c")...)
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		failures.Add(msgs[0], errBoom)
		msgs[0].Payload[0] = '!'
		msgs[0], msgs[1], msgs[2] = msgs[2], nil, nil
		return failures.Err()
	})
	msgs, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "delivered", payloads(msgs), "b", "c")

	flusher := f.record(topic)
	f.subscribe(topic)
	sequence(t, "the retry", flusher.wait(t, 1), "a")
}

func TestCallersOfOneTopicRunInParallel(t *testing.T) {
	f := setup(t)
	const callers, rounds, size = 4, 5, 3
	want := numbered("m", callers*rounds*size)
	f.add(topic, plain(want...)...)

	var got []string
	for range rounds {
		flush := f.gate(topic)
		var passes []<-chan error
		for range callers {
			passes = append(passes, f.goProcess(topic, pgoutbox.WithBatchSize(size)))
		}
		for range callers {
			got = append(got, payloads(await(t, "all callers to be flushing at once", flush.entered))...)
		}
		flush.open()
		for _, done := range passes {
			noError(t, await(t, "a pass", done))
		}
	}
	sameSet(t, "deliveries", got, want...)
}

func TestRemovalCommitsAfterTheCallerGivesUp(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	ctx, cancel := context.WithCancel(f.ctx)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		cancel()
		return nil
	})
	msgs, err := f.ProcessMessages(ctx, topic)
	noError(t, err)
	sequence(t, "delivered", payloads(msgs), "a")
	equal(t, "pending", f.pending(), 0)

	_, err = f.ProcessMessages(ctx, topic)
	isError(t, err, context.Canceled)
}

func TestFlushTimeoutEndsTheFlushContext(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		<-ctx.Done()
		return ctx.Err()
	})
	_, err := f.ProcessMessages(f.ctx, topic, pgoutbox.WithFlushTimeout(100*time.Millisecond))
	isError(t, err, context.DeadlineExceeded)
	noError(t, f.ctx.Err())
	sequence(t, "deliveries", payloads(f.drain(topic)), "a")
}

func TestFlushContextHasTheCallersValuesAndADeadline(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	type key struct{}
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		equal(t, "value", ctx.Value(key{}), "v")
		deadline, _ := ctx.Deadline()
		if left := time.Until(deadline); left < 4*time.Minute || left > 5*time.Minute {
			t.Errorf("the flush has %v, want 5m", left)
		}
		return nil
	})
	msgs, err := f.ProcessMessages(context.WithValue(t.Context(), key{}, "v"), topic)
	noError(t, err)
	equal(t, "delivered", len(msgs), 1)
}

func TestReplacedFlusherGetsNoMessageAddedAfterwards(t *testing.T) {
	borrowing := newStop()
	f := withoutClient(t, borrowing.inPool(t.Context())).start(pgoutbox.WithMaintenance(false))
	old := f.record(topic)
	f.process(topic) // The first pass borrows for other work too.

	borrowing.armed.Store(true)
	done := f.goProcess(topic)
	await(t, "the pass", borrowing.reached)
	current := f.record(topic)
	f.add(topic, plain("a")...)
	close(borrowing.resume)
	noError(t, await(t, "the pass", done))
	sequence(t, "the old flusher", old.payloads())
	sequence(t, "the new flusher", current.payloads(), "a")
}

func TestAddFlusherReplacesAtAnyTime(t *testing.T) {
	f := setup(t)
	first := f.record(topic)
	f.subscribe(topic)
	f.add(topic, plain("a")...)
	first.wait(t, 1)
	f.waitDrained()

	second := &recorder{}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { f.AddFlusher(topic, second) })
	}
	wg.Wait()
	f.add(topic, plain("b")...)
	sequence(t, "the new flusher", second.wait(t, 1), "b")
	sequence(t, "the old flusher", first.payloads(), "a")
}

func TestLostConnectionPutsTheBatchBack(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a", "b")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		f.exec("SELECT pg_terminate_backend($1, 30000)", int(ctx.Tx().Conn().PgConn().PID()))
		return nil
	})
	msgs, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, topic)
	equal(t, "delivered", len(msgs), 0)
	sequence(t, "deliveries", payloads(f.drain(topic)), "a", "b")
}

func TestOutcomeCountsAPass(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, plain("ok", "retry", "fine", "dead", "good")...)
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		failures.Add(msgs[1], errBoom)
		failures.Add(msgs[3], pgoutbox.Permanent(errBoom))
		return failures.Err()
	})
	var outcome pgoutbox.Outcome
	_, err := f.ProcessMessages(f.ctx, topic, pgoutbox.WithOutcome(&outcome))
	isError(t, err, errBoom)
	equal(t, "outcome", outcome, pgoutbox.Outcome{Claimed: 5, Delivered: 3, Retried: 1, Dead: 1})

	f.process(topic, pgoutbox.WithOutcome(&outcome))
	equal(t, "outcome of an empty pass", outcome, pgoutbox.Outcome{})
}

func TestAsyncAckRemovesTheBatchAndLeavesTheConnectionAlone(t *testing.T) {
	f := withoutClient(t, poolSize(1)).start()
	f.exec("SET synchronous_commit = on")
	f.add(topic, plain("a", "b")...)
	sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithAsyncAck())), "a", "b")
	equal(t, "pending", f.pending(), 0)
	equal(t, "synchronous_commit", scalar[string](f, "SHOW synchronous_commit"), "on")
}
