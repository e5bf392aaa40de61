package dbwrap

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// Begin starts the library's own transactions, whatever the database's default isolation.
const Begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

// Step is one statement of a pipeline. Set either SQL or Call.
type Step struct {
	// SQL is a statement with no arguments and no result, such as COMMIT.
	SQL string
	// Call calls one generated query, and returns its error. The generated code
	// sends a statement and reads its result in one go, so Call is run twice. The
	// first time the statement is only queued, and the query returns an error
	// that Call must pass on. The second time it returns the real result.
	Call func(*dbsqlc.Queries) error
	// Read, if set, gets the statement's rows in place of the second Call.
	Read func(pgx.Rows) error
}

// Pipeline sends the steps in one round trip, and returns the first error.
func (s *Schema) Pipeline(ctx context.Context, conn *pgx.Conn, steps ...Step) error {
	return untilPrepared(ctx, conn, func() error { return s.sendSteps(ctx, conn, steps) })
}

func (s *Schema) sendSteps(ctx context.Context, conn *pgx.Conn, steps []Step) error {
	batch := &pgx.Batch{}
	queue := s.On(queuing{batch})
	for _, step := range steps {
		if step.Call == nil {
			batch.Queue(step.SQL)
		} else if err := step.Call(queue); !errors.Is(err, errQueued) {
			return errors.Join(errors.New("a pipeline step made no query"), err)
		}
	}

	results := conn.SendBatch(ctx, batch)
	var err error
	for i := 0; i < len(steps) && err == nil; i++ {
		err = steps[i].receive(results)
	}
	if closeErr := results.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (s Step) receive(results pgx.BatchResults) error {
	switch {
	case s.Read != nil:
		rows, err := results.Query()
		if err != nil {
			return err
		}
		defer rows.Close()
		return s.Read(rows)
	case s.Call != nil:
		return s.Call(dbsqlc.New(receiving{results}))
	default:
		// PostgreSQL answers the COMMIT of a failed transaction with ROLLBACK, and no error.
		tag, err := results.Exec()
		if err == nil && s.SQL == "COMMIT" && tag.String() != "COMMIT" {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
}

var errQueued = errors.New("queued")

// queuing is the dbsqlc.DBTX of a Call's first run. It adds the statement to a batch.
type queuing struct{ batch *pgx.Batch }

func (q queuing) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	q.batch.Queue(sql, args...)
	return pgconn.CommandTag{}, errQueued
}

func (q queuing) Query(_ context.Context, sql string, args ...any) (pgx.Rows, error) {
	q.batch.Queue(sql, args...)
	return nil, errQueued
}

func (q queuing) QueryRow(_ context.Context, sql string, args ...any) pgx.Row {
	q.batch.Queue(sql, args...)
	return FailedRow{errQueued}
}

// receiving is the dbsqlc.DBTX of a Call's second run. It hands out the batch's next result.
type receiving struct{ results pgx.BatchResults }

func (r receiving) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return r.results.Exec()
}

func (r receiving) Query(context.Context, string, ...any) (pgx.Rows, error) { return r.results.Query() }

func (r receiving) QueryRow(context.Context, string, ...any) pgx.Row { return r.results.QueryRow() }

// FailedRow is a row whose Scan returns Err.
type FailedRow struct{ Err error }

// Scan returns the error.
func (r FailedRow) Scan(...any) error { return r.Err }
