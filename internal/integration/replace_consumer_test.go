package integration

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// retryOnlyOnDemand keeps a failed message waiting until RetryNow.
var retryOnlyOnDemand = pgoutbox.WithTopicRetry(topic, pgoutbox.RetryPolicy{BaseDelay: never, MaxDelay: never})

func TestMessageThatIsOverdueOrRetryingIsStillWaiting(t *testing.T) {
	f := setup(t, retryOnlyOnDemand)
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, dueReminder("a", "retrying"), dueReminder("b", "retrying"))
	f.failOnce(topic, errBoom, "retrying")
	f.add(topic, dueReminder("c", "overdue"), dueReminder("d", "overdue"))

	f.add(topic, dueReminder("a", "a2"), dueReminder("c", "c2"))
	equal(t, "found the retrying one", f.cancel("b"), true)
	equal(t, "found the overdue one", f.cancel("d"), true)
	sequence(t, "deliveries", payloads(f.drain(topic)), "a2", "c2")
	equal(t, "found a delivered one", f.cancel("a"), false)
	equal(t, "pending", f.pending(), 0)
}

func TestMessageBeingFlushedCountsAsGoneUntilItComesBack(t *testing.T) {
	f := setup(t, retryOnlyOnDemand)
	f.add(topic, dueReminder("a", "a1"), dueReminder("b", "b1"))
	g := f.gate(topic)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		_ = g.Flush(ctx, msgs)
		return failNamed(errBoom, "a1", "b1")(ctx, msgs)
	})
	flushed := f.goProcess(topic)
	await(t, "the flush", g.entered)

	f.add(topic, reminder("a", "a2"))
	f.add(topic, reminder("a", "a3"))
	equal(t, "found", f.cancel("b"), false)
	g.open()
	isError(t, await(t, "the pass", flushed), errBoom)
	sequence(t, "waiting", f.waitingPayloads(), "a1", "b1", "a3")

	f.add(topic, reminder("a", "a4"))
	equal(t, "found once it is back", f.cancel("b"), true)
	sequence(t, "waiting", f.waitingPayloads(), "a4")
}

func TestMessageWithADetachedCallCountsAsGone(t *testing.T) {
	f := setup(t, retryOnlyOnDemand)
	_, call := f.detachOne([]pgoutbox.MessageOpts{dueReminder("a", "slow")})
	f.waitStored(call)
	equal(t, "found", f.cancel("a"), false)
	f.add(topic, reminder("a", "next"))

	call.finish(errBoom)
	f.until("the failure to be stored", "SELECT NOT EXISTS (SELECT FROM {schema}.calls)")
	sequence(t, "waiting", f.waitingPayloads(), "slow", "next")
	equal(t, "found", f.cancel("a"), true)
	equal(t, "pending", f.pending(), 0)
}

func TestCancelOutwaitsALockThatIsNoFlush(t *testing.T) {
	f := setup(t)
	f.add(topic, reminder("a", "a1"))
	retryNow, tx := f.begin(), f.begin()
	f.execIn(retryNow, "UPDATE {schema}.waiting SET due_at = clock_timestamp()")
	var found bool
	cancelled := async(func() (err error) {
		found, err = f.Cancel(f.ctx, tx, topic, "a")
		return err
	})
	f.until("Cancel to wait", fmt.Sprintf("SELECT wait_event IS NOT DISTINCT FROM 'PgSleep' FROM pg_stat_activity WHERE pid = %d", tx.Conn().PgConn().PID()))
	noError(t, retryNow.Commit(f.ctx))
	noError(t, await(t, "Cancel", cancelled))
	equal(t, "found", found, true)
	noError(t, tx.Commit(f.ctx))

	f.add(topic, reminder("a", "a2"))
	f.execIn(f.begin(), "SELECT FROM {schema}.waiting FOR UPDATE")
	equal(t, "found under a lock that stays", f.cancel("a"), false)
}

