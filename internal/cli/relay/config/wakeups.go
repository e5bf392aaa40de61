package config

import (
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
)

// WakeUps says how the relay hears of a database's new messages. With the zero
// value it listens through the database's own URL.
type WakeUps struct {
	// Off leaves the relay to poll.
	Off bool
	// Pool, if not nil, is another way to the same database, around a pooler that would swallow the wake-ups.
	Pool *pgxpool.Config
}

func parseWakeUps(text string) (WakeUps, error) {
	if on, err := parseBool(text); err == nil {
		return WakeUps{Off: !on}, nil
	}
	pool, err := dburl.Parse(text)
	if err != nil {
		return WakeUps{}, fmt.Errorf("want on, off or a database URL: %w", err)
	}
	return WakeUps{Pool: pool}, nil
}

// readWakeUpsFlag sets the wake-ups of each database that will not set its own.
func (l *loader) readWakeUpsFlag() {
	if l.src.WakeUps == "" {
		return
	}
	var err error
	if l.wakeUps, err = parseWakeUps(l.src.WakeUps); err != nil {
		l.fail("--wake-ups", err)
	}
}
