package environment

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// tourInMode migrates a schema whose name needs quoting, and returns a client that listens for wake-ups.
func tourInMode(t *testing.T, databaseURL string, mode pgx.QueryExecMode) *app {
	t.Helper()
	start := func() *app {
		pool := pgtest.PoolAt(t, databaseURL, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
		return newApp(t, pool, tourOptions(pgoutbox.WithSchema("Order"), wakeUps(t, pool))...)
	}
	first, second := start(), start()
	tour(t, second, first, second)
	return first
}

func TestEveryExecMode(t *testing.T) {
	long.Test(t, "it tours a new database in each of five modes")
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			a := tourInMode(t, pgtest.Database(t), mode)
			woken := a.subscribe("woken", noPolling)
			for _, payload := range []string{"first", "second", "third"} {
				a.add("woken", text(payload))
				woken.await(payload)
			}
			must(t, a.Health().Listener)
		})
	}
}

// The two other modes need one server connection for two round trips, which a transaction pooler does not promise.
func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			a := tourInMode(t, pgtest.PgBouncer(t, pgtest.Database(t)), mode)
			pgtest.Eventually(t, "health to report that wake-ups do not arrive", func() bool { return a.Health().Listener != nil })
		})
	}
}

// backendsBehind borrows n of a pooler's backends at once, and returns them in the order
// that it lent them. The caller gives one back by ending its transaction.
func backendsBehind(t *testing.T, pooled *pgxpool.Pool, n int) []pgx.Tx {
	t.Helper()
	borrowed := make([]pgx.Tx, n)
	for i := range borrowed {
		tx, err := pooled.Begin(t.Context())
		must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		borrowed[i] = tx
	}
	return borrowed
}

