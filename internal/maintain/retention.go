package maintain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// sweep removes one kind of row that has outlived its use.
type sweep struct {
	// what names the rows, in the log and in errors.
	what string
	// remove deletes about size of them at most, and says how many.
	remove func(ctx context.Context, size int32) (int64, error)
}

// sweeps are run by every client that does maintenance. They skip each other's rows.
func (m *Maintainer) sweeps() []sweep {
	return []sweep{
		{"ended sessions", m.Reaper.Reap},
		{"dead letters", m.DB.SweepDead},
		{"archived messages", m.DB.SweepArchive},
		{"dedup keys", m.DB.SweepDedup},
		{"inbox entries", m.DB.SweepInbox},
		{"probation suspects", m.DB.SweepSuspects},
		{"old counts of crashes", m.DB.SweepCrashCounts},
		{"troubles that are over", m.DB.SweepTroubles},
		{"old departures of consumers", m.DB.SweepDepartures},
		{"replace keys whose message has gone", m.sweepReplaceKeys},
	}
}

// sweepAll runs every sweep, even after one has failed. It returns how long
// until they are next needed: half the shortest retention, or 0 if work is left.
func (m *Maintainer) sweepAll(ctx context.Context) (next time.Duration, err error) {
	limited, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	shortest, err := m.DB.ShortestRetention(limited)
	if errors.Is(err, pgx.ErrNoRows) {
		m.Log.Warn().Msg("pgoutbox: the outbox's tables were emptied; restoring their settings")
		return 0, m.Setup.Repeat(limited)
	}
	if err != nil {
		return 0, fmt.Errorf("read retentions: %w", err)
	}
	next = min(m.Interval, max(shortest/2, shortestSleep))

	for _, s := range m.sweeps() {
		var total int64
		more, sweepErr := inPages(ctx, func(ctx context.Context, size int32) (bool, error) {
			n, err := s.remove(ctx, size)
			total += n
			return n >= int64(size), err
		})
		if total > 0 {
			m.Log.Info().Int64("count", total).Msg("pgoutbox: removed " + s.what)
		}
		if sweepErr != nil {
			err = errors.Join(err, fmt.Errorf("remove %s: %w", s.what, sweepErr))
		}
		if more || sweepErr != nil {
			next = 0
		}
	}
	return next, err
}
