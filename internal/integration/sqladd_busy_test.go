package integration

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const (
	// hushLocks counts the advisory locks of the connections named "listener".
	hushLocks = `SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
		WHERE l.locktype = 'advisory' AND a.application_name = 'listener'`
	// hushKey is the key of the usual topic's lock, for the second in s.
	hushKey = "hashtextextended('pgoutbox_pubsub orders', s)"
)

// withSlowCommits returns an outbox on a server where commits that notify soon queue.
func withSlowCommits(t *testing.T) *fixture {
	t.Parallel()
	server := pgtest.Server(t, localpg.Config{Durable: true, Settings: map[string]string{"commit_delay": "5000", "commit_siblings": "0"}})
	return newFixture(t, server.URL(), "outbox").start(pgoutbox.WithMaintenance(false))
}

// listening returns a new client that hears add_message.
func (f *fixture) listening() *fixture {
	pubsub, _ := f.withPool(runtimeParam("application_name", "listener")).pgPubSub(pgoutbox.WithNotifyChannel("pgoutbox_pubsub"))
	return f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithMaintenance(false))
}

// busyInSQL calls add_message from several connections. stop returns how often it did.
func (f *fixture) busyInSQL(producers int) (stop func() int) {
	var stopped atomic.Bool
	var added atomic.Int64
	var group errgroup.Group
	for range producers {
		group.Go(func() error {
			for !stopped.Load() {
				if _, err := f.pool.Exec(f.ctx, "SELECT outbox.add_message('orders', 'busy')"); err != nil {
					return err
				}
				added.Add(1)
			}
			return nil
		})
	}
	stop = sync.OnceValue(func() int {
		stopped.Store(true)
		if err := group.Wait(); err != nil {
			f.t.Errorf("add_message: %v", err)
		}
		return int(added.Load())
	})
	f.t.Cleanup(func() { stop() })
	return stop
}

// silentAdd returns an open transaction whose add_message did not notify.
func (f *fixture) silentAdd(payload string) (tx pgx.Tx) {
	f.t.Helper()
	pgtest.Eventually(f.t, "an add that is hushed", func() bool {
		tx = f.begin()
		const hushed = `SELECT count(*) = 1 AND pg_current_xact_id()::text::bigint % 61 <> 0 FROM pg_locks,
			floor(date_part('epoch', clock_timestamp())) AS f, CAST(f AS bigint) AS s
			WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND (classid::bigint << 32 | objid::bigint) = ` + hushKey
		var before, after bool
		noError(f.t, tx.QueryRow(f.ctx, hushed).Scan(&before))
		f.execIn(tx, "SELECT outbox.add_message('orders', '"+payload+"')")
		noError(f.t, tx.QueryRow(f.ctx, hushed).Scan(&after))
		if !before || !after {
			noError(f.t, tx.Rollback(f.ctx))
		}
		return before && after
	})
	return tx
}

// notesOf counts the notifications that add_message sends during adds.
func (f *fixture) notesOf(adds func()) (notes int) {
	f.t.Helper()
	conn, err := pgx.Connect(f.ctx, f.url)
	noError(f.t, err)
	defer func() { _ = conn.Close(f.ctx) }()
	_, err = conn.Exec(f.ctx, "LISTEN pgoutbox_pubsub")
	noError(f.t, err)
	adds()
	f.exec("NOTIFY pgoutbox_pubsub, 'last'")
	for {
		n, err := conn.WaitForNotification(f.ctx)
		if noError(f.t, err); n.Payload == "last" {
			return notes
		}
		if strings.HasPrefix(n.Payload, `{"topic" : `) {
			notes++
		}
	}
}

func TestBusySQLProducersAreHushedAndStillWakeASubscriber(t *testing.T) {
	f := withSlowCommits(t)
	flusher := f.listening().sleeper(topic)
	stop := f.busyInSQL(8)
	late := f.silentAdd("late")

	added := stop()
	flusher.wait(t, added)
	f.until("the hush to end", "SELECT ("+hushLocks+") = 0")
	equal(t, "notifications once it is quiet", f.notesOf(func() { f.addInSQL("'orders', 'quiet'") }), 1)
	flusher.wait(t, added+1)

	time.Sleep(lull) // A last repeat would hide a missing follow-up.
	noError(t, late.Commit(f.ctx))
	equal(t, "the last delivery", flusher.wait(t, added+2)[added+1], "late")
}

