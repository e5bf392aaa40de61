package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// What claims do with the messages that have been near crashes. poison_test.go has the crashes themselves.

// countCrashes records that messages have been near enough crashes for claims to take care.
func (f *fixture) countCrashes(ids []int64, inFlight bool) {
	f.t.Helper()
	f.exec("INSERT INTO {schema}.crash_counts (topic, id, in_flight, crashes) SELECT $1, unnest($2::bigint[]), $3, 3", topic, ids, inFlight)
}

func TestOnlyTheStuckBatchIsFlushedSingly(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.countCrashes(f.add(topic, plain("a", "b", "c", "d", "e")...)[:1], false)
	batches := f.logBatches(pgoutbox.NewNopFlusher())
	sequence(t, "first claim", f.process(topic, pgoutbox.WithBatchSize(3)), "a", "b", "c")
	sequence(t, "second claim", f.process(topic), "d", "e")
	sequence(t, "flushes", batches.sizes(), 1, 1, 1, 2)
	equal(t, "rows left over", f.rows("crash_counts")+f.rows("suspects"), 0)
}

func TestTrialLeavesTheRestOfItsBatchInBulk(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.countCrashes(f.add(topic, oneKey("a", "b", "c", "d", "e")...)[2:3], true)
	batches := f.logBatches(pgoutbox.NewNopFlusher())
	sequence(t, "deliveries", f.process(topic), "a", "b", "c", "d", "e")
	sequence(t, "flushes", batches.sizes(), 2, 1, 2)
	equal(t, "rows left over", f.rows("crash_counts")+f.rows("suspects"), 0)
}

func TestTrialDoesNotWaitForAnothersRetries(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
	f.countCrashes(f.add(topic, ownKeys("slow, failing", "waits its turn")...), true)
	f.add(topic, ownKeys("healthy")...)
	e := f.slowEndpoint(8)
	f.subscribe(topic)

	trial := e.next()
	e.waitFor(t, "healthy")
	sequence(t, "accepted during the first trial", e.payloads(), "healthy")
	trial.finish(errBoom)
	retry := e.next()
	e.waitFor(t, "waits its turn")
	retry.finish(nil)
	f.waitDrained()
}

func TestTrialEndsThoughItsCallNeverReturns(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(3)))
	f.countCrashes(f.add(topic, ownKeys("hangs", "waits its turn")...), true)
	e := &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
		if startsWith(m, "hangs") {
			<-t.Context().Done() // It ignores its own context.
		}
		return nil
	}}
	f.AddFlusher(topic, pgoutbox.EachMessage(e.send, detachingSoon...))
	f.subscribe(topic, flushTimeout(lull))
	e.waitFor(t, "waits its turn")
}

func TestWatchedBatchGivesUpInAnOutage(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.countCrashes(f.add(topic, plain(numbered("m", 300)...)...)[:1], false)
	batches := f.logBatches(pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return errBoom }))
	isError(t, await(t, "the pass", f.goProcess(topic)), errBoom)
	sequence(t, "flushes", batches.sizes(), 1, 1, 1)
}

func TestCrashesOnTrialLeaveAMessageItsOutageGrace(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 1, BaseDelay: time.Hour, OutageGrace: time.Hour}))
	f.countCrashes(f.add(topic, plain("first", "second")...), true)
	f.exec("UPDATE {schema}.crash_counts SET on_trial = 1; INSERT INTO {schema}.suspects (id) SELECT id FROM {schema}.crash_counts")
	f.record(topic)
	for range 2 {
		mentions(t, await(t, "the pass", f.goProcess(topic)), "the process or its connection ended")
	}
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "first")
	sequence(t, "attempts of the other", column[int](f, "SELECT attempts FROM {schema}.waiting"), 1)
}

func TestWatchedBatchKeepsItsWritesAtTheRolesConnectionLimit(t *testing.T) {
	for _, inFlight := range []bool{false, true} {
		t.Run(fmt.Sprint("in flight=", inFlight), func(t *testing.T) {
			f := setup(t)
			f.exec("CREATE TABLE {schema}.writes (n bigint GENERATED ALWAYS AS IDENTITY, payload text)")
			want := numbered("m", 12)
			ids := f.add(topic, oneKey(want...)...)
			f.failOnce(topic, pgoutbox.Snooze(errBoom, 0), want[0])
			f.countCrashes([]int64{ids[0], ids[3], ids[4], ids[9]}, inFlight)
			consumer := f.poolAtItsRolesLimit(1).start(pgoutbox.WithRetry(retryAtOnce(1)))
			consumer.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
				_, err := ctx.(pgoutbox.FlushContext).Tx().Exec(ctx, f.sql("INSERT INTO {schema}.writes (payload) VALUES ($1)"), string(m.Payload))
				return err
			}))
			consumer.subscribe(topic)
			f.waitDrained()
			sequence(t, "writes", column[string](f, "SELECT payload FROM {schema}.writes ORDER BY n"), want...)
			equal(t, "suspects", f.rows("suspects"), 0)
		})
	}
}
