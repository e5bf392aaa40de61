package dbwrap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ThenCommit returns a way to run one statement of at most one row, and to commit the connection's
// transaction in the same round trip. If the statement fails, the transaction is left aborted.
//
// pgx's SendBatch would do that too. But a tracer of queries would then never see the COMMIT,
// and one query mode would take two round trips. So this goes by way of pgconn.
func ThenCommit(conn *pgx.Conn) Tx {
	const key = "pgoutbox.commit"
	kept := conn.PgConn().CustomData()
	c, ok := kept[key].(*thenCommit)
	if !ok { // Config makes a deep copy, which is too slow for every commit.
		config := conn.Config()
		c = &thenCommit{conn: conn, mode: config.DefaultQueryExecMode, tracer: config.Tracer, names: map[string]string{}}
		kept[key] = c
	}
	return c
}

type thenCommit struct {
	conn    *pgx.Conn
	mode    pgx.QueryExecMode
	tracer  pgx.QueryTracer
	names   map[string]string        // of the prepared statements, by their text
	encoded pgx.ExtendedQueryBuilder // kept for its memory
}

// commit is spelled as pgx spells it, for the sake of tracers.
const commit = "commit"

func (c *thenCommit) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, c.run(ctx, sql, args, nil)
}

func (*thenCommit) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return nil, errors.ErrUnsupported
}

// QueryRow sends nothing until the row is scanned.
func (c *thenCommit) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return scanFunc(func(dest ...any) error { return c.run(ctx, sql, args, dest) })
}

type scanFunc func(dest ...any) error

func (f scanFunc) Scan(dest ...any) error { return f(dest...) }

// run traces the statement and the commit. They are under way together, so their traces overlap.
func (c *thenCommit) run(ctx context.Context, sql string, args, dest []any) (err error) {
	simple := c.mode == pgx.QueryExecModeSimpleProtocol
	var tag pgconn.CommandTag
	var statementCtx context.Context
	if c.tracer != nil {
		if !simple { // There pgx traces it.
			statementCtx = c.tracer.TraceQueryStart(ctx, c.conn, pgx.TraceQueryStartData{SQL: sql, Args: args})
		}
		ctx = c.tracer.TraceQueryStart(ctx, c.conn, pgx.TraceQueryStartData{SQL: commit})
		defer func() { c.endTraces(statementCtx, ctx, tag, err) }()
	}
	if simple {
		rows, _ := c.conn.Query(ctx, sql+";"+commit, args...) // The rows have the error too.
		_, err = scanAny(rows, dest)
	} else {
		tag, err = c.send(ctx, sql, args, dest)
	}
	return err
}

func (c *thenCommit) endTraces(statementCtx, commitCtx context.Context, tag pgconn.CommandTag, err error) {
	statementEnd, commitEnd := pgx.TraceQueryEndData{CommandTag: tag}, pgx.TraceQueryEndData{Err: err}
	if err == nil {
		commitEnd.CommandTag = pgconn.NewCommandTag("COMMIT")
	} else if tag.String() == "" {
		statementEnd.Err = err
	}
	if statementCtx != nil {
		c.tracer.TraceQueryEnd(statementCtx, c.conn, statementEnd)
	}
	c.tracer.TraceQueryEnd(commitCtx, c.conn, commitEnd)
}

// send makes the round trip. tag is the statement's, and is empty unless that succeeded.
func (c *thenCommit) send(ctx context.Context, sql string, args, dest []any) (tag pgconn.CommandTag, err error) {
	var batch pgconn.Batch
	if err := c.encode(ctx, &batch, sql, args); err != nil {
		return tag, err
	}
	batch.ExecParams(commit, nil, nil, nil, nil)

	results := c.conn.PgConn().ExecBatch(ctx, &batch)
	switch {
	case !results.NextResult():
	case dest == nil:
		tag, err = results.ResultReader().Close()
	default:
		tag, err = scanAny(pgx.RowsFromResultReader(c.conn.TypeMap(), results.ResultReader()), dest)
	}
	if err = cmp.Or(results.Close(), err); Code(err) == unknownStatement {
		_ = c.conn.Deallocate(ctx, c.nameOf(sql)) // The user has run DEALLOCATE. pgx too fails once, and then prepares again.
	}
	return tag, err
}

// encode puts the statement into batch. It is prepared only in the query mode that keeps prepared statements.
func (c *thenCommit) encode(ctx context.Context, batch *pgconn.Batch, sql string, args []any) (err error) {
	var prepared *pgconn.StatementDescription
	if c.mode == pgx.QueryExecModeCacheStatement {
		if prepared, err = c.conn.Prepare(ctx, c.nameOf(sql), sql); err != nil { // Only a connection's first call goes to the server.
			return err
		}
	}
	e := &c.encoded
	if err := e.Build(c.conn.TypeMap(), prepared, args); err != nil {
		return err
	}
	if prepared != nil {
		batch.ExecStatement(prepared, e.ParamValues, e.ParamFormats, e.ResultFormats)
	} else {
		batch.ExecParams(sql, e.ParamValues, nil, e.ParamFormats, nil)
	}
	*e = pgx.ExtendedQueryBuilder{ParamValues: e.ParamValues, ParamFormats: e.ParamFormats} // An idle connection must not keep the payloads.
	clear(e.ParamValues)
	return nil
}

// nameOf names a prepared statement. Were its text its name, pgx would use it for
// every query with that text, and would never notice that it is gone.
func (c *thenCommit) nameOf(sql string) string {
	if c.names[sql] == "" {
		sum := sha256.Sum256([]byte(sql))
		c.names[sql] = "pgoutbox_" + hex.EncodeToString(sum[:16])
	}
	return c.names[sql]
}

// scanAny reads a row into dest if there is one, and closes the rows.
func scanAny(rows pgx.Rows, dest []any) (pgconn.CommandTag, error) {
	return pgx.ForEachRow(rows, dest, func() error { return nil })
}