func TestDeafListenerLeavesNothingBehindPgBouncerAndIsReady(t *testing.T) {
	t.Parallel()
	const backends = 6
	direct := pgtest.Database(t)
	admin := pgtest.PoolAt(t, direct, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["application_name"] = "admin" })
	pooled := pgtest.PoolAt(t, pgtest.PgBouncer(t, direct), execMode)
	a := newApp(t, pooled, wakeUps(t, pooled), pgoutbox.WithHealthThreshold(1), pgoutbox.WithMaintenance(false))
	orders := a.subscribe("orders", fastPolling)

	// PgBouncer lends the backend that came back last. So this buries the listener's under others.
	pgtest.Eventually(t, "the listener's LISTEN", func() bool {
		return a.Health().Listener != nil || query[bool](t, admin, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'NOTIFY%')")
	})
	for _, tx := range backendsBehind(t, pooled, backends) {
		must(t, tx.Rollback(t.Context()))
	}
	pgtest.Eventually(t, "health to report that wake-ups do not arrive", func() bool { return a.Health().Listener != nil })
	a.add("orders", text("polled"))
	orders.await("polled")
	must(t, a.Health().Err())
	probe := httptest.NewRecorder()
	a.HealthHandler().ServeHTTP(probe, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/readyz", nil))
	if probe.Code != http.StatusOK || !strings.Contains(probe.Body.String(), "polling") {
		t.Errorf("the probe got %d %q, want 200 and a word of polling", probe.Code, probe.Body)
	}

	all := query[int](t, admin, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND application_name <> 'admin'")
	for _, tx := range backendsBehind(t, pooled, all) {
		var channels []string
		var idleTimeoutFrom string
		must(t, tx.QueryRow(t.Context(), "SELECT ARRAY(SELECT pg_listening_channels()), source FROM pg_settings WHERE name = 'idle_session_timeout'").
			Scan(&channels, &idleTimeoutFrom))
		if len(channels) > 0 || idleTimeoutFrom != "default" {
			t.Errorf("a shared backend listens on %q, and has its idle_session_timeout from the %s", channels, idleTimeoutFrom)
		}
	}
}

func TestListenThatCouldNotBeTakenBackIsRemembered(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	pooled := pgtest.PoolAt(t, pgtest.PgBouncer(t, direct), execMode)
	var listened sync.WaitGroup
	var busy pgx.Tx
	// The listener's second NOTIFY follows its LISTEN. Just then another client takes that backend, and keeps it.
	var notifies atomic.Int64
	listened.Add(1)
	wakeUpPool := pgtest.PoolAt(t, pooled.Config().ConnString(), execMode, func(c *pgxpool.Config) {
		c.ConnConfig.Tracer = beforeQuery(func(sql string) {
			if strings.HasPrefix(sql, "NOTIFY") && notifies.Add(1) == 2 {
				defer listened.Done()
				busy, _ = pooled.Begin(t.Context())
			}
		})
	})
	a := newApp(t, pgtest.PoolAt(t, direct), wakeUps(t, wakeUpPool), pgoutbox.WithHealthThreshold(1))
	orders := a.subscribe("orders", fastPolling)
	listened.Wait()
	const listening = "SELECT EXISTS (SELECT pg_listening_channels())"
	var listens bool
	must(t, busy.QueryRow(t.Context(), listening).Scan(&listens))
	if !listens {
		t.Fatal("the test did not get the listener's backend")
	}
	a.add("orders", text("polled"))
	orders.await("polled")
	pgtest.Eventually(t, "the listener to give up for now", func() bool { return a.Health().Listener != nil })
	// PgBouncer lends the backend that came back last, so the next probe gets another.
	for _, tx := range append([]pgx.Tx{busy}, backendsBehind(t, pooled, 2)...) {
		must(t, tx.Rollback(t.Context()))
	}

	// Its next probe comes only after it has cleared up.
	pgtest.Eventually(t, "the next probe", func() bool { return notifies.Load() == 4 })
	pgtest.Eventually(t, "every LISTEN to be gone", func() (clean bool) {
		clean = true
		for _, tx := range backendsBehind(t, pooled, 6) {
			must(t, tx.QueryRow(t.Context(), listening).Scan(&listens))
			clean = clean && !listens
			defer tx.Rollback(t.Context())
		}
		return clean
	})
}

// Another client's LISTEN can stay on a backend. Whoever borrows that next gets its notifications.
func TestListenerIsNotFooledByAnothersNotification(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	wakeUpPool := pgtest.PoolAt(t, pgtest.PgBouncer(t, direct), execMode, func(c *pgxpool.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "LISTEN other; NOTIFY other")
			return err
		}
	})
	a := newApp(t, pgtest.PoolAt(t, direct), wakeUps(t, wakeUpPool), pgoutbox.WithHealthThreshold(1))
	a.subscribe("orders", fastPolling)
	pgtest.Eventually(t, "health to report that wake-ups do not arrive", func() bool { return a.Health().Listener != nil })
}

// beforeQuery is a tracer that sees each statement before it is sent.
type beforeQuery func(sql string)

func (see beforeQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	see(query.SQL)
	return ctx
}

func (beforeQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func execMode(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec }

func TestWakeUpsThroughPgBouncerInSessionMode(t *testing.T) {
	t.Parallel()
	pool := pgtest.PoolAt(t, pgtest.PgBouncerIn(t, "session", pgtest.Database(t)))
	a := newApp(t, pool, wakeUps(t, pool))
	orders := a.subscribe("orders", noPolling)
	for _, payload := range []string{"first", "second"} {
		a.add("orders", text(payload))
		orders.await(payload)
	}
	must(t, a.Health().Listener)
}

func TestWakeUpsOnADirectPoolBesidePgBouncer(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	pooled := pgtest.PoolAt(t, pgtest.PgBouncer(t, direct), execMode)
	a := newApp(t, pooled, wakeUps(t, pgtest.PoolAt(t, direct)))
	orders := a.subscribe("orders", noPolling)
	for _, payload := range []string{"first", "second", "third"} {
		a.add("orders", text(payload))
		orders.await(payload)
	}
	must(t, a.Health().Err())
}
