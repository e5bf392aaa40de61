package claim

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// countLasts is how long a count of workers is used again. It only sets the size of a
// claim's share, so a stale one costs a newcomer a moment's wait.
const countLasts = 50 * time.Millisecond

// workerCount is how many workers, in all clients, shared a topic's slots at some time.
type workerCount struct {
	workers int
	at      time.Time
}

// ownWorkers returns how many claims of the topic this client makes at once. The
// answer does not change during a claim.
func (c *Claim) ownWorkers() int {
	if c.own == 0 {
		c.own = max(c.req.Workers, c.topic.OpenClaims(), 1)
	}
	return c.own
}

// countWorkers finds how many workers, in all clients, share the slots of the topic with
// this name. The other steps go in the same round trip.
func (c *Claim) countWorkers(ctx context.Context, name string, others ...dbwrap.Step) error {
	switch last := c.topic.workers.Load(); {
	case c.workers != 0 || c.Exclusive: // Only this client works on an exclusive topic.
	case last != nil && time.Since(last.at) < countLasts:
		c.workers = last.workers
	default:
		others = append(others, call(func(q *dbsqlc.Queries) error {
			n, err := q.CountWorkers(ctx, name)
			if c.workers = int(n); err == nil {
				c.topic.workers.Store(&workerCount{c.workers, time.Now()})
			}
			return err
		}))
	}
	var err error
	if len(others) > 0 {
		err = c.send(ctx, others...)
	}
	c.workers = max(c.workers, c.ownWorkers())
	return err
}
