package integration

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Detached calls, and the session that they are stored under.

// withFullPool is withPool, with every connection already open.
func (f *fixture) withFullPool(tune func(*pgxpool.Config)) *fixture {
	const size = 4
	next := f.withPool(poolSize(size), tune)
	for range size {
		conn, err := next.pool.Acquire(f.ctx)
		noError(f.t, err)
		defer conn.Release()
	}
	return next
}

func TestCallIsCancelledBeforeItsMessageComesAgain(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	var refuse atomic.Bool
	defer refuse.Store(false)
	e, first := f.withFullPool(refusing(&refuse)).start(pgoutbox.WithLeaseDuration(never)).detachOne(oneKey("slow", "next"))

	refuse.Store(true)
	equal(t, "heartbeat connections ended", scalar[int](f, `SELECT count(pg_terminate_backend(l.pid)) FROM pg_locks l, {schema}.sessions s
		WHERE l.locktype = 'advisory' AND l.mode = 'ExclusiveLock' AND (l.classid::bigint << 32 | l.objid::bigint) = s.id`), 1)
	again := e.next()
	isError(t, first.ctx.Err(), context.Canceled)
	again.finish(nil)
	f.waitDrained()
	sequence(t, "accepted", e.payloads(), "slow", "next")
}

// callLease is short enough to wait out, and long enough for a loaded machine to renew it in time.
const callLease = 5 * time.Second

func TestCallWithNoSessionDoesNotOutliveItsConsumer(t *testing.T) {
	t.Parallel()
	for name, messages := range map[string]maker{"keyed": oneKey, "unkeyed": plain} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "keyed")
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.exec("ALTER TABLE {schema}.sessions ADD CHECK (false)")
			var freezer freezer
			gone := f.withPool(freezer.tune).start(pgoutbox.WithMaintenance(false), pgoutbox.WithLeaseDuration(callLease))
			f.add(topic, messages("slow")...)
			started := gone.slowEndpoint(8)
			gone.subscribe(topic, flushTimeout(never))
			first := started.next()
			f.waitDetached(first)
			freezer.freeze(t) // The database hears no more from it, as if it had died.

			e := f.slowEndpoint(8)
			f.subscribe(topic)
			again := e.next()
			isError(t, first.ctx.Err(), context.Canceled)
			equal(t, "attempts", again.msg.Attempts, 0)
			again.finish(nil)
			f.waitDrained()
		})
	}
}

func TestCallWithNoSessionKeepsItsKeyWhileItsConsumerLives(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithLeaseDuration(callLease))
	f.exec("ALTER TABLE {schema}.sessions ADD CHECK (false)")
	e, call := f.detachOne(oneKey("slow", "next"))
	firstEnd := scalar[time.Time](f, "SELECT alive_until FROM {schema}.calls")
	pgtest.Eventually(t, "a renewal after the first lease would have run out", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.calls WHERE alive_until > $1)", firstEnd.Add(callLease))
	})
	noError(t, call.ctx.Err())
	call.finish(nil)
	f.waitDrained()
	sequence(t, "calls", e.calls.payloads(), "slow", "next")
}

func TestCallWithNoSessionIsCancelledOnceItsRowIsGone(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithLeaseDuration(never))
	f.exec("ALTER TABLE {schema}.sessions ADD CONSTRAINT refuse CHECK (false)")
	_, call := f.detachOne(oneKey("slow", "next"))
	f.exec("DELETE FROM {schema}.calls") // as after a failover to a replica that was behind
	f.exec("ALTER TABLE {schema}.sessions DROP CONSTRAINT refuse")
	await(t, "the call's context to end", call.ctx.Done())
}

func TestDeliveryDoesNotWaitForASessionThatHangs(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	var hang atomic.Bool
	consumer := f.withFullPool(func(c *pgxpool.Config) {
		dial := c.ConnConfig.DialFunc
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if hang.Load() { // as behind a pooler that is full
				select {
				case <-ctx.Done():
				case <-t.Context().Done():
				}
			}
			return dial(ctx, network, addr)
		}
	})
	hang.Store(true)
	consumer = consumer.start(pgoutbox.WithMaintenance(false), pgoutbox.WithLeaseDuration(15*time.Second))
	e := consumer.slowEndpoint(8)
	f.add(topic, plain("m1", "m2", "m3")...)
	consumer.subscribe(topic, batchesOf(1), flushTimeout(3*time.Second)) // shorter than a try to connect
	e.waitFor(t, "m3")
}

