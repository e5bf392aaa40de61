package environment

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// skewedDatabase returns a pool on a database whose clock is ahead of ours by
// skew. A Go program's clock cannot be faked, so this moves the other one, by
// shadowing PostgreSQL's clock functions on the search path.
func skewedDatabase(t *testing.T, skew time.Duration) *pgxpool.Pool {
	databaseURL := pgtest.Database(t)
	admin := pgtest.PoolAt(t, databaseURL)
	for name, volatility := range map[string]string{
		"now": "STABLE", "transaction_timestamp": "STABLE", "statement_timestamp": "STABLE", "clock_timestamp": "VOLATILE",
	} {
		execute(t, admin, fmt.Sprintf(`CREATE FUNCTION public.%s() RETURNS timestamptz LANGUAGE sql %s
			RETURN pg_catalog.%[1]s() + interval '%[3]f seconds'`, name, volatility, skew.Seconds()))
	}
	alterDatabase(t, admin, "SET search_path = public, pg_catalog")
	return pgtest.PoolAt(t, databaseURL)
}

func TestOnlyTheDatabasesClockCounts(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			pool := skewedDatabase(t, skew)
			// Each long wait is shorter than the skew, so our clock would end it at once.
			const long = 5 * time.Minute
			opts := tourOptions(
				pgoutbox.WithLeaseDuration(long), pgoutbox.WithTopicExpiration("fresh", long), pgoutbox.WithDedupWindow(long),
				pgoutbox.WithTopicRetry("timed", pgoutbox.RetryPolicy{BaseDelay: long, MaxDelay: long}))
			a, rival := newApp(t, pool, opts...), newApp(t, pool, opts...)

			now := query[time.Time](t, pool, "SELECT now()")
			a.add("fresh", text("kept"))
			a.add("timed", text("retry"), text("plain"),
				pgoutbox.MessageOpts{Payload: []byte("far delay"), Delay: long},
				pgoutbox.MessageOpts{Payload: []byte("far date"), DeliverAt: now.Add(long)},
				pgoutbox.MessageOpts{Payload: []byte("near date"), DeliverAt: now.Add(time.Second)})
			timed := a.subscribe("timed", fastPolling)

			must(t, a.AcquireTopic(t.Context(), "held"))
			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := rival.AcquireTopic(brief, "held"); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("acquiring a held topic: got %v, want a timeout", err)
			}

			// The tour waits for a short delay, retry and expiry, so none of them is late.
			tour(t, a, a, rival)
			timed.await("near date")
			timed.await("plain")
			if got := timed.received(); len(got) != 2 {
				t.Errorf("delivered %q, want only plain and near date", got)
			}
			fresh, err := a.Peek(t.Context(), pgoutbox.PeekFilter{Topic: "fresh"})
			must(t, err)
			if len(fresh) != 1 {
				t.Fatal("a message expired early")
			}
			if off := fresh[0].InsertedAt.Time.Sub(now).Abs(); off > long {
				t.Errorf("a message is stamped %v away from the database's clock", off)
			}
		})
	}
}
