package dbwrap

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ClosedTx is a transaction of pgx's own that is over, and has no connection.
var ClosedTx = func() pgx.Tx {
	var neverSent pgx.Batch
	neverSent.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&neverSent, pgx.ErrTxClosed).Tx()
}()

// FailedTx returns a transaction whose every statement fails with err.
func FailedTx(err error) pgx.Tx { return failedTx{err: err} }

type failedTx struct {
	pgx.Tx // nil; it keeps this compiling when pgx adds a method
	err    error
}

func (t failedTx) Begin(context.Context) (pgx.Tx, error) { return nil, t.err }
func (t failedTx) Commit(context.Context) error          { return t.err }
func (t failedTx) Rollback(context.Context) error        { return t.err }
func (failedTx) LargeObjects() pgx.LargeObjects          { return ClosedTx.LargeObjects() }
func (failedTx) Conn() *pgx.Conn                         { return nil }

func (t failedTx) CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error) {
	return 0, t.err
}

func (t failedTx) SendBatch(_ context.Context, b *pgx.Batch) pgx.BatchResults {
	return pgx.FailedBatchResults(b, t.err)
}

func (t failedTx) Prepare(context.Context, string, string) (*pgconn.StatementDescription, error) {
	return nil, t.err
}

func (t failedTx) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, t.err
}

func (t failedTx) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return pgx.FailedBatchResults(&pgx.Batch{}, t.err).Query()
}

func (t failedTx) QueryRow(context.Context, string, ...any) pgx.Row { return FailedRow{t.err} }
