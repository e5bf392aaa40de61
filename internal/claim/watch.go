package claim

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// Watch looks after the claim's connection during one flush. If the connection ends, the
// batch is free for others to deliver, so it calls lost at once. The claim must not be used
// until stop has returned, which it does with the reason for such an end.
//
// The pings that keep a proxy from closing the connection also restart the server's idle
// limit, which is there to end a flush that never returns. So each ping lowers that limit
// to what is left of it.
func (c *Claim) Watch(ctx context.Context, lost func()) (stop func() error) {
	idleUntil := time.Now().Add(c.req.IdleLimit)
	return dbwrap.Watch(c.conn, lost, func() error {
		left := time.Until(idleUntil)
		if left < dbwrap.PingEvery {
			return nil
		}
		c.idleLimitCut = true
		return c.setIdleLimit(ctx, left)
	})
}

// KeepAlive is called before each flush of the batch. The server ends a
// transaction that has been idle for the length of one flush, so after an earlier
// flush it starts that time afresh.
func (c *Claim) KeepAlive(ctx context.Context) error {
	if !c.idleLimitCut && time.Since(c.lastUsed) < time.Second {
		return nil
	}
	c.idleLimitCut = false
	return c.setIdleLimit(ctx, c.req.IdleLimit)
}

func (c *Claim) setIdleLimit(ctx context.Context, limit time.Duration) error {
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	return c.send(ctx, call(func(q *dbsqlc.Queries) error { return q.SetLocal(ctx, dbwrap.FlushSettings(limit, c.req.AsyncCommit)) }))
}
