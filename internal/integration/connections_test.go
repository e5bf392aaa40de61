package integration

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// flushUntilCancelled makes the topic's flusher announce each flush, and wait for its context to end.
func (f *fixture) flushUntilCancelled() <-chan context.Context {
	flushes := make(chan context.Context, 16)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		flushes <- ctx
		<-ctx.Done()
		return ctx.Err()
	})
	return flushes
}

// endHeartbeats ends the connections that hold a session's advisory lock.
func (f *fixture) endHeartbeats() {
	f.t.Helper()
	ended := column[bool](f, `SELECT pg_terminate_backend(l.pid) FROM pg_locks l, {schema}.sessions s
		WHERE l.locktype = 'advisory' AND l.mode = 'ExclusiveLock' AND (l.classid::bigint << 32 | l.objid::bigint) = s.id`)
	sequence(f.t, "connections ended", ended, true)
}

// The lease outlasts the test, so no heartbeat comes that could notice in the watch's place.
func TestHolderCancelsItsFlushWhenItsHeartbeatConnectionEnds(t *testing.T) {
	var refuse atomic.Bool
	events := &eventLog{}
	f := setup(t, pgoutbox.WithMaintenance(false))
	holder := f.withPool(refusing(&refuse)).start(pgoutbox.WithLeaseDuration(never), pgoutbox.WithMaintenance(false), pgoutbox.WithObserver(events))
	flushes := holder.flushUntilCancelled()
	f.add(topic, plain("a")...)
	holder.subscribe(topic, pgoutbox.WithExclusive())
	flush := await(t, "the flush", flushes)

	refuse.Store(true)
	f.endHeartbeats()
	await(t, "the flush to be cancelled", flush.Done())
	events.waitFor(t, pgoutbox.EventLeaseLost, 1)

	// With no standby, it takes the topic again once it can connect, and is seen to have it.
	delivered := holder.record(topic)
	refuse.Store(false)
	sequence(t, "deliveries", delivered.wait(t, 1), "a")
	isError(t, f.leaseError(), pgoutbox.ErrExclusiveLeaseHeld)
}

func TestFlushOfASharedTopicOutlivesTheHeartbeatConnection(t *testing.T) {
	f := setup(t, pgoutbox.WithLeaseDuration(never), pgoutbox.WithMaintenance(false))
	flushes := f.flushUntilCancelled()
	f.add(topic, plain("a")...)
	f.subscribe(topic)
	flush := await(t, "the flush", flushes)
	before := f.now()
	f.endHeartbeats()
	pgtest.Eventually(t, "a new heartbeat", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.live_sessions WHERE seen_at > $1)", before)
	})
	quiet(t, "end of the flush", flush.Done())
}

func TestFlushIsCancelledWhenItsOwnConnectionEnds(t *testing.T) {
	f := withoutClient(t)
	consumer := f.withPool(runtimeParam("application_name", f.schema)).start(pgoutbox.WithRetry(retryLater), pgoutbox.WithMaintenance(false))
	flushes := consumer.flushUntilCancelled()
	consumer.add(topic, keyed("k", "a", "b")...)
	done := consumer.goProcess(topic, pgoutbox.WithFlushTimeout(never))
	await(t, "the flush", flushes)

	f.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND backend_xid IS NOT NULL", f.schema)
	mentions(t, await(t, "the pass to end", done), "57P01")
	f.until("the batch to be free", "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = '"+f.schema+"' AND backend_xid IS NOT NULL)")
	got := consumer.drain(topic)
	sequence(t, "deliveries", payloads(got), "a", "b")
	equal(t, "attempts", got[0].Attempts, 0)
}

// tunnel is a connection that takes deadlines and ignores them, as some from an SSH client do.
type tunnel struct{ net.Conn }

func (tunnel) SetDeadline(time.Time) error     { return nil }
func (tunnel) SetReadDeadline(time.Time) error { return nil }

// wrapping passes each new connection through wrap.
func wrapping(wrap func(net.Conn) net.Conn) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) {
		dial := c.ConnConfig.DialFunc
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		}
	}
}

func TestConnectionsWithNoDeadlinesWork(t *testing.T) {
	f := withoutClient(t, wrapping(func(conn net.Conn) net.Conn { return tunnel{conn} })).start()
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		time.Sleep(lull) // Long enough to be watched.
		return nil
	})
	noError(t, await(t, "the lease", f.goAcquire()))
	noError(t, await(t, "the pass", f.goProcess(topic)))
	equal(t, "pending", f.pending(), 0)
}

// In the mode exec, pgx could not tell how to send the hook's argument.
func TestOwnConnectionsRunTheHookInThePoolsQueryMode(t *testing.T) {
	f := withoutClient(t, func(c *pgxpool.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "SELECT set_config('app.claims', $1::jsonb::text, false)", map[string]string{"role": "app"})
			return err
		}
	}).start()
	noError(t, await(t, "the lease", f.goAcquire()))
}

func TestListenerWorksWithNoDeadlines(t *testing.T) {
	for name, pooler := range map[string]bool{"direct": false, "behind a pooler": true} {
		t.Run(name, func(t *testing.T) {
			f := inOwnDatabase(t)
			via, poll := *f, never
			if pooler {
				via.url, poll = pgtest.PgBouncer(t, f.url)+"&default_query_exec_mode=exec", tick
			}
			wakeUps, _ := via.withPool(wrapping(func(conn net.Conn) net.Conn { return tunnel{conn} })).pgPubSub()
			f = f.start(pgoutbox.WithPubSub(wakeUps))
			f.record(topic)
			end := f.subscribe(topic, pgoutbox.WithPollInterval(poll))
			for _, payload := range []string{"a", "b"} {
				f.add(topic, plain(payload)...)
				f.waitDrained()
			}
			end()
		})
	}
}

