package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// spread makes each messages for each of n keys, interleaved. Payloads sort in the order of their key.
func spread(keys, each int) []pgoutbox.MessageOpts {
	var msgs []pgoutbox.MessageOpts
	for _, suffix := range numbered("/", each) {
		for _, key := range numbered("key", keys) {
			msgs = append(msgs, keyed(key, key+suffix)...)
		}
	}
	return msgs
}

// inKeyOrder fails unless the payloads of each key ascend.
func inKeyOrder(t testing.TB, msgs []*pgoutbox.Message) {
	t.Helper()
	last := map[string]string{}
	for _, m := range msgs {
		if string(m.Payload) <= last[m.Key] {
			t.Fatalf("key %q: %s came after %s", m.Key, m.Payload, last[m.Key])
		}
		last[m.Key] = string(m.Payload)
	}
}

func TestKeyIsNeverInTwoFlushesAtOnce(t *testing.T) {
	f := setup(t)
	f.add(topic, keyed("k", "k1", "k2")...)
	flush := f.gate(topic)
	done := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	await(t, "the flush", flush.entered)

	other := f.start()
	other.add(topic, plain("unkeyed")...)
	other.add("another topic", keyed("k", "elsewhere")...)
	sequence(t, "beside the flush", payloads(other.drain(topic)), "unkeyed")
	sequence(t, "the same key on another topic", payloads(other.drain("another topic")), "elsewhere")

	flush.open()
	noError(t, await(t, "the pass", done))
	sequence(t, "after the flush", payloads(other.drain(topic)), "k2")
}

func TestKeysAreSharedOutAmongConsumers(t *testing.T) {
	const consumers = 4
	for name, start := range map[string]func(*fixture, *gate){
		"one process": func(f *fixture, _ *gate) { f.subscribe(topic, pgoutbox.WithConcurrency(consumers)) },
		"exclusive": func(f *fixture, _ *gate) {
			f.subscribe(topic, pgoutbox.WithExclusive(), pgoutbox.WithConcurrency(consumers))
		},
		"several processes": func(f *fixture, flush *gate) {
			for range consumers {
				instance := f.start()
				instance.AddFlusher(topic, flush)
				instance.subscribe(topic, pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(100)))
			}
			// One that is alone at first would rightly take every key.
			pgtest.Eventually(f.t, "the consumers to know of each other", func() bool { return f.rows("consumers") == consumers })
		},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "exclusive")
			f := setup(t)
			flush := f.gate(topic)
			start(f, flush)
			f.add(topic, spread(1000, 2)...)
			owner := map[string]int{}
			for i := range consumers {
				for _, m := range await(t, "all consumers to be flushing at once", flush.entered) {
					if previous, ok := owner[m.Key]; ok && previous != i {
						t.Fatalf("key %q is in two flushes", m.Key)
					}
					owner[m.Key] = i
				}
			}
			flush.open()
			f.waitDrained()
		})
	}
}

func TestKeyOrderHoldsAcrossConsumersAndProducers(t *testing.T) {
	f := setup(t)
	flusher := &recorder{}
	for range 3 {
		instance := f.start()
		instance.AddFlusher(topic, flusher)
		instance.subscribe(topic, pgoutbox.WithConcurrency(2), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(13)))
	}
	const producers, rounds = 3, 30
	var wg sync.WaitGroup
	for p := range producers {
		wg.Go(func() {
			for round := range slices.Chunk(spread(10, rounds), 10) {
				for i := range round {
					round[i].Key += fmt.Sprint("@", p)
				}
				if err := f.tryAdd(topic, round); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	f.waitDrained()
	equal(t, "deliveries", len(flusher.messages()), producers*rounds*10)
	inKeyOrder(t, flusher.messages())
}

func TestOrderFollowsTheAddNotTheTransactionID(t *testing.T) {
	f := setup(t)
	early := f.begin()
	_, err := early.Exec(f.ctx, "SELECT pg_current_xact_id()")
	noError(t, err)
	f.add(topic, keyed("k", "first")...)
	noError(t, f.AddMessages(f.ctx, early, topic, keyed("k", "second")))
	noError(t, early.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "first", "second")
}

func TestHotKeyTravelsInFullBatches(t *testing.T) {
	f := setup(t)
	f.record(topic)
	want := numbered("m", 2000)
	f.add(topic, keyed("hot", want...)...)
	sequence(t, "first batch", f.process(topic), want[:1000]...)
	sequence(t, "second batch", f.process(topic), want[1000:]...)
}

func TestHotKeyDoesNotStarveTheOthers(t *testing.T) {
	f := setup(t)
	flusher := f.record(topic)
	f.add(topic, keyed("hot", numbered("m", 50)...)...)
	f.add(topic, append(spread(5, 1), plain("unkeyed")...)...)
	for range 40 {
		f.process(topic, pgoutbox.WithBatchSize(10))
		f.add(topic, keyed("hot", numbered("m", 10)...)...)
	}
	equal(t, "deliveries of other keys", len(slices.DeleteFunc(flusher.messages(), func(m *pgoutbox.Message) bool { return m.Key == "hot" })), 6)
}

func TestFailingMessageHoldsBackOnlyItsKey(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, keyed("bad", "b1", "b2", "b3")...)
	f.onFlush(topic, failNamed(errBoom, "b2"))
	msgs, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "delivered beside the error", payloads(msgs), "b1")

	// So many keys that some share whatever the failing one is hashed to.
	f.add(topic, keyed("bad", "b4")...)
	f.add(topic, spread(2000, 1)...)
	f.add(topic, plain("unkeyed")...)
	equal(t, "deliveries while the key waits", len(f.drain(topic)), 2001)

	f.retryNow("bad")
	f.add(topic, keyed("bad", "b5")...)
	got := f.drain(topic, pgoutbox.WithBatchSize(2))
	sequence(t, "the key, resumed", payloads(got), "b2", "b3", "b4", "b5")
	equal(t, "attempts of the failed message", got[0].Attempts, 1)
	equal(t, "attempts of its successor", got[1].Attempts, 0)
}

func TestMessagePutBackStaysAheadOfItsFailedSuccessor(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, keyed("k", "k1", "k2")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		ctx.Tx() // So k1 is flushed again after k2 has failed, and by then the destination is down.
		if holds(msgs, "k2") {
			return failNamed(errBoom, "k2")(ctx, msgs)
		}
		return pgoutbox.Unavailable(errBoom)
	})
	isError(t, await(t, "the pass", f.goProcess(topic)), errBoom)
	f.retryNow("k")
	sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithBatchSize(1))), "k1", "k2")
}

