package relay

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
)

const (
	// spareConnections are for maintenance, wake-ups and the dashboard.
	spareConnections = 3
	// unlimited is more connections than any routes can ask for.
	unlimited = 1 << 30
	// loginCheck is how often to look whether a login has ended, of which the pool does not tell.
	loginCheck = 10 * time.Millisecond
)

// budget limits a pool to a connection for each flush that its routes may run, and a few spare.
//
// A reload can add routes, but pgx fixes a pool's size for good. If the new routes had to share
// the old ones' connections, a slow destination could hold up all the others. So the pool is given
// no limit of its own, and the budget has borrowers wait, through the pool's tracing hooks.
type budget struct {
	// free has all its weight taken at first, and what is not in the budget stays taken.
	free *semaphore.Weighted
	size atomic.Int64
}

func newBudget() *budget {
	b := &budget{free: semaphore.NewWeighted(unlimited)}
	b.free.TryAcquire(unlimited)
	b.grow(spareConnections)
	return b
}

// govern puts a pool under the budget, unless its URL sets a size.
func (b *budget) govern(cfg *pgxpool.Config) {
	if !strings.Contains(cfg.ConnString(), "pool_max_conns") {
		cfg.MaxConns, cfg.ConnConfig.Tracer = unlimited, b
	}
}

func (b *budget) grow(n int) {
	b.size.Add(int64(n))
	b.free.Release(int64(n))
}

// shrink undoes grow, unless ctx ends first.
func (b *budget) shrink(ctx context.Context, n int, pool *pgxpool.Pool) {
	for range n { // One at a time, or borrowers would wait until all n were free at once.
		if b.free.Acquire(ctx, 1) != nil {
			return
		}
		b.size.Add(-1)
	}
	if stat := pool.Stat(); stat.MaxConns() == unlimited && int64(stat.TotalConns()) > b.size.Load() {
		pool.Reset() // It closes the idle connections now, and the others as they come back.
	}
}

// counted marks the context of a borrower that has taken from the budget.
type counted struct{}

// TraceAcquireStart implements [pgxpool.AcquireTracer].
func (b *budget) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	if b.free.Acquire(ctx, 1) != nil {
		return ctx // It has ended, so the pool will refuse too.
	}
	return context.WithValue(ctx, counted{}, true)
}

// TraceAcquireEnd implements [pgxpool.AcquireTracer].
func (b *budget) TraceAcquireEnd(ctx context.Context, pool *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	switch {
	case data.Err == nil || ctx.Value(counted{}) == nil:
	case ctx.Err() == nil:
		b.free.Release(1)
	default:
		// The borrower has given up, but the pool goes on with the login that it began. That must
		// stay counted, or impatient probes of a slow server would open connections without end.
		go func() {
			for pool.Stat().ConstructingConns() > 0 {
				time.Sleep(loginCheck)
			}
			b.free.Release(1)
		}()
	}
}

// TraceRelease implements [pgxpool.ReleaseTracer].
func (b *budget) TraceRelease(*pgxpool.Pool, pgxpool.TraceReleaseData) { b.free.Release(1) }

// TraceQueryStart does nothing. The pool looks for its hooks on a [pgx.QueryTracer].
func (*budget) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

// TraceQueryEnd does nothing.
func (*budget) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
