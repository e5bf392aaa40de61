package environment

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// onError sees every error with the code on the pool's connections, even one that the outbox swallows.
func onError(code string, see func(*pgconn.PgError)) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) {
		keep := c.ConnConfig.OnPgError
		c.ConnConfig.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
			if err.Code == code {
				see(err)
			}
			return keep(conn, err)
		}
	}
}

func TestReadOnlyConnectionsAreDiscarded(t *testing.T) {
	t.Parallel()
	demotePrimary(t)
}

// demotePrimary returns the time from when new connections can write again until delivery resumes.
// The pool keeps a connection for an hour, so only the outbox can be what discards the read-only ones.
func demotePrimary(t testing.TB) time.Duration {
	databaseURL := pgtest.Database(t)
	admin := pgtest.PoolAt(t, databaseURL, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["default_transaction_read_only"] = "off"
	})
	var refusals atomic.Int64
	pool := pgtest.PoolAt(t, databaseURL, onError(dbwrap.ReadOnly, func(*pgconn.PgError) { refusals.Add(1) }), func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["application_name"] = "demoted"
		c.MaxConnLifetime, c.MaxConnIdleTime = time.Hour, time.Hour
	})
	producer := newApp(t, admin, pgoutbox.WithMaintenance(false))
	consumer := newApp(t, pool, pgoutbox.WithLeaseDuration(3*time.Second))
	inboxes := map[string]*inbox{
		"shared":    consumer.subscribe("shared", fastPolling),
		"exclusive": consumer.subscribe("exclusive", fastPolling, pgoutbox.WithExclusive()),
	}
	deliver := func(payload string) {
		for topic, in := range inboxes {
			producer.add(topic, text(payload))
			in.await(payload)
		}
	}
	deliver("before")

	// Every connection is replaced by a read-only one, as when a name points at a demoted primary for a while.
	alterDatabase(t, admin, "SET default_transaction_read_only = on")
	execute(t, admin, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE application_name = 'demoted' AND datname = current_database()`)
	pgtest.Eventually(t, "writes to be refused", func() bool { return refusals.Load() >= 3 })
	fill(t, pool)
	alterDatabase(t, admin, "RESET default_transaction_read_only")

	writable := time.Now()
	deliver("after")
	took := time.Since(writable)
	pgtest.Eventually(t, "good health", func() bool { return consumer.Health().Err() == nil })
	pgtest.Eventually(t, "an add on the same pool", func() bool { return consumer.tryAdd("shared", text("own")) == nil })
	return took
}

// fill opens all but one of the pool's connections, and leaves them idle.
func fill(t testing.TB, pool *pgxpool.Pool) {
	t.Helper()
	for range pool.Config().MaxConns - 1 {
		conn, err := pool.Acquire(t.Context())
		must(t, err)
		defer conn.Release()
	}
}

func TestSerializableByDefault(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.Database(t)
	alterDatabase(t, pgtest.PoolAt(t, databaseURL), "SET default_transaction_isolation = serializable")
	report := onError("40001", func(err *pgconn.PgError) { t.Errorf("%v: %s", err, err.Detail) })

	apps := make([]*app, 3)
	var running sync.WaitGroup
	pools := make([]*pgxpool.Pool, len(apps))
	for i := range pools {
		pools[i] = pgtest.PoolAt(t, databaseURL, report)
		running.Go(func() {
			if err := pgoutbox.Migrate(t.Context(), pools[i]); err != nil {
				t.Errorf("migrate: %v", err)
			}
		})
	}
	running.Wait()
	if level := query[string](t, pools[0], "SHOW transaction_isolation"); level != "serializable" {
		t.Fatalf("the isolation level is %s", level)
	}
	topics := []string{"shared", "exclusive"}
	for i, pool := range pools {
		apps[i] = newApp(t, pool, tourOptions(wakeUps(t, pool))...)
		apps[i].subscribe("shared", fastPolling, pgoutbox.WithConcurrency(2))
		apps[i].subscribe("exclusive", fastPolling, pgoutbox.WithExclusive())
	}
	for _, a := range apps {
		running.Go(func() {
			for i := range 40 {
				retried := pgoutbox.MessageOpts{Payload: []byte("retry"), Key: strconv.Itoa(i % 16)}
				delayed := pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: time.Millisecond}
				if err := a.tryAdd(topics[i%2], text("plain"), retried, delayed); err != nil {
					t.Errorf("add: %v", err)
				}
			}
		})
	}
	running.Wait()
	tour(t, apps[0], apps[1], apps[2])
	for _, topic := range topics {
		pgtest.Eventually(t, topic+" to drain", func() bool {
			pending, err := apps[0].CountPending(t.Context(), topic)
			must(t, err)
			return pending == 0
		})
	}
}
