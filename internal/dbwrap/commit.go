package dbwrap

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ThenCommit returns a way to run one statement of at most one row, and to commit the connection's
// transaction in the same round trip. If the statement fails, the transaction is left aborted.
//
// pgx's SendBatch would do that too. But a tracer of queries would then never see the COMMIT,
// and one query mode would take two round trips. So this goes by way of pgconn.
func ThenCommit(conn *pgx.Conn) Tx { return thenCommit{conn} }

type thenCommit struct{ conn *pgx.Conn }

// commit is spelled as pgx spells it, for the sake of tracers.
const commit = "commit"

func (c thenCommit) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, c.QueryRow(ctx, sql, args...).Scan()
}

func (thenCommit) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return nil, errors.ErrUnsupported
}

// QueryRow sends nothing until the row is scanned.
func (c thenCommit) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return scanFunc(func(dest ...any) error { return c.run(ctx, sql, args, dest) })
}

type scanFunc func(dest ...any) error

func (f scanFunc) Scan(dest ...any) error { return f(dest...) }

func (c thenCommit) run(ctx context.Context, sql string, args, dest []any) error {
	conn, config := c.conn, configOf(c.conn)
	if config.DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol {
		rows, _ := conn.Query(ctx, sql+";"+commit, args...) // The rows have the error too.
		return scanAny(rows, dest)
	}
	prepare := config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	if config.Tracer == nil {
		_, err := c.send(ctx, prepare, sql, args, dest)
		return err
	}

	// The two are under way together, so their traces overlap.
	statementCtx := config.Tracer.TraceQueryStart(ctx, conn, pgx.TraceQueryStartData{SQL: sql, Args: args})
	ctx = config.Tracer.TraceQueryStart(ctx, conn, pgx.TraceQueryStartData{SQL: commit})
	tag, err := c.send(ctx, prepare, sql, args, dest)
	statementEnd, commitEnd := pgx.TraceQueryEndData{CommandTag: tag}, pgx.TraceQueryEndData{Err: err}
	if err == nil {
		commitEnd.CommandTag = pgconn.NewCommandTag("COMMIT")
	} else if tag.String() == "" {
		statementEnd.Err = err
	}
	config.Tracer.TraceQueryEnd(statementCtx, conn, statementEnd)
	config.Tracer.TraceQueryEnd(ctx, conn, commitEnd)
	return err
}

// send makes the round trip. tag is the statement's, and is empty unless that succeeded.
func (c thenCommit) send(ctx context.Context, prepare bool, sql string, args, dest []any) (tag pgconn.CommandTag, err error) {
	conn := c.conn
	var prepared *pgconn.StatementDescription
	if prepare {
		if prepared, err = conn.Prepare(ctx, sql, sql); err != nil { // Only the first call on a connection goes to the server.
			return tag, err
		}
	}
	var encoded pgx.ExtendedQueryBuilder
	if err := encoded.Build(conn.TypeMap(), prepared, args); err != nil {
		return tag, err
	}
	var batch pgconn.Batch
	if prepare {
		batch.ExecStatement(prepared, encoded.ParamValues, encoded.ParamFormats, encoded.ResultFormats)
	} else {
		batch.ExecParams(sql, encoded.ParamValues, nil, encoded.ParamFormats, nil)
	}
	batch.ExecParams(commit, nil, nil, nil, nil)

	results := unpreparedResults{conn, conn.PgConn().ExecBatch(ctx, &batch)}
	rows, err := results.Query()
	if err == nil {
		err, tag = scanAny(rows, dest), rows.CommandTag()
	}
	if closeErr := results.Close(); closeErr != nil {
		err = closeErr
	}
	if prepare && Code(err) == unknownStatement { // The user has run DEALLOCATE. pgx too fails once, and then prepares again.
		_ = conn.Deallocate(ctx, sql)
	}
	return tag, err
}

// scanAny reads a row into dest if there is one, and closes the rows.
func scanAny(rows pgx.Rows, dest []any) error {
	_, err := pgx.ForEachRow(rows, dest, func() error { return nil })
	return err
}

// configOf is conn.Config, which makes a deep copy, done once for each connection.
func configOf(conn *pgx.Conn) *pgx.ConnConfig {
	const key = "pgoutbox.config"
	config, ok := conn.PgConn().CustomData()[key].(*pgx.ConnConfig)
	if !ok {
		config = conn.Config()
		conn.PgConn().CustomData()[key] = config
	}
	return config
}
