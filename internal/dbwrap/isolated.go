package dbwrap

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// Lender lends a connection. The borrower calls giveBack once, with the last
// error that it met, so that the lender can tell if the connection is still good.
type Lender func(ctx context.Context) (conn *pgx.Conn, giveBack func(error), err error)

// Isolated returns the queries, each run in a READ COMMITTED transaction of its own, with
// the library's settings. BEGIN, the statement and COMMIT are sent together, so a client
// that freezes cannot leave the transaction open with its locks.
func (s *Schema) Isolated(lend Lender) *dbsqlc.Queries {
	return s.On(isolated{schema: s, lend: lend, settings: isolatedSettings, send: sendAsConfigured})
}

// Impatient is Isolated for a connection that must not be held up, or closed. Its statements
// wait lockWait for a lock, and then fail with [LockNotAvailable]. The end of a context
// would stop the wait too, but pgx closes the connection for that. So the caller's context
// bounds only the wait for the connection. From then on the statement has until limit.
func (s *Schema) Impatient(lend Lender, lockWait, limit time.Duration) *dbsqlc.Queries {
	return s.On(isolated{schema: s, lend: lend, settings: impatientSettings(lockWait), send: sendUnprepared, limit: limit})
}

// Together is [Schema.Isolated] for several statements. They share one transaction and one
// round trip, and keep their plans.
func (db *DB) Together(ctx context.Context, steps ...Step) error {
	conn, giveBack, err := db.Lend(ctx)
	if err != nil {
		return err
	}
	settings := Step{Call: func(q *dbsqlc.Queries) error { return q.SetLocal(ctx, togetherSettings) }}
	err = db.Schema.Pipeline(ctx, conn, slices.Concat([]Step{{SQL: Begin}, settings}, steps, []Step{{SQL: "COMMIT"}})...)
	Rollback(ctx, conn)
	giveBack(err)
	return err
}

// isolated is a dbsqlc.DBTX that wraps each statement in a transaction.
type isolated struct {
	schema   *Schema
	lend     Lender
	settings string
	send     func(context.Context, *pgx.Conn, *pgx.Batch) (batchResults, error)
	limit    time.Duration // unless it is 0, replaces the caller's context once a connection is had
}

func (i isolated) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	conn, giveBack, err := i.lend(ctx)
	if err != nil {
		return nil, err
	}
	cancel := context.CancelFunc(func() {})
	if i.limit > 0 {
		ctx, cancel = Uninterrupted(ctx, i.limit)
	}
	end := func(err error) error {
		defer cancel()
		Rollback(ctx, conn)
		giveBack(err)
		return err
	}
	var results batchResults
	err = untilPrepared(ctx, conn, func() (err error) {
		results, err = i.start(ctx, conn, sql, args)
		return err
	})
	if err != nil {
		return nil, end(err)
	}

	finish := func(err error) error { return end(cmp.Or(err, results.Close())) }
	rows, err := results.Query()
	if err != nil {
		return nil, finish(err)
	}
	return &committingRows{Rows: rows, finish: finish}, nil
}

// start sends the statement in its transaction, and reads the results that come before its own.
func (i isolated) start(ctx context.Context, conn *pgx.Conn, sql string, args []any) (batchResults, error) {
	batch := &pgx.Batch{}
	batch.Queue(Begin)
	_ = i.schema.On(queuing{batch}).SetLocal(ctx, i.settings) // Its error only says that it is queued.
	batch.Queue(sql, args...)
	batch.Queue("COMMIT")
	results, err := i.send(ctx, conn, batch)
	if err != nil {
		return nil, err
	}
	for range 2 { // The results of Begin and SetLocal.
		rows, err := results.Query()
		if err == nil {
			rows.Close()
			err = rows.Err()
		}
		if err != nil {
			_ = results.Close() // The first error is the cause.
			return nil, err
		}
	}
	return results, nil
}

func (i isolated) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	rows, err := i.Query(ctx, sql, args...)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	rows.Close()
	return rows.CommandTag(), rows.Err()
}

func (i isolated) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, err := i.Query(ctx, sql, args...)
	if err != nil {
		return FailedRow{err}
	}
	return firstRow{rows}
}

// committingRows are the rows of an isolated statement. Closing them reads the
// result of the COMMIT, so a failed commit shows in Err.
type committingRows struct {
	pgx.Rows
	finish func(error) error
	err    error
}

func (r *committingRows) Next() bool {
	if r.Rows.Next() {
		return true
	}
	r.Close()
	return false
}

func (r *committingRows) Close() {
	if r.finish != nil {
		r.Rows.Close()
		r.err, r.finish = r.finish(r.Rows.Err()), nil
	}
}

func (r *committingRows) Err() error { return r.err }

// firstRow is a pgx.Row over committingRows.
type firstRow struct{ rows pgx.Rows }

func (r firstRow) Scan(dest ...any) error {
	err := pgx.ErrNoRows
	if r.rows.Next() {
		err = r.rows.Scan(dest...)
	}
	r.rows.Close()
	if r.rows.Err() != nil {
		return r.rows.Err()
	}
	return err
}
