package relay

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestBudgetGrowsAndShrinksAPool(t *testing.T) {
	b := newBudget()
	pool := pgtest.Pool(t, b.govern)
	// wantRoom borrows n connections, and fails if the pool would lend another.
	wantRoom := func(n int) {
		t.Helper()
		for range n {
			conn, err := pool.Acquire(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Release()
		}
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := pool.Ping(brief); !errors.Is(err, context.DeadlineExceeded) || int(pool.Stat().AcquiredConns()) != n {
			t.Fatalf("with %d borrowed, one more gave %v", n, err)
		}
	}
	wantRoom(spareConnections)
	b.grow(2)
	wantRoom(spareConnections + 2)
	b.shrink(t.Context(), 2, pool)
	pgtest.Eventually(t, "the extra connections to close", func() bool { return pool.Stat().TotalConns() <= spareConnections })
	wantRoom(spareConnections)
}

func TestFailedConnectionGivesItsPlaceBack(t *testing.T) {
	cfg, err := pgxpool.ParseConfig(pgtest.URL(t) + "&dbname=absent")
	if err != nil {
		t.Fatal(err)
	}
	b := newBudget()
	b.govern(cfg)
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	if err := pool.Ping(t.Context()); err == nil || !b.free.TryAcquire(spareConnections) {
		t.Errorf("after the error %v, some of the budget is gone", err)
	}
}

func TestLoginsThatBorrowersHaveGivenUpOnStillCount(t *testing.T) {
	b, mayLogIn := newBudget(), make(chan struct{})
	cfg, err := pgxpool.ParseConfig(pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	b.govern(cfg)
	cfg.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { <-mayLogIn; return nil }
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	for range 3 * spareConnections {
		brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		_ = pool.Ping(brief)
		cancel()
	}
	if n := pool.Stat().TotalConns(); n > spareConnections {
		t.Errorf("%d logins are under way", n)
	}
	close(mayLogIn)
	pgtest.Eventually(t, "the whole budget to be free again", func() bool { return b.free.TryAcquire(spareConnections) })
}
