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
	f := bare(t)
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
	answered, returned := make(chan struct{}), make(chan struct{})
	call.result <- func() error {
		close(answered)
		<-returned
		return nil
	}
	await(t, "the answer", answered)
	f.exec("DELETE FROM {schema}.sessions")
	// Its moment of notice is stretched, so that a slow machine cannot miss it.
	pgtest.Eventually(t, "the call to be cut short", func() bool {
		return scalar[bool](f, `WITH stretched AS (UPDATE {schema}.calls SET ends_at = now() + '1 hour' WHERE session_id = 0 RETURNING 1)
			SELECT EXISTS (SELECT FROM stretched)`)
	})
	close(returned)
	f.waitDrained()
	sequence(t, "calls", e.calls.payloads(), "slow", "next")
}
