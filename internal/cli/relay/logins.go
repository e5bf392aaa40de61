package relay

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// logins gives each new connection to a database the user, password and certificates
// that its files hold at that moment. Connections that are open stay as they are.
type logins struct {
	log zerolog.Logger

	mu sync.Mutex
	// db is what the last reload said, and good the last reading of its files that could be used.
	db, good config.Database
	trouble  repeats
}

// replace takes the database from a reloaded config.
func (l *logins) replace(db config.Database) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.db, l.good = db, db
}

var errOtherServer = errors.New("they name another server or database, which takes a reload")

// reread returns the database with its files read again or, failing that, as it last was.
func (l *logins) reread() config.Database {
	l.mu.Lock()
	defer l.mu.Unlock()
	fresh, err := l.db.Reread()
	if err == nil && (!sameServer(fresh.Pool, l.db.Pool) || !sameServer(fresh.WakeUps.Pool, l.db.WakeUps.Pool)) {
		err = errOtherServer // The client remembers what it has seen of this one.
	}
	if err == nil {
		l.good = fresh
	}
	if l.trouble.isNew(err) {
		l.log.Warn().Err(err).Msg("cannot use the database's secret files as they are now; keeping what they held before")
	}
	return l.good
}

// sameServer takes nil for either.
func sameServer(a, b *pgxpool.Config) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.ConnConfig.Host == b.ConnConfig.Host && a.ConnConfig.Port == b.ConnConfig.Port && a.ConnConfig.Database == b.ConnConfig.Database
}

// poolConfig returns the settings of one of the database's URLs, which pick chooses.
func (l *logins) poolConfig(pick func(config.Database) *pgxpool.Config) *pgxpool.Config {
	cfg := pick(l.reread()).Copy()
	ofURL := cfg.BeforeConnect // It may shuffle the hosts.
	cfg.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) error {
		now := pick(l.reread()).ConnConfig.Copy()
		conn.User, conn.Password, conn.TLSConfig, conn.Fallbacks = now.User, now.Password, now.TLSConfig, now.Fallbacks
		if ofURL != nil {
			return ofURL(ctx, conn)
		}
		return nil
	}
	return cfg
}
