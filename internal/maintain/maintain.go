// Package maintain removes what has grown too old. Each client runs one loop
// for it, which sleeps until the next thing is due.
//
//   - expiry.go removes pending messages that have outlived their topic's ttl.
//   - retention.go sweeps the other tables: dead letters, the archive, dedup
//     keys and so on. A new table with a retention period needs a line in its
//     list of sweeps, and a query in sqlc/queries/maintenance.sql. The query
//     ShortestRetention there must learn of it too, as it sets how often sweeps run.
//
// # Invariants
//
//   - Nothing is removed early: each statement goes by the database's clock, and
//     reads the saved ttl or retention afresh.
//   - Every expired message is counted, in the statement that removes it.
//   - Any number of clients may do the same work at once. It is shared out only
//     to save effort.
//
// # Lock order
//
// Each statement is a short transaction on one page of rows, and skips those that
// are locked, so it never waits for a flush. It locks messages, then holds, and
// last the topic's row, as a claim does. The package has no locks in Go.
package maintain

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

// shortestSleep keeps a very short ttl from keeping the database busy.
const shortestSleep = 100 * time.Millisecond

// Observer is the part of the user's observer that sees expiry.
type Observer interface {
	Expired(ctx context.Context, topic string, count int)
	Dead(ctx context.Context, topic string, count int)
}

// Config is what a [Maintainer] uses.
type Config struct {
	DB       *dbwrap.DB
	Census   *census.Census
	Setup    *schema.Setup
	Session  *session.Session
	Reaper   session.Reaper
	Observer Observer
	Log      zerolog.Logger
	// Announce wakes a topic's subscriptions.
	Announce func(ctx context.Context, topic string)

	// Enabled is false for a client that leaves maintenance to others.
	Enabled bool
	// Interval is the longest sleep between two rounds.
	Interval time.Duration
	// DefaultTTL is for topics that have no ttl of their own. With 0 they have none.
	DefaultTTL time.Duration
}

// Maintainer is one client's maintenance loop.
type Maintainer struct {
	Config
	// Health counts failed rounds.
	Health health.Streak

	nudge nudge.Nudge
	// sweepAt is when retention is next due. Only the loop uses it.
	sweepAt time.Time
	// keysBlock is where the next sweep of replace keys starts, or 0 before the first. Only the loop uses it.
	keysBlock int64
}

// New returns a maintainer that does nothing until it is run.
func New(config Config) *Maintainer { return &Maintainer{Config: config, nudge: nudge.New()} }

// Nudge starts a round now. It is for after a ttl has been changed.
func (m *Maintainer) Nudge() { m.nudge.Send() }

// Run makes rounds until ctx ends. It also finishes the setup of a client that
// was made before its tables existed. If maintenance is not enabled, it returns
// once that is done.
func (m *Maintainer) Run(ctx context.Context) {
	for ctx.Err() == nil && (m.Enabled || !m.Setup.Done()) {
		started := time.Now()
		sleep, err := m.round(ctx)
		if ctx.Err() != nil {
			return
		}
		if failures := m.Health.Record(err); failures > 0 {
			m.Log.Warn().Err(err).Msg("pgoutbox: maintenance failed")
			if sleep = backoff.Standard(failures); errors.Is(err, schema.ErrNotMigrated) {
				sleep = min(sleep, time.Second)
			}
		} else if sleep > 0 { // With no backlog, rest at least twice as long as the round took.
			sleep = max(sleep, shortestSleep, 2*time.Since(started))
		}
		select {
		case <-time.After(min(sleep, m.Interval)):
		case <-m.nudge:
		case <-ctx.Done():
		}
	}
}

// round does what is due, and returns how long until the next is needed: 0 if work is left.
func (m *Maintainer) round(ctx context.Context) (next time.Duration, err error) {
	if err := m.Setup.Ensure(ctx); err != nil || !m.Enabled {
		return 0, err
	}
	var sweepErr error
	if started := time.Now(); !started.Before(m.sweepAt) {
		next, sweepErr = m.sweepAll(ctx)
		m.sweepAt = started.Add(next)
	}
	next, err = m.expire(ctx)
	return min(next, max(time.Until(m.sweepAt), 0)), errors.Join(sweepErr, err)
}
