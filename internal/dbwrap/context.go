package dbwrap

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// Uninterrupted returns a context that has the values of ctx but does not end
// with it. It is for work that must finish after its caller has given up, such
// as the COMMIT of a batch that was delivered. It ends after limit.
func Uninterrupted(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), limit)
}

// Tx is a transaction of the user's: a pgx.Tx, or the result of [FromSQL].
type Tx = dbsqlc.DBTX

type txKey struct{}

// WithTx returns a context that carries tx, for [TxFrom]. A nil tx hides any
// that ctx carried.
func WithTx(ctx context.Context, tx Tx) context.Context {
	return WithTxOnDemand(ctx, func() Tx { return tx })
}

// WithTxOnDemand is [WithTx] for a transaction that costs something to hand
// out. Only TxFrom calls open.
func WithTxOnDemand(ctx context.Context, open func() Tx) context.Context {
	return context.WithValue(ctx, txKey{}, open)
}

// TxFrom returns the transaction that ctx carries, or nil.
func TxFrom(ctx context.Context) Tx {
	if open, ok := ctx.Value(txKey{}).(func() Tx); ok {
		return open()
	}
	return nil
}
