package scenario

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// stir keeps shuffling a pool's idle connections, until stop is called.
//
// A pool hands out the connection that was used last. So at a low rate a warm-up would reach only a
// few, and the rest would prepare their statements while being timed, whenever a burst brought one
// to the top. A service that has been running for a while has that behind it.
func stir(ctx context.Context, pool *pgxpool.Pool) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			idle := pool.AcquireAllIdle(ctx)
			for _, i := range rand.Perm(len(idle)) {
				idle[i].Release()
			}
			select {
			case <-time.After(5 * time.Millisecond):
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}
