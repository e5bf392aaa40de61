package produce

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// A user's type that embeds a pgx.Tx hides any other method of it, so an add cannot ask whether
// there is a [Tx] inside. It goes ahead with its first statement, as on any transaction, and
// puts an offer in that statement's context. If the statement reaches a Tx, that takes
// the whole add, and does not run the statement.
//
// If a wrapper drops the context or rewrites the statement, the Tx takes the statement for one
// of the user's, and runs it. The add is then like one on any other transaction: it costs a
// round trip, and its wake-up does not wait for the commit. A wrapper that changes only the
// arguments changes nothing.

// offer is a transaction for one add's statements.
type offer struct {
	dbwrap.Tx
	add   *add
	state offerState
	// sql tells the add's statement from any that a wrapper runs with the same context.
	sql string
	// stored and err are the add's result, once the offer is taken.
	stored int
	err    error
}

type offerState uint8

const (
	offerOpen offerState = iota
	offerTaken
	// offerPassed says that the first statement has run. The later ones of a large add must run too.
	offerPassed
)

type offerKey struct{}

// errTaken ends the add's statements once a Tx has the rows.
var errTaken = errors.New("taken by the transaction")

// offerIn returns the offer that comes with a statement, or nil.
func offerIn(ctx context.Context, sql string) *offer {
	if o, ok := ctx.Value(offerKey{}).(*offer); ok && o.sql == sql && o.state != offerPassed {
		return o
	}
	return nil
}

// acceptFor gives the add to tx. Its error is what the statement should return.
func (o *offer) acceptFor(ctx context.Context, tx *Tx) error {
	o.state = offerTaken
	o.stored, o.err = tx.take(ctx, o.add)
	return o.err
}

func (o *offer) carry(ctx context.Context, sql string) context.Context {
	o.sql = sql
	return context.WithValue(ctx, offerKey{}, o)
}

// returned takes in a statement's error, as it comes back through the wrapper.
func (o *offer) returned(err error) error {
	if o.state != offerTaken {
		o.state = offerPassed
		return err
	}
	if err != nil { // The wrapper may have failed by itself.
		o.err = err
	}
	return errTaken
}

func (o *offer) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	tag, err := o.Tx.Exec(o.carry(ctx, sql), sql, args...)
	return tag, o.returned(err)
}

func (o *offer) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return offeredRow{o.Tx.QueryRow(o.carry(ctx, sql), sql, args...), o}
}

type offeredRow struct {
	row   pgx.Row
	offer *offer
}

func (r offeredRow) Scan(dest ...any) error { return r.offer.returned(r.row.Scan(dest...)) }