func TestReleasedKeyIsNoSignOfAnEmptyTopic(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	ids := f.add(topic, keyed("bad", "head")...)
	f.failOnce(topic, errBoom, "head")
	noError(t, f.DeleteMessage(f.ctx, topic, ids[0]))
	f.add(topic, keyed("other", "ready")...)
	sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithBatchSize(1))), "ready")
}

func TestOnlyTheFirstFailureOfAKeyIsCharged(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, append(keyed("k", "k1", "k2", "k3"), plain("ok")...)...)
	f.failOnce(topic, errBoom, "k1", "k3")
	f.retryNow("k")
	var attempts []int
	for _, m := range f.drain(topic) {
		attempts = append(attempts, m.Attempts)
	}
	sequence(t, "attempts", attempts, 1, 0, 0)
}

func TestHeldBackMessagesAreNoSignOfAnEmptyTopic(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, keyed("bad", "head")...)
	f.failOnce(topic, errBoom, "head")
	f.add(topic, keyed("bad", numbered("m", 100)...)...)
	f.add(topic, spread(300, 1)...)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithPollInterval(never), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(10)))
	flusher.wait(t, 300)
}

func TestSubscriberComesBackToABusyKey(t *testing.T) {
	f := setup(t)
	f.add(topic, keyed("k", "k1", "k2")...)
	flush := f.gate(topic)
	done := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	await(t, "the flush", flush.entered)

	other := f.start()
	next := other.gate(topic)
	next.open()
	other.subscribe(topic, pgoutbox.WithPollInterval(never))
	quiet(t, "flush of a busy key", next.entered)
	flush.open()
	noError(t, await(t, "the pass", done))
	sequence(t, "the next batch", payloads(await(t, "a flush", next.entered)), "k2")
}

func TestDeadLetteringReleasesTheKeyAndRedriveJoinsItsTail(t *testing.T) {
	f := setup(t)
	f.add(topic, keyed("k", "k1", "k2", "k3")...)
	f.failOnce(topic, pgoutbox.Permanent(errBoom), "k1")
	f.record(topic)
	sequence(t, "after the dead letter", f.process(topic, pgoutbox.WithBatchSize(1)), "k2")

	f.redrive(pgoutbox.DeadFilter{Topic: topic})
	f.add(topic, keyed("k", "k4")...)
	sequence(t, "after the redrive", payloads(f.drain(topic)), "k3", "k1", "k4")
}

func TestLongBacklogBehindAFailedMessageSlowsNothing(t *testing.T) {
	long.Test(t, "it adds 200,000 messages")
	const backlog = 200_000
	f := setup(t, pgoutbox.WithRetry(retryLater))
	next := f.add(topic, keyed("bad", "head")...)[0]
	f.failOnce(topic, errBoom, "head")
	f.fill(topic, "bad", backlog)
	flusher := f.record(topic)
	for range 5 {
		f.add(topic, spread(200, 1)...)
		equal(t, "most other keys go in the first pass", len(f.process(topic)) > 180, true)
	}
	equal(t, "the backlog went past its head", holds(flusher.messages(), "filler"), false)
	equal(t, "the passes went through the backlog first", f.rows("waiting") > backlog/10, false)

	// Far enough to go from the messages that were set aside to those that were not.
	f.retryNow("bad")
	for range f.rows("waiting")/1000 + 5 {
		msgs, err := f.ProcessMessages(f.ctx, topic)
		noError(t, err)
		equal(t, "batch", len(msgs), 1000)
		for _, m := range msgs {
			equal(t, "id", m.ID, next)
			next++
		}
	}
}

func TestSimilarKeysAreDistinct(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	long := strings.Repeat("k", 1023)
	f.add(topic, append(keyed("k", "head"), keyed(long+"a", "head")...)...)
	f.add(topic, plain("ok")...)
	f.failOnce(topic, errBoom, "head")
	for _, key := range []string{"K", "k ", "", long + "b"} {
		f.add(topic, keyed(key, "free")...)
	}
	equal(t, "deliveries", len(f.drain(topic)), 4)
}
