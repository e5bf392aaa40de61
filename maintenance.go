package pgoutbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// pageSize is how many rows one statement of maintenance, or of an operator's action, touches.
	pageSize = 1000
	// pagesPerPass keeps one backlog from holding up the rest of maintenance.
	pagesPerPass = 100
	pageLimit    = time.Minute
	shortestNap  = 100 * time.Millisecond
)

// keepMaintaining is the client's one maintenance loop. It sleeps until the
// next thing is due. A client that does no maintenance only waits for its schema.
func (c *Client) keepMaintaining(ctx context.Context) {
	var sweepAt time.Time
	for ctx.Err() == nil && (c.maintains || !c.setup.done.Load()) {
		started := time.Now()
		nap, err := c.maintain(ctx, &sweepAt)
		if ctx.Err() != nil {
			return
		}
		if failures := c.maintenanceHealth.Record(err); failures > 0 {
			c.log.Warn().Err(err).Msg("pgoutbox: maintenance failed")
			if nap = backoff.Standard(failures); errors.Is(err, errNotMigrated) {
				nap = min(nap, time.Second)
			}
		} else if nap > 0 { // Short ttls must not keep the database busy.
			nap = max(nap, shortestNap, 2*time.Since(started))
		}
		select {
		case <-time.After(min(nap, c.maintenanceInterval)):
		case <-c.maintenanceNudge:
		case <-ctx.Done():
		}
	}
}

// maintain makes one pass, and returns how long until the next is needed: 0 if work is left.
func (c *Client) maintain(ctx context.Context, sweepAt *time.Time) (time.Duration, error) {
	if err := c.ready(ctx); err != nil || !c.maintains {
		return 0, err
	}
	var sweepErr error
	if started := time.Now(); !started.Before(*sweepAt) {
		var next time.Duration
		next, sweepErr = c.sweep(ctx)
		*sweepAt = started.Add(next)
	}
	nap, err := c.expire(ctx)
	return min(nap, max(time.Until(*sweepAt), 0)), errors.Join(sweepErr, err)
}

// sweep removes what has outlived its retention. Every client does so; they skip each other's rows.
func (c *Client) sweep(ctx context.Context) (next time.Duration, err error) {
	limited, cancel := context.WithTimeout(ctx, pageLimit)
	shortest, err := c.db.Retentions(limited)
	cancel()
	if err != nil {
		return 0, fmt.Errorf("read retentions: %w", err)
	}
	next = min(c.maintenanceInterval, max(shortest/2, shortestNap))

	for what, remove := range map[string]func(context.Context, int32) (int64, error){
		"ended sessions": c.db.ReapSessions, "dead letters": c.db.SweepDead, "archived messages": c.db.SweepArchive,
		"dedup keys": c.db.SweepDedup, "inbox entries": c.db.SweepInbox, "probation markers": c.db.SweepSuspects,
	} {
		var total int64
		more, pageErr := inPages(ctx, func(ctx context.Context, size int32) (bool, error) {
			n, err := remove(ctx, size)
			total += n
			return n == int64(size), err
		})
		if total > 0 {
			c.log.Info().Int64("count", total).Msg("pgoutbox: removed " + what)
		}
		if pageErr != nil {
			err = errors.Join(err, fmt.Errorf("remove %s: %w", what, pageErr))
		}
		if more || pageErr != nil {
			next = 0
		}
	}
	return next, err
}

// inPages calls page until it has no more, or the pass has had its share. Pages
// shrink to fit the database's statement_timeout.
func inPages(ctx context.Context, page func(ctx context.Context, size int32) (more bool, err error)) (more bool, err error) {
	size := int32(pageSize)
	for range pagesPerPass {
		limited, cancel := context.WithTimeout(ctx, pageLimit)
		more, err = page(limited, size)
		cancel()
		if dbwrap.Code(err) == dbwrap.QueryCanceled && size > 1 && ctx.Err() == nil {
			size /= 2
		} else if err != nil || !more {
			return false, err
		}
	}
	return true, nil
}