func TestFlusherMayRearmItsOwnReplaceKey(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicRetry(topic, retryAtOnce(10)))
	var flushes atomic.Int32
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		n := flushes.Add(1)
		next := dueReminder("a", fmt.Sprint("from flush ", n))
		if n == 3 {
			next = reminder("a", "last")
		}
		if err := f.AddFromContext(ctx, topic, []pgoutbox.MessageOpts{next}); err != nil || n != 1 {
			return err
		}
		return errBoom
	})
	f.add(topic, dueReminder("a", "first"))
	stop := f.subscribe(topic)
	f.until("the last one", "SELECT EXISTS (SELECT FROM {schema}.waiting WHERE payload = 'last')")
	stop()
	sequence(t, "waiting", f.waitingPayloads(), "last")
	equal(t, "flushes", flushes.Load(), 3)
	equal(t, "found", f.cancel("a"), true)
}

func TestReminderThatIsMovedEarlierWakesTheSubscriber(t *testing.T) {
	f := withoutClient(t).waking()
	got := f.sleeper(topic)
	f.add(topic, reminder("a", "later"), reminder("b", "later"))
	f.add(topic, pgoutbox.MessageOpts{ReplaceKey: "a", Payload: []byte("from Go"), Delay: tick})
	got.wait(t, 1)
	f.addInSQL(`'orders', 'from SQL', delay => '20 ms', replace_key => 'b', channel => $1`, f.schema)
	sequence(t, "deliveries", got.wait(t, 2), "from Go", "from SQL")
	f.waitDrained()
}

func TestOpenCancelNeitherStallsNorSpinsASubscriber(t *testing.T) {
	t.Parallel()
	for name, subscribe := range map[string]func(*fixture, pgoutbox.Flusher){
		"topic": func(f *fixture, flusher pgoutbox.Flusher) {
			f.AddFlusher(topic, flusher)
			f.subscribe(topic, pgoutbox.WithPollInterval(never))
		},
		"pattern": func(f *fixture, flusher pgoutbox.Flusher) {
			f.subscribePattern("ord*", flusher, pgoutbox.WithPollInterval(never))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, got := withoutClient(t).waking(), &recorder{}
			f.add(topic, dueReminder("a", "cancelled"), dueReminder("b", "replaced"))
			tx := f.begin()
			equal(t, "found", f.cancelIn(tx, "a"), true)
			f.replaceIn(tx, reminder("b", "rolled back"))

			var trips atomic.Int64
			subscribe(f.withPool(countingTrips(&trips)).waking(), got)
			// These take long enough for the floors to move on without the open transaction.
			const others = 8
			for i := range others {
				f.add(topic, pgoutbox.MessageOpts{Payload: []byte("other"), Delay: 4 * tick})
				got.wait(t, i+1)
			}
			before, start := trips.Load(), time.Now()
			time.Sleep(4 * lull)
			if rate := float64(trips.Load()-before) / time.Since(start).Seconds(); rate > 150 {
				t.Errorf("the subscriber made %.0f round trips a second", rate)
			}

			noError(t, tx.Rollback(f.ctx)) // It sends no wake-up.
			sequence(t, "deliveries", got.wait(t, others+2)[others:], "cancelled", "replaced")
		})
	}
}

func TestClaimCostIgnoresAnOpenCancel(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	consumer := f.metered()
	f.add(topic, reminder("a", "a1"))
	equal(t, "found", f.cancelIn(f.begin(), "a"), true)
	const addDue = "SELECT {schema}.add_message('orders', 'x', deliver_at => now(), channel => NULL) FROM generate_series(1, $1::int)"
	f.exec(addDue, deadRows)
	consumer.drain(topic)
	pgtest.Eventually(t, "claims to skip the dead rows", func() bool {
		f.exec(addDue, costBatch)
		return consumer.claimCost() <= costLimit
	})
}

func TestReplacedMessagesCostClaimsNothingOnceTheirTimeHasPassed(t *testing.T) {
	f := withOldSnapshot(t)
	consumer := f.metered()
	f.exec(`DO $$ BEGIN FOR i IN 1 .. 2000 LOOP
		PERFORM {schema}.add_message('orders', i::text, delay => '100 ms', replace_key => 'a', channel => NULL);
	END LOOP; END $$`)
	got := consumer.record(topic)
	pgtest.Eventually(t, "the delivery", func() bool { return len(consumer.process(topic)) > 0 })
	sequence(t, "deliveries", got.payloads(), "2000")
	f.awaitCheapClaims(consumer, "")
}
