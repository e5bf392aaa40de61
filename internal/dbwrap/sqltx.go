package dbwrap

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// SQLQuerier is the part of a database/sql transaction that the library uses.
type SQLQuerier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// FromSQL lets statements of at most one row run in a database/sql transaction.
// Drivers disagree about arrays, so those travel as PostgreSQL's text. For a nil
// transaction it returns nil.
func FromSQL(tx SQLQuerier) Tx {
	if tx == nil || tx == (*sql.Tx)(nil) {
		return nil
	}
	return sqlTx{tx}
}

type sqlTx struct{ tx SQLQuerier }

// A pgtype.Map is costly to make, and not safe for concurrent use.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

func (s sqlTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	for i, arg := range args {
		switch arg.(type) {
		case []int16, []int64, []string, [][]byte, []pgtype.UUID, []pgtype.Timestamptz, []time.Duration:
			array, _ := types.TypeForValue(arg)
			text, err := types.Encode(array.OID, pgtype.TextFormatCode, arg, nil)
			if err != nil {
				return FailedRow{fmt.Errorf("argument %d: %w", i+1, err)}
			}
			args[i] = string(text)
		}
	}
	return sqlRow{s.tx.QueryRowContext(ctx, query, args...)}
}

func (s sqlTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	err := s.QueryRow(ctx, query, args...).Scan(new(sql.NullString))
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return pgconn.CommandTag{}, err
}

func (sqlTx) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return nil, errors.ErrUnsupported
}

type sqlRow struct{ row *sql.Row }

func (r sqlRow) Scan(dest ...any) error {
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	for i, d := range dest {
		if ids, ok := d.(*[]int64); ok {
			dest[i] = types.SQLScanner(ids)
		}
	}
	return r.row.Scan(dest...)
}
