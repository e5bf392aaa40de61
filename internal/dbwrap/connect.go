package dbwrap

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Connect opens a connection with the pool's settings and hooks, but outside the
// pool. It is for work that must go on while the pool is full, such as a heartbeat.
func Connect(ctx context.Context, pool *pgxpool.Pool, tune ...func(*pgx.ConnConfig)) (*pgx.Conn, error) {
	config := pool.Config()
	if config.BeforeConnect != nil {
		if err := config.BeforeConnect(ctx, config.ConnConfig); err != nil {
			return nil, err
		}
	}
	for _, apply := range tune {
		apply(config.ConnConfig)
	}
	config.ConnConfig.DialFunc = withDeadlines(config.ConnConfig.DialFunc)
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, err
	}
	if config.AfterConnect != nil {
		err = config.AfterConnect(ctx, conn)
	}
	if err == nil {
		err = conn.PgConn().Exec(ctx, fmt.Sprintf(mayIdle, conn.PgConn().PID())).Close()
	}
	if err != nil {
		Disconnect(conn)
		return nil, err
	}
	return conn, nil
}

// mayIdle lets a connection sit idle, which is what it does between heartbeats or wake-ups.
// Behind a pooler the client is told a pid that is not the backend's. There the setting
// is left alone, since it would stay with a backend that others use.
const mayIdle = "SELECT set_config('idle_session_timeout', '0', false) WHERE pg_backend_pid() = %d"

// Disconnect closes a connection from Connect, and waits a second at most for
// pgx to finish with it, so that no goroutine outlives a closed client.
func Disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever it returns.
	select {
	case <-conn.PgConn().CleanupDone():
	case <-ctx.Done():
		_ = conn.PgConn().Conn().Close()
	}
}
