package relay

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
)

const (
	// spareConnections are for maintenance, wake-ups and the dashboard.
	spareConnections = 3
	// unlimited is more connections than any routes can ask for.
	unlimited = 1 << 30
)

// budget limits a pool to a connection for each flush that its routes may run, and a few spare.
//
// A reload can add routes, but pgx fixes a pool's size for good. If the new routes had to share
// the old ones' connections, a slow destination could hold up all the others. So the pool is given
// no limit of its own, and the budget has borrowers wait, through the pool's tracing hooks.
type budget struct {
	// free has all its weight taken at first, and what is not in the budget stays taken.
	free *semaphore.Weighted
}

func newBudget() *budget {
	b := &budget{semaphore.NewWeighted(unlimited)}
	b.free.TryAcquire(unlimited - spareConnections)
	return b
}

// govern puts a pool under the budget, unless its URL sets a size.
func (b *budget) govern(cfg *pgxpool.Config) {
	if !strings.Contains(cfg.ConnString(), "pool_max_conns") {
		cfg.MaxConns, cfg.ConnConfig.Tracer = unlimited, b
	}
}

// grow adds n connections until shrink is called. That waits until n are free, or ctx ends.
func (b *budget) grow(n int) (shrink func(ctx context.Context)) {
	b.free.Release(int64(n))
	return func(ctx context.Context) { _ = b.free.Acquire(ctx, int64(n)) }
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
func (b *budget) TraceAcquireEnd(ctx context.Context, _ *pgxpool.Pool, data pgxpool.TraceAcquireEndData) {
	if data.Err != nil && ctx.Value(counted{}) != nil {
		b.free.Release(1)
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
