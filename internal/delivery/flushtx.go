package delivery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// FlushContext is the context of one call of the flusher. It lends out the
// claim's transaction, inside a savepoint. That costs round trips, so it is made
// only if the flusher asks.
type FlushContext struct {
	context.Context
	token int64

	mu sync.Mutex
	// delivery is nil once the flush has finished, since a detached call keeps this context.
	delivery     *Delivery
	piece        rules.Piece // the part of the batch that is being flushed
	tx           *lentTx     // nil until it is asked for
	savepointErr error       // why tx is not usable
	finished     bool
	// unwatch ends the watch on the claim's connection, and says why that was lost, if it
	// was. It may be called again.
	unwatch func() error

	// askedForBatch says that the writes in tx may be for any message. See writesCanStand.
	askedForBatch bool
	each          eachNotes
}

// flushKey finds the flush in any context that was derived from its own. A
// middleware may well pass on a context of another type.
type flushKey struct{}

// newFlushContext begins a flush, which [FlushContext.finish] must end. It calls cancel if
// the claim's connection is lost before the flusher has asked for the transaction.
func newFlushContext(ctx context.Context, cancel func(), d *Delivery, p rules.Piece) *FlushContext {
	f := &FlushContext{delivery: d, piece: p, token: d.Token, unwatch: sync.OnceValue(d.Batch.Watch(ctx, cancel))}
	f.Context = dbwrap.WithTxOnDemand(context.WithValue(ctx, flushKey{}, f), func() dbwrap.Tx { return f.Tx() })
	return f
}

// flushOf returns the flush that ctx belongs to, or nil.
func flushOf(ctx context.Context) *FlushContext {
	f, _ := ctx.Value(flushKey{}).(*FlushContext)
	return f
}

// FencingToken returns the token of the lease that ctx's flush runs under, or 0.
func FencingToken(ctx context.Context) int64 {
	if f := flushOf(ctx); f != nil {
		return f.token
	}
	return 0
}

// AsStored says of each message whether its payload is still the stored one, of the flush
// that ctx belongs to. A middleware may have decrypted it, say.
func AsStored(ctx context.Context, msgs []*sqlc.Message) []bool {
	same, f := make([]bool, len(msgs)), flushOf(ctx)
	if f == nil {
		return same
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return same
	}
	stored := make(map[int64][]byte, len(f.piece))
	for _, i := range f.piece {
		row := &f.delivery.Batch.Rows[i]
		stored[row.ID] = row.Payload
	}
	for i, m := range msgs {
		payload, ok := stored[m.ID]
		same[i] = ok && bytes.Equal(m.Payload, payload)
	}
	return same
}

// Tx returns the claim's transaction, to a caller that may write for any message
// of the flush. If there is none to give, every statement in the result fails.
func (f *FlushContext) Tx() pgx.Tx { return f.lend(true) }

// txForOneMessage is Tx for a call that [Each] makes.
func (f *FlushContext) txForOneMessage() pgx.Tx { return f.lend(false) }

func (f *FlushContext) lend(forBatch bool) pgx.Tx {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return dbwrap.FailedTx(pgx.ErrTxClosed)
	}
	f.askedForBatch = f.askedForBatch || forBatch
	if f.tx == nil {
		ctx, cancel := dbwrap.Uninterrupted(f, 30*time.Second)
		defer cancel()
		var tx pgx.Tx
		err := f.unwatch()
		if err == nil {
			tx, err = f.delivery.Batch.Savepoint(ctx)
		}
		if err != nil {
			tx, f.savepointErr = dbwrap.FailedTx(err), err
		}
		f.tx = &lentTx{Tx: tx}
	}
	return f.tx
}

// txAborted reports whether a statement has failed in Tx(), after which
// PostgreSQL refuses every other. No statement may be running in it.
func (f *FlushContext) txAborted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tx != nil && f.savepointErr == nil && f.tx.Conn().PgConn().TxStatus() == 'E'
}

// writesCanStand reports whether the writes of a flush that returned err may be
// kept. They may if no write can be for a message that will come again.
//
// After a failure that is so in one case: an [Each] was stopped partway, as by a
// shutdown, and the only failures are messages that it never got to. It must also
// be the only one to have used Tx(). A middleware that did, or a second Each, may
// have written for those messages too.
func (f *FlushContext) writesCanStand(err error) bool {
	if err == nil {
		return true
	}
	named, partial := verdict.Failed(err)
	namedByEach, _ := verdict.Failed(f.each.lastErr)
	if !partial || f.askedForBatch || f.each.intactRuns != 1 || f.each.sent != nil || len(named) != len(namedByEach) {
		return false
	}
	for id, cause := range named {
		if !verdict.Of(cause).Untried || !verdict.Of(namedByEach[id]).Untried {
			return false
		}
	}
	return true
}

// writes says what became of a flusher's writes through Tx().
type writes uint8

const (
	noWrites writes = iota // It never had the transaction.
	writesKept
	writesUndone
)

// finish takes the transaction back from a flusher that returned err. rejected
// is a reason to fail the flush that the flusher may not have noticed. broken
// says that the transaction is lost.
func (f *FlushContext) finish(err error) (_ writes, notes eachNotes, rejected, broken error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	batch, notes := f.delivery.Batch, f.each
	defer func() { f.finished, f.delivery, f.each = true, nil, eachNotes{} }()
	if f.tx == nil || f.savepointErr != nil {
		return noWrites, notes, nil, cmp.Or(f.savepointErr, f.unwatch())
	}
	misused := f.tx.misused.Load()
	keep := !misused && f.writesCanStand(err)
	if rejected, broken = batch.EndSavepoint(f, f.tx.Tx, keep); misused {
		rejected = errTxEnded
	}
	if keep && rejected == nil {
		return writesKept, notes, nil, broken
	}
	return writesUndone, notes, rejected, broken
}

var errTxEnded = errors.New("the flusher called Commit or Rollback on Tx(), which belongs to the outbox")

// lentTx keeps a flusher from ending the claim's transaction, and remembers that it tried.
type lentTx struct {
	pgx.Tx
	misused atomic.Bool
}

func (t *lentTx) Commit(context.Context) error {
	t.misused.Store(true)
	return errTxEnded
}

func (t *lentTx) Rollback(ctx context.Context) error { return t.Commit(ctx) }
