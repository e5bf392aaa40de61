package dbwrap

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// batchResults is the part of pgx.BatchResults that an isolated statement reads.
type batchResults interface {
	Query() (pgx.Rows, error)
	Close() error
}

func sendAsConfigured(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) (batchResults, error) {
	return conn.SendBatch(ctx, batch), nil
}

// sendUnprepared keeps pgx from preparing statements ahead of their transaction. That would
// wait for a locked table with no limit, since the transaction has not yet set one.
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
