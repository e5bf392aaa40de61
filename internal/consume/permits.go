package consume

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// A pass holds a connection while its flusher runs, and the flusher may use the
// same pool. If passes held every connection, they would all wait for one for
// ever. So a pass needs a permit, and a pool has one permit fewer than connections.
//
// Several clients can share a pool, so the permits belong to the process.
var permits = struct {
	sync.Mutex
	byPool map[*pgxpool.Pool]*poolPermits
}{byPool: map[*pgxpool.Pool]*poolPermits{}}

type poolPermits struct {
	taken chan struct{}
	// users counts the passes that have a permit or wait for one. At 0 the entry
	// is removed, so that a closed pool can be collected.
	users int
}

// takePermit waits for one of the pool's permits, until ctx or closing ends.
func takePermit(ctx context.Context, pool *pgxpool.Pool, closing context.Context) (release func(), err error) {
	permits.Lock()
	p := permits.byPool[pool]
	if p == nil {
		p = &poolPermits{taken: make(chan struct{}, max(pool.Stat().MaxConns()-1, 1))}
		permits.byPool[pool] = p
	}
	p.users++
	permits.Unlock()

	leave := func() {
		permits.Lock()
		defer permits.Unlock()
		if p.users--; p.users == 0 {
			delete(permits.byPool, pool)
		}
	}
	select {
	case p.taken <- struct{}{}:
		return func() { <-p.taken; leave() }, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-closing.Done():
		err = errs.ErrClosed
	}
	leave()
	return nil, err
}