func TestKeyMovesOnWhenItsCallEndsInAClientThatIsClosing(t *testing.T) {
	f := withoutClient(t)
	closingPubSub, _ := f.pgPubSub()
	nextPubSub, _ := f.pgPubSub()
	closing, next := f.start(pgoutbox.WithPubSub(closingPubSub)), f.start(pgoutbox.WithPubSub(nextPubSub))
	call, _ := closing.detachUntilClosed(f.ctx)
	closed := async(func() error { return closing.Close(f.ctx) })

	successor := next.slowEndpoint(8)
	next.subscribe(topic, pgoutbox.WithPollInterval(never))
	quiet(t, "end of Close", closed) // Meanwhile the successor goes to sleep.
	call.finish(nil)
	noError(t, await(t, "Close", closed))
	successor.waitFor(t, "next")
}

func TestResultOfACallIsStoredThoughItsSessionWasJustLost(t *testing.T) {
	f := setup(t)
	e, call := f.detachOne(oneKey("slow", "next"))
	// The call gets its answer, and is slow to return it.
	answered, returned := make(chan struct{}), make(chan error, 1)
	call.result <- func() error {
		close(answered)
		return <-returned
	}
	await(t, "the answer", answered)
	f.exec("DELETE FROM {schema}.sessions")
	// Its moment of notice is stretched, so that a slow machine cannot miss it.
	f.until("the call to be cut short", `WITH stretched AS (UPDATE {schema}.calls SET ends_at = now() + '1 hour' WHERE session_id = 0 RETURNING 1)
		SELECT EXISTS (SELECT FROM stretched)`)
	returned <- nil
	f.waitDrained()
	sequence(t, "calls", e.calls.payloads(), "slow", "next")
}

func TestLateResultDoesNotUndoALaterAttempt(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithMaintenance(false))
	f.add(topic, oneKey("slow", "next")...)
	released, release := context.WithCancel(t.Context())
	defer release()
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, _ *pgoutbox.Message) error {
		<-released.Done() // It is slow to heed its cancellation.
		return ctx.Err()
	}, detachingSoon...))
	f.subscribe(topic, pgoutbox.WithPollInterval(tick))
	// On a busy machine the call can be stored before the client has a session. It would look cut short then.
	f.until("the call to be detached, in a session", "SELECT EXISTS (SELECT FROM {schema}.calls WHERE session_id <> 0)")

	// However slow the machine, the later calls are not detached: storing one would wait for the lock below.
	var calls atomic.Int32
	third := make(chan struct{}, 10)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		if calls.Add(1) > 1 {
			third <- struct{}{}
		}
		return pgoutbox.RetryAfter(errBoom, time.Hour)
	}, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(never)))
	// The lock keeps the call's row, as if the next look for overdue calls had not come yet.
	unreaped := f.begin()
	f.exec("DELETE FROM {schema}.sessions")
	pgtest.Eventually(t, "the call to be cut short", func() bool {
		locked, err := unreaped.Exec(f.ctx, f.sql("SELECT FROM {schema}.calls WHERE session_id = 0 FOR UPDATE"))
		noError(t, err)
		return locked.RowsAffected() > 0
	})
	f.until("the second attempt", "SELECT EXISTS (SELECT FROM {schema}.waiting WHERE attempts > 0)")
	release()
	f.until("the result to wait for its row", "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{schema}.calls%')")
	noError(t, unreaped.Rollback(f.ctx))
	f.until("the first call's row to go", "SELECT NOT EXISTS (SELECT FROM {schema}.calls)")
	quiet(t, "a call within the hour that was asked for", third)
	equal(t, "attempts", scalar[int](f, "SELECT max(attempts) FROM {schema}.waiting"), 1)
}

// until waits for a query to return true.
func (f *fixture) until(what, query string) {
	f.t.Helper()
	pgtest.Eventually(f.t, what, func() bool { return scalar[bool](f, query) })
}
