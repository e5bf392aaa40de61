package environment

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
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

func TestWakeUpsOnADirectPoolBesidePgBouncer(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	pooled := pgtest.PoolAt(t, pgtest.PgBouncer(t, direct), func(c *pgxpool.Config) {
		c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	})
	a := newApp(t, pooled, wakeUps(t, pgtest.PoolAt(t, direct)))
	orders := a.subscribe("orders", noPolling)
	for _, payload := range []string{"first", "second", "third"} {
		a.add("orders", text(payload))
		orders.await(payload)
	}
	must(t, a.Health().Err())
}
