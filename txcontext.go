package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// ContextWithTx returns a context that carries tx, for [Client.AddFromContext].
// Use it where one layer of your code begins the transaction and another, which
// does not know of it, adds the messages.
func ContextWithTx(ctx context.Context, tx pgx.Tx) context.Context { return dbwrap.WithTx(ctx, tx) }

// ContextWithSQLTx is [ContextWithTx] for a database/sql transaction.
func ContextWithSQLTx(ctx context.Context, tx SQLTx) context.Context {
	return dbwrap.WithTx(ctx, dbwrap.FromSQL(tx))
}

// TxFromContext returns the pgx transaction that ctx carries. In the function of an
// [EachMessage] or of [JSONTopic.Handle], that is the flush's own: see [FlushContext].
// What you write through it commits together with the removal of the message, and so
// takes effect exactly once.
//
// It also returns the transaction of [ContextWithTx] or [Client.HandleOnce]. Anywhere else
// it returns [ErrNoTransaction]. That includes a function under [WithDetachAfter], which
// may outlast the flush, and a context that carries a database/sql transaction.
func TxFromContext(ctx context.Context) (pgx.Tx, error) {
	if tx, ok := dbwrap.TxFrom(ctx).(pgx.Tx); ok {
		return tx, nil
	}
	return nil, ErrNoTransaction
}
