package session

import (
	"context"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// Tag is the key of an advisory lock that all of a session's claims share. Nobody
// waits for it. It shows in pg_locks which connections to end when the session has
// lapsed. It is negative, and every other key of the library's is positive.
func Tag(id int64) int64 { return -id }

// Reaper clears up after the clients that have died or frozen. Any client may.
type Reaper struct {
	DB  *dbwrap.DB
	Log zerolog.Logger
	// Announce wakes a topic's subscriptions.
	Announce func(ctx context.Context, topic string)
}

// Reap frees the batches and the detached calls of such clients, and removes up to
// most of their sessions. It returns how many. With none it is one cheap read.
func (r Reaper) Reap(ctx context.Context, most int32) (reaped int64, err error) {
	found, err := r.DB.FindAbandoned(ctx)
	if err != nil {
		return 0, err
	}
	// A frozen process keeps its connections. The server ends a transaction that is
	// idle for too long, but not one that is blocked in sending its batch.
	if tags := found.Lapsed; len(tags) > 0 {
		for i, id := range tags {
			tags[i] = Tag(id)
		}
		err := r.DB.EndTaggedBackends(ctx, tags)
		if dbwrap.Code(err) == dbwrap.InsufficientPrivilege {
			r.Log.Warn().Err(err).Msg("pgoutbox: cannot end a lapsed client's flushes")
		} else if err != nil {
			return 0, fmt.Errorf("end a lapsed client's flushes: %w", err)
		}
	}
	if found.Sessions {
		if reaped, err = r.DB.ReapSessions(ctx, most); err != nil {
			return 0, err
		}
	}
	if !found.Calls {
		return reaped, nil
	}
	topics, err := r.DB.FreeCalls(ctx, 3*closeWatch, most)
	for _, topic := range topics {
		r.Announce(ctx, topic)
	}
	if err != nil {
		return reaped, err
	}
	return reaped, r.DB.DropOverdueCalls(ctx, most)
}
