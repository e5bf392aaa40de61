package dbwrap

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// The SQLSTATEs that the library acts on.
const (
	FeatureNotSupported   = "0A000"
	ReadOnly              = "25006"
	InFailedTransaction   = "25P02"
	unknownStatement      = "26000"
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
	Schema *Schema
	Pool   *pgxpool.Pool
	// Log gets the warning of a wrong encoding. It may be set before the first use.
	Log zerolog.Logger

	lastReset atomic.Int64 // when notice last reset the pool, in Unix nanoseconds
	// allUTF8 says that the database and its connections use UTF-8, so that any text can be stored.
	allUTF8   atomic.Bool
	firstConn sync.Once
}

// New returns the schema on the pool.
func New(pool *pgxpool.Pool, schema *Schema) *DB {
	db := &DB{Schema: schema, Pool: pool, Log: zerolog.Nop()}
	db.Queries = schema.Isolated(db.Lend)
	return db
}

// Lend takes a connection from the pool. It is a [Lender].
func (db *DB) Lend(ctx context.Context) (*pgx.Conn, func(error), error) {
	conn, err := db.Pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	db.learnEncodings(conn.Conn())
	return conn.Conn(), func(err error) {
		db.notice(err)
		conn.Release()
	}, nil
}

// notice looks at the error of a statement that ran on the pool. After a
// failover the pool's connections may lead to a server that has become a standby,
// and as they still work, the pool would keep them. So if err is a standby's,
// notice discards them all, once a second at most. A standby refuses a write as
// read-only, and a read of an unlogged table as an unsupported feature.
func (db *DB) notice(err error) {
	if code := Code(err); code != ReadOnly && code != FeatureNotSupported {
		return
	}
	now, last := time.Now().UnixNano(), db.lastReset.Load()
	if time.Duration(now-last).Abs() > time.Second && db.lastReset.CompareAndSwap(last, now) {
		db.Pool.Reset()
	}
}

// NoticeInTx is notice for the error of a statement in the user's transaction. That can
// be read-only by the user's own choice, or come from another pool. So it asks
// whether the connection is one of the pool's, and is read-only in itself.
func (db *DB) NoticeInTx(tx Tx, err error) {
	own, ok := tx.(pgx.Tx)
	if !ok || Code(err) != ReadOnly {
		return
	}
	conn := own.Conn()
	if conn != nil && conn.Config().ConnString() == db.Pool.Config().ConnConfig.ConnString() {
		db.NoticeOn(conn, err)
	}
}

// NoticeOn is [DB.NoticeInTx] for a transaction on a connection that is known to be the pool's.
func (db *DB) NoticeOn(conn *pgx.Conn, err error) {
	setting := conn.PgConn().ParameterStatus
	if Code(err) == ReadOnly && (setting("in_hot_standby") == "on" || setting("default_transaction_read_only") == "on") {
		db.notice(err)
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
