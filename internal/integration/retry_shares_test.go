package integration

import (
	"slices"
	"strconv"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// In each of these, one kind of work has a backlog that another must not wait out.

func TestACrowdOfOneKindOfRetryDoesNotStarveAnotherBehindABacklog(t *testing.T) {
	t.Parallel()
	// Retries get one batch in four, and the lone one has an even chance at each: 2^-30 to miss them all.
	const batch, batches = 4, 4 * 30
	crowd := numbered("bad", 3*batch)
	for kind, subscribe := range subscriptionKinds {
		for name, failing := range map[string][]pgoutbox.MessageOpts{
			"keyed crowd":   slices.Concat(ownKeys(crowd...), plain("lone")),
			"unkeyed crowd": slices.Concat(plain(crowd...), ownKeys("lone")),
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				f := setup(t, pgoutbox.WithRetry(retryLater))
				f.add(sharedTenant, failing...)
				f.failOnce(sharedTenant, errBoom, append(slices.Clone(crowd), "lone")...)
				f.makeRetriesDue()
				f.fill(sharedTenant, "", 2*batch*batches)
				e := rejecting(pgoutbox.Snooze(errBoom, 0))
				subscribe(f.start(pgoutbox.WithRetry(retryLater)), e.oneByOne(), batchesOf(batch))
				atMost(t, "new messages that went first", len(withPrefix(e.callsBefore(t, "lone"), "filler")), batch*batches)
			})
		}
	}
}

func TestRetriesGetAQuarterOfThePlacesBehindABacklogOfSlowMessages(t *testing.T) {
	t.Parallel()
	const places, retries = 16, 12
	for kind, subscribe := range subscriptionKinds {
		t.Run(kind, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			failing := numbered("slow retry", retries)
			f.add(sharedTenant, ownKeys(failing...)...)
			f.failOnce(sharedTenant, errBoom, failing...)
			f.add(sharedTenant, plain(numbered("slow new", 2*places*retries)...)...)
			e := f.slowEndpoint(places)
			subscribe(f.start(pgoutbox.WithRetry(retryLater)),
				pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(places), pgoutbox.WithDetachAfter(tick/10)))

			// The oldest call ends only once every place is taken.
			var running []*slowCall
			for fresh, retried := 0, 0; retried < retries; {
				call := e.next()
				if startsWith(call.msg, "slow retry") {
					retried++
				} else if fresh++; fresh == places {
					f.exec("UPDATE {schema}.holds SET due_at = clock_timestamp()")
				}
				atMost(t, "new messages that went before the last retry", fresh, places*retries*2/3)
				if running = append(running, call); len(running) == places {
					f.waitStored(call)
					running[0].finish(nil)
					running = running[1:]
				}
			}
		})
	}
}

func TestKeysThatAreQuickAgainShareABatch(t *testing.T) {
	t.Parallel()
	const keys, batch = 4, 12
	for kind, subscribe := range subscriptionKinds {
		t.Run(kind, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			msgs := spread(keys, 2*batch)
			var firsts []string
			for _, m := range msgs[:keys] {
				firsts = append(firsts, string(m.Payload))
			}
			f.add(sharedTenant, msgs...)
			f.failOnce(sharedTenant, errBoom, firsts...)
			f.add(sharedTenant, plain("first")...)
			e := rejecting(nil)
			each := pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(keys), pgoutbox.WithDetachAfter(never))
			keysInBatch := make(chan int, keys*batch)
			subscribe(f.start(pgoutbox.WithRetry(retryLater)), pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				seen := map[string]bool{}
				for _, m := range msgs {
					seen[m.Key] = true
				}
				keysInBatch <- len(seen)
				return each.Flush(ctx, msgs)
			}), batchesOf(batch))
			await(t, "the first batch", keysInBatch)
			e.waitFor(t, "first")

			// This is how a detached call that was quick leaves its key.
			f.exec("UPDATE {schema}.holds SET message_id = 0, due_at = clock_timestamp()")
			equal(t, "keys in the batch", await(t, "the next batch", keysInBatch), keys)
		})
	}
}

// The pass that has the retry's slot has no room for it, and the one that has room cannot lock the slot.
func TestAPassThatCannotLockARetrysSlotDoesNotUseUpItsTurn(t *testing.T) {
	const batch, passes = 2, 4
	f := setup(t, pgoutbox.WithRetry(retryLater))
	busy := "0"
	for n := 1; lane.Of(busy, 0) != lane.Of("lone", 0); n++ {
		busy = strconv.Itoa(n)
	}
	f.add(topic, ownKeys("lone")...)
	f.failOnce(topic, errBoom, "lone")
	f.makeRetriesDue()
	f.fill(topic, busy, 2*batch*passes)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		_, err := f.ProcessMessages(f.ctx, topic)
		return err
	})
	var delivered []string
	for range passes {
		delivered = append(delivered, f.process(topic, pgoutbox.WithBatchSize(batch))...)
	}
	equal(t, "the retry was delivered", slices.Contains(delivered, "lone"), true)
}