// freezableConn passes nothing on while frozen is locked.
type freezableConn struct {
	net.Conn
	frozen *sync.RWMutex
}

func (c freezableConn) Write(p []byte) (int, error) {
	c.frozen.RLock()
	defer c.frozen.RUnlock()
	return c.Conn.Write(p)
}

func TestSubscriberMissesNothingWhateverBecomesOfTheListenerThatHushed(t *testing.T) {
	type husher struct {
		*fixture
		stop   func()
		frozen sync.RWMutex
	}
	for name, strike := range map[string]func(h *husher){
		"it shuts down": func(h *husher) { h.stop() },
		"it freezes":    func(h *husher) { h.frozen.Lock(); h.t.Cleanup(h.frozen.Unlock) },
		"its connections are lost": func(h *husher) {
			_, _ = h.pool.Exec(h.ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'listener' AND pid <> pg_backend_pid()")
		},
		"its pool is full": func(h *husher) { h.begin() },
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "it shuts down")
			f, h := withSlowCommits(t), &husher{}
			h.fixture = f.withPool(poolSize(1), runtimeParam("application_name", "listener"), func(c *pgxpool.Config) {
				dial := c.ConnConfig.DialFunc
				c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := dial(ctx, network, addr)
					return freezableConn{conn, &h.frozen}, err
				}
			})
			var pubsub pgoutbox.PubSub
			pubsub, h.stop = h.pgPubSub(pgoutbox.WithNotifyChannel("pgoutbox_pubsub"))
			_, err := pubsub.Sub(f.ctx, topic)
			noError(t, err)
			stop := f.busyInSQL(8)
			f.until("a hush", "SELECT ("+hushLocks+") > 0")

			// The subscriber comes second, so the locks stay with the other.
			subscriber := f.waking(pgoutbox.WithNotifyChannel("pgoutbox_pubsub"))
			flusher := subscriber.record(topic)
			subscriber.subscribe(topic, pgoutbox.WithPollInterval(never))
			flusher.wait(t, 1)
			late := f.silentAdd("late")
			flusher.wait(t, len(flusher.messages())+50) // By then it has heard of the hush.
			strike(h)
			added := stop()
			f.addInSQL("'orders', 'last'")

			flusher.wait(t, added+1)
			noError(t, late.Commit(f.ctx))
			flusher.wait(t, added+2)
		})
	}
}

func TestLoneSQLProducerIsNeverHushed(t *testing.T) {
	f := withSlowCommits(t)
	f.listening().sleeper(topic)
	// One commit at a time cannot queue, however often it comes.
	notes := f.notesOf(func() {
		for range 100 {
			f.addInSQL("'orders', 'alone'")
		}
	})
	equal(t, "notifications", notes, 100)
}

func TestHushLockSilencesItsTopicForItsSecondOnly(t *testing.T) {
	f := inOwnDatabase(t).start()
	frozen := f.begin()
	add := func(topic string, times int) int {
		return f.notesOf(func() {
			for range times {
				f.addInSQL(fmt.Sprintf("'%s', 'x'", topic))
			}
		})
	}
	lock := func(from, to int) {
		f.execIn(frozen, fmt.Sprintf(`SELECT pg_advisory_xact_lock(%s) FROM CAST(floor(date_part('epoch', clock_timestamp())) AS bigint) AS now,
			generate_series(now + %d, now + %d) AS s`, hushKey, from, to))
	}
	lock(-10, -1)
	equal(t, "notifications under locks that have run out", add(topic, 5), 5)
	lock(0, 300)
	equal(t, "notifications of another topic", add("other", 5), 5)
	equal(t, "few notify under the lock", add(topic, 40) < 10, true)
	pgtest.Eventually(t, "one that notifies all the same", func() bool { return add(topic, 40) > 0 })

	tx := f.begin()
	f.execIn(tx, "SELECT outbox.add_message('other', 'x')")
	equal(t, "advisory locks that a producer keeps", scalar[int](f, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = $1", tx.Conn().PgConn().PID()), 0)
}