func TestFlusherThatEndsItsGoroutineLeavesThePoolUsable(t *testing.T) {
	f := withoutClient(t, poolSize(1)).start(pgoutbox.WithMaintenance(false))
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		runtime.Goexit()
		return nil
	})
	var pass sync.WaitGroup
	pass.Go(func() { _, _ = f.ProcessMessages(f.ctx, topic) })
	pass.Wait()

	tx := f.begin()
	time.Sleep(lull) // A watch that was left behind would have the connection by now.
	noError(t, f.AddMessages(f.ctx, tx, topic, plain("b")))
	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "a", "b")
}

func TestEachCallThatEndsItsGoroutineHasFailed(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, slices.Concat(keyed("a", "exit", "behind"), keyed("b", "exit"), keyed("c", "fine"))...)
	var called atomic.Int64
	f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if string(msg.Payload) == "exit" {
			runtime.Goexit()
		}
		called.Add(1)
		return nil
	}, pgoutbox.WithEachConcurrency(2)))

	delivered, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "ended its goroutine")
	sequence(t, "deliveries", payloads(delivered), "fine")
	equal(t, "calls that returned", called.Load(), 1)
	equal(t, "pending", f.pending(), 3)
}

func TestSubscribeReportsAFlusherThatEndsItsGoroutine(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		runtime.Goexit()
		return nil
	})
	mentions(t, await(t, "the subscription to end", async(func() error { return f.Subscribe(f.ctx, topic) })), "ended its goroutine")
	equal(t, "pending", f.pending(), 1)
}

func TestLocksDoNotHoldUpTheHeartbeat(t *testing.T) {
	for name, lock := range map[string]string{
		"on many topics' rows": "SELECT FROM {schema}.topics WHERE name <> 'healthy' FOR UPDATE",
		"on the table":         "LOCK TABLE {schema}.topics",
	} {
		t.Run(name, func(t *testing.T) {
			const lease = 4 * time.Second
			f, events := setup(t, pgoutbox.WithMaintenance(false)), &eventLog{}
			holder := f.withPool().start(pgoutbox.WithMaintenance(false), pgoutbox.WithObserver(events), pgoutbox.WithLeaseDuration(lease))
			noError(t, holder.AcquireTopic(f.ctx, "healthy"))
			names := numbered("t", 30)
			for _, name := range names {
				noError(t, f.Resume(f.ctx, name))
			}
			tx := f.begin()
			_, err := tx.Exec(f.ctx, f.sql(lock))
			noError(t, err)

			var acquired []<-chan error
			for _, name := range names {
				acquired = append(acquired, async(func() error { return holder.AcquireTopic(f.ctx, name) }))
			}
			enough := f.now().Add(2 * lease)
			pgtest.Eventually(t, "heartbeats for two leases' time", func() bool {
				return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.sessions WHERE seen_at > $1)", enough)
			})
			noError(t, tx.Rollback(f.ctx))
			for _, done := range acquired {
				noError(t, await(t, "a lease", done))
			}
			equal(t, "leases lost", events.total(pgoutbox.EventLeaseLost), 0)
		})
	}
}

// impatientConn closes itself once nothing has been sent for a while, as a proxy would.
type impatientConn struct {
	net.Conn
	patience time.Duration
	idle     *time.Timer
}

func (c impatientConn) Write(p []byte) (int, error) {
	c.idle.Reset(c.patience)
	return c.Conn.Write(p)
}

func closingIdleAfter(d time.Duration) func(*pgxpool.Config) {
	return wrapping(func(conn net.Conn) net.Conn {
		return impatientConn{conn, d, time.AfterFunc(d, func() { _ = conn.Close() })}
	})
}

func TestOwnConnectionsDoNotLookIdle(t *testing.T) {
	for name, c := range map[string]struct {
		tune  func(*pgxpool.Config)
		flush time.Duration
	}{
		"to a proxy": {closingIdleAfter(3500 * time.Millisecond), 5 * time.Second},
		// The timeout is shorter than the time between pings. The pool keeps no connection, or it would hand out dead ones.
		"to the server": {func(c *pgxpool.Config) {
			runtimeParam("idle_session_timeout", "700ms")(c)
			c.AfterRelease = func(*pgx.Conn) bool { return false }
		}, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			var log syncBuffer
			logger := zerolog.New(&log).Level(zerolog.WarnLevel)
			f := setup(t, pgoutbox.WithMaintenance(false))
			consumer := f.withPool(c.tune)
			wakeUps, _ := consumer.pgPubSub(pgoutbox.WithNotifyLogger(logger))
			consumer = consumer.start(pgoutbox.WithPubSub(wakeUps), pgoutbox.WithLogger(logger), pgoutbox.WithLeaseDuration(never), pgoutbox.WithMaintenance(false))
			var flushes atomic.Int64
			consumer.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
				flushes.Add(1)
				time.Sleep(c.flush)
				return ctx.Err()
			})
			f.add(topic, plain("a")...)
			consumer.subscribe(topic, pgoutbox.WithExclusive(), pgoutbox.WithPollInterval(never))
			f.waitDrained()
			equal(t, "flushes", flushes.Load(), 1)
			equal(t, "warnings", log.String(), "")
		})
	}
}
