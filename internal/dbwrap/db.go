package dbwrap

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// The SQLSTATEs that the library acts on.
const (
	FeatureNotSupported   = "0A000"
	ReadOnly              = "25006"
	InFailedTransaction   = "25P02"
	InsufficientPrivilege = "42501"
	LockNotAvailable      = "55P03"
	QueryCanceled         = "57014"
	TakenOver             = "OB001" // our own: raised by the SQL function check_token
)

// Code returns the SQLSTATE in err, or "".
func Code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// DB is an outbox's schema, reached through a pool. Each of its queries takes a
// connection for a transaction of its own: see [Schema.Isolated].
type DB struct {
	*dbsqlc.Queries
	Schema    *Schema
	Pool      *pgxpool.Pool
	lastReset atomic.Int64 // when Notice last reset the pool, in Unix nanoseconds
}

// New returns the schema on the pool.
func New(pool *pgxpool.Pool, schema *Schema) *DB {
	db := &DB{Schema: schema, Pool: pool}
	db.Queries = schema.Isolated(db.Lend)
	return db
}

// Lend takes a connection from the pool. It is a [Lender].
func (db *DB) Lend(ctx context.Context) (*pgx.Conn, func(error), error) {
	conn, err := db.Pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	return conn.Conn(), func(err error) {
		db.Notice(err)
		conn.Release()
	}, nil
}

// Notice looks at the error of a statement that ran on the pool. After a
// failover the pool's connections may lead to a server that has become a standby,
// and as they still work, the pool would keep them. So if err is a standby's,
// Notice discards them all, once a second at most. A standby refuses a write as
// read-only, and a read of an unlogged table as an unsupported feature.
func (db *DB) Notice(err error) {
	if code := Code(err); code != ReadOnly && code != FeatureNotSupported {
		return
	}
	now, last := time.Now().UnixNano(), db.lastReset.Load()
	if time.Duration(now-last).Abs() > time.Second && db.lastReset.CompareAndSwap(last, now) {
		db.Pool.Reset()
	}
}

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
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, err
	}
	if config.AfterConnect != nil {
		if err := config.AfterConnect(ctx, conn); err != nil {
			Disconnect(conn)
			return nil, err
		}
	}
	return conn, nil
}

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

// Rollback ends the connection's transaction, if one is open. If it cannot, it
// closes the connection, which has the same effect.
func Rollback(ctx context.Context, conn *pgx.Conn) {
	if conn.IsClosed() || conn.PgConn().TxStatus() == 'I' {
		return
	}
	ctx, cancel := Uninterrupted(ctx, 5*time.Second)
	defer cancel()
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		_ = conn.Close(ctx)
	}
}
