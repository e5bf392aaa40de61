package dbwrap

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// In most query modes pgx prepares all the new statements of a batch before it runs the first.
// To prepare one takes the locks on its tables. So that wait comes before the batch's BEGIN and
// its settings, and the user's timeouts apply to it in place of the library's. Work that wants
// no limit uses untilPrepared, and work that wants a short one uses sendUnprepared.

// untilPrepared calls send, and again whenever one of the user's timeouts ends the wait to
// prepare its batch. That is safe, since none of the batch has run.
func untilPrepared(ctx context.Context, conn *pgx.Conn, send func() error) error {
	for {
		started := time.Now()
		err := send()
		// A transaction that was already open has been lost with the error.
		if err == nil || !timedOutWaiting(err, time.Since(started)) || ctx.Err() != nil || conn.PgConn().TxStatus() != 'I' {
			return err
		}
	}
}

// longestPrepare is the most that it should take to prepare a statement whose locks are free.
// Under a shorter statement_timeout, no number of tries might succeed.
const longestPrepare = 50 * time.Millisecond

// timedOutWaiting reports whether a batch that failed after took was waiting for a lock, to be prepared.
func timedOutWaiting(err error, took time.Duration) bool {
	_, preparing := errors.AsType[pgx.ErrPreprocessingBatch](err)
	return preparing && (Code(err) == LockNotAvailable || Code(err) == QueryCanceled && took >= longestPrepare)
}

// batchResults is the part of pgx.BatchResults that an isolated statement reads.
type batchResults interface {
	Query() (pgx.Rows, error)
	Close() error
}

func sendAsConfigured(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) (batchResults, error) {
	return conn.SendBatch(ctx, batch), nil
}

// sendUnprepared keeps pgx from preparing statements ahead of their transaction.
//
// pgx cannot choose a query mode for one batch. And the connection must keep the pool's,
// which the user's AfterConnect hook was written for. So this goes by way of pgconn.
func sendUnprepared(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) (batchResults, error) {
	if conn.Config().DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol { // It prepares nothing.
		return conn.SendBatch(ctx, batch), nil
	}
	var encoded pgconn.Batch
	for _, query := range batch.QueuedQueries {
		var args pgx.ExtendedQueryBuilder
		if err := args.Build(conn.TypeMap(), nil, query.Arguments); err != nil {
			return nil, err
		}
		encoded.ExecParams(query.SQL, args.ParamValues, nil, args.ParamFormats, args.ResultFormats)
	}
	return unpreparedResults{conn, conn.PgConn().ExecBatch(ctx, &encoded)}, nil
}

type unpreparedResults struct {
	conn *pgx.Conn
	*pgconn.MultiResultReader
}

var errNoResult = errors.New("the batch has no more results")

func (r unpreparedResults) Query() (pgx.Rows, error) {
	if !r.NextResult() {
		return nil, cmp.Or(r.Close(), errNoResult)
	}
	return pgx.RowsFromResultReader(r.conn.TypeMap(), r.ResultReader()), nil
}
