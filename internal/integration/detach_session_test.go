package integration

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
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

// crashBesideSlowCalls drains the topic. The call for "poison" ends the process, but
// only once it is detached, and while the slower calls for the others may be running.
func crashBesideSlowCalls(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema), pgoutbox.WithRetry(retryAtOnce(1)))
	if err != nil {
		return err
	}
	client.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		if time.Sleep(2 * lull); startsWith(m, "poison") {
			os.Exit(crashed)
		}
		time.Sleep(4 * lull)
		return nil
	}, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(tick)))
	return drainAndClose(ctx, client)
}

func TestSlowMessagesDoNotDieWithThePoison(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, ownKeys("healthy 1", "healthy 2", "poison")...)
	f.exec("INSERT INTO {schema}.topics (name, probation) VALUES ($1, 100)", topic)
	for restarts := 0; f.runToCrash("crash beside slow calls"); restarts++ {
		atMost(t, "restarts", restarts, 8)
	}
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "poison")
}
