package integration

import (
	"context"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pgoutbox/pgoutbox"
)

func TestWritesThroughTheContextsTransactionHappenOncePerMessage(t *testing.T) {
	type ownKey struct{}
	for name, middleware := range map[string]pgoutbox.OutboxOpt{
		"alone": nil,
		"behind a middleware's context": pgoutbox.WithMiddleware(func(_ string, next pgoutbox.Flusher) pgoutbox.Flusher {
			return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				return next.Flush(struct{ pgoutbox.FlushContext }{ctx}, msgs)
			})
		}),
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, slowRetry, middleware)
			f.exec("CREATE TABLE {schema}.written (payload text)")
			f.add(topic, plain("a", "bad", "b")...)
			f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, msg *pgoutbox.Message) error {
				tx, err := pgoutbox.TxFromContext(context.WithValue(ctx, ownKey{}, true))
				if err == nil {
					_, err = tx.Exec(ctx, f.sql("INSERT INTO {schema}.written VALUES ($1)"), string(msg.Payload))
				}
				if err == nil && string(msg.Payload) == "bad" {
					return errBoom
				}
				return err
			}))
			_, err := f.ProcessMessages(f.ctx, topic)
			isError(t, err, errBoom)
			f.drain(topic)
			sameSet(t, "written", column[string](f, "SELECT payload FROM {schema}.written"), "a", "b")
		})
	}
}

func TestOnlyAContextWithAPgxTransactionYieldsOne(t *testing.T) {
	f := setup(t)
	yielded := func(ctx context.Context) pgx.Tx {
		tx, err := pgoutbox.TxFromContext(ctx)
		if tx == nil {
			isError(t, err, pgoutbox.ErrNoTransaction)
		}
		return tx
	}
	tx := f.begin()
	equal(t, "after ContextWithTx", yielded(pgoutbox.ContextWithTx(f.ctx, tx)), tx)
	_, err := f.HandleOnce(f.ctx, tx, "billing", uuid.New(), func(ctx context.Context) error {
		equal(t, "whether HandleOnce gives one", yielded(ctx) != nil, true)
		return nil
	})
	noError(t, err)

	equal(t, "in a plain context", yielded(f.ctx), nil)
	equal(t, "with a nil transaction", yielded(pgoutbox.ContextWithTx(f.ctx, nil)), nil)
	db := stdlib.OpenDBFromPool(f.pool)
	defer func() { noError(t, db.Close()) }()
	sqlTx, err := db.BeginTx(f.ctx, nil)
	noError(t, err)
	equal(t, "with database/sql", yielded(pgoutbox.ContextWithSQLTx(f.ctx, sqlTx)), nil)
	noError(t, sqlTx.Rollback())

	f.add(topic, plain("m")...)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, _ *pgoutbox.Message) error {
		_, err := pgoutbox.TxFromContext(ctx)
		return err
	}, pgoutbox.WithDetachAfter(never)))
	_, err = f.ProcessMessages(pgoutbox.ContextWithTx(f.ctx, tx), topic)
	isError(t, err, pgoutbox.ErrNoTransaction)
}
