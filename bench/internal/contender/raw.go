package contender

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

const (
	rawSchema = `CREATE TABLE IF NOT EXISTS raw_messages (
		id bigserial, topic text NOT NULL, payload bytea NOT NULL, PRIMARY KEY (topic, id))`
	rawInsert     = `INSERT INTO raw_messages (topic, payload) VALUES ($1, $2)`
	rawInsertMany = `INSERT INTO raw_messages (topic, payload) SELECT $1, unnest($2::bytea[])`
	rawNotify     = ` RETURNING pg_notify('raw_messages', '')`
	rawDelete     = `DELETE FROM raw_messages WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM raw_messages WHERE topic = $1 AND id > $2 ORDER BY id LIMIT %d %s)) RETURNING id, payload`
	// A plan made while the table was empty would scan all of it.
	rawSession = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off`
)

// rawQueue is the least SQL that delivers at least once: the limit for any library.
type rawQueue struct {
	pool *pgxpool.Pool
	opts Options
}

func openRaw(ctx context.Context, pool *pgxpool.Pool, opts Options) (Queue, error) {
	_, err := pool.Exec(ctx, rawSchema)
	return &rawQueue{pool: pool, opts: opts}, err
}

func (q *rawQueue) Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	var err error
	switch {
	case len(payloads) > 1:
		_, err = tx.Exec(ctx, rawInsertMany, topic, payloads)
	case q.opts.Load == Light:
		_, err = tx.Exec(ctx, rawInsert+rawNotify, topic, payloads[0])
	default:
		_, err = tx.Exec(ctx, rawInsert, topic, payloads[0])
	}
	return err
}

func (q *rawQueue) Consume(ctx context.Context, deliver func([]byte)) error {
	return eachTopic(ctx, q.opts.Topics, func(ctx context.Context, topic string) error {
		setup := context.WithoutCancel(ctx)
		conn, err := q.connect(setup)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(setup) }()
		wait := q.opts.waitForPoll
		if q.opts.Load == Light {
			if _, err := conn.Exec(setup, "LISTEN raw_messages"); err != nil {
				return err
			}
			wait = func(ctx context.Context) error {
				_, err := conn.WaitForNotification(ctx)
				return err
			}
		}
		return drainLoop(ctx, q.claimer(conn, topic, deliver), wait)
	})
}

// connect opens a consumer's own connection.
func (q *rawQueue) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, q.pool.Config().ConnConfig)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, rawSession); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return conn, nil
}

func (q *rawQueue) claimer(conn *pgx.Conn, topic string, deliver func([]byte)) func(context.Context) (int, error) {
	lock := "FOR UPDATE SKIP LOCKED"
	if q.opts.Exclusive {
		lock = ""
	}
	query := fmt.Sprintf(rawDelete, BatchSize, lock)
	var after int64
	return func(ctx context.Context) (int, error) {
		var (
			batch   pgx.Batch
			count   int
			id      int64
			payload pgtype.DriverBytes
		)
		batch.Queue("BEGIN")
		batch.Queue(query, topic, after).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&id, &payload}, func() error {
				deliver(payload)
				count, after = count+1, max(after, id)
				return nil
			})
			return err
		})
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return 0, err
		}
		if count < BatchSize {
			after = 0 // Ids commit out of order, so start over once caught up.
		}
		_, err := conn.Exec(ctx, "COMMIT")
		return count, err
	}
}

func (*rawQueue) Table(string) Table {
	return Table{
		Name:        "raw_messages",
		ID:          "id",
		Computed:    map[string]string{"payload": byteaPayload()},
		Number:      workload.NumberSQL("payload"),
		Undelivered: "true",
	}
}

func (*rawQueue) Close(context.Context) error { return nil }

// Bare is raw SQL on one topic, for a scenario that makes each claim itself.
type Bare struct {
	Adder
	// Claim delivers one batch, commits, and returns the size of the batch.
	Claim func(context.Context) (int, error)
	Close func(context.Context) error
}

// OpenBare creates the table if it is missing, and opens a connection to claim on.
func OpenBare(ctx context.Context, pool *pgxpool.Pool, topic string, deliver func([]byte)) (*Bare, error) {
	if _, err := pool.Exec(ctx, rawSchema); err != nil {
		return nil, err
	}
	q := &rawQueue{pool: pool}
	conn, err := q.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &Bare{Adder: q, Claim: q.claimer(conn, topic, deliver), Close: conn.Close}, nil
}

func byteaPayload() string { return "convert_to(" + workload.PayloadSQL() + ", 'UTF8')" }
