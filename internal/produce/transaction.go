package produce

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/notify"
)

// transaction is what a [Tx] shares with those nested in it: the connection, the adds that
// have not been sent, and the wake-ups that are owed.
type transaction struct {
	db   *dbwrap.DB
	conn *pgx.Conn
	// release gives the connection back. It is nil once the transaction is over.
	release func(error)
	// plainCommit is false if the user has chosen another statement to commit with.
	plainCommit bool
	// lentOut says that the user can run statements that we do not see. Adds then go at once.
	lentOut bool

	unsent gathered
	// lastAdd is the context of the latest add, for when they must be sent by a call that has none.
	lastAdd context.Context
	// unreported is their error from such a call, which has no way to return it either.
	unreported error

	owed notify.Owed
}

// isReady reports whether the connection would take a statement, inside the transaction.
func (t *transaction) isReady() bool {
	pg := t.conn.PgConn()
	return !pg.IsClosed() && !pg.IsBusy() && pg.TxStatus() == 'T'
}

// isAborted reports whether a statement has failed. Only a rollback leads on from there.
func (t *transaction) isAborted() bool { return t.conn.PgConn().TxStatus() == 'E' }

// owe notes that the add's topic is to be woken after the commit.
func (t *transaction) owe(a *add) { t.owed.Add(a.producer.WakeUps, a.topic) }

// send stores the unsent adds. If that fails before it reaches the server, as when ctx has ended,
// the transaction goes on and may commit. So they stay unsent, and the next call tries again.
func (t *transaction) send(ctx context.Context) error {
	if err := t.unreported; err != nil {
		if t.unreported = nil; !t.isReady() { // Otherwise the user has rolled back to before the adds.
			return err
		}
	}
	if t.unsent.isEmpty() {
		return nil
	}
	if t.isAborted() { // Any rollback will go back to before them.
		t.forgetAdds()
		return nil
	}
	ids, err := t.unsent.store(ctx, t.conn)
	if err == nil {
		t.sent(ids, nil)
		return nil
	}
	err = t.unsent.blame(err)
	if t.db.NoticeOn(t.conn, err); t.isAborted() || t.conn.IsClosed() {
		t.unsent.finish(nil, err)
	}
	return err
}

// sent takes in that the unsent adds have been stored or, after err, may have been.
func (t *transaction) sent(ids outcome, err error) {
	for _, a := range t.unsent.adds {
		t.owe(a.add)
	}
	t.unsent.finish(ids, err)
}

// forgetAdds is for a rollback that has undone, or would have, all that is unsent.
func (t *transaction) forgetAdds() {
	t.unsent.finish(nil, nil)
	t.unreported = nil
}

// lendOut is called before the user gets a way to run statements that we do not see.
func (t *transaction) lendOut() {
	if t.lentOut || t.release == nil {
		return
	}
	if t.lentOut = true; t.unsent.isEmpty() {
		return
	}
	ctx := t.lastAdd
	if ctx.Err() != nil { // Its call has returned, so that is no reason to fail.
		const limit = 30 * time.Second
		uninterrupted, cancel := dbwrap.Uninterrupted(ctx, limit)
		defer cancel()
		ctx = uninterrupted
	}
	if t.unreported = t.send(ctx); !t.unsent.isEmpty() {
		// They never reached the server, and the user could now commit without them.
		t.unsent.finish(nil, t.unreported)
		_ = t.conn.Close(ctx)
	}
}

// commitWithAdds sends the unsent adds and COMMIT in one round trip, and ends the transaction.
func (t *transaction) commitWithAdds(ctx context.Context) error {
	ids, err := t.unsent.store(ctx, dbwrap.ThenCommit(t.conn))
	if err == nil || !t.isAborted() { // A COMMIT that fails leaves no transaction. Its error goes back as it is, as from pgx.
		t.sent(ids, err)
		t.end(t.endingOf(err))
		return err
	}
	err = t.unsent.blame(err)
	t.unsent.finish(nil, err)
	t.db.NoticeOn(t.conn, err)
	dbwrap.Rollback(ctx, t.conn)
	t.end(rolledBack)
	return err
}

// commit ends a transaction that has no unsent adds.
func (t *transaction) commit(ctx context.Context, inner pgx.Tx) error {
	unseen := t.endedInSQL() || !t.plainCommit
	err := inner.Commit(ctx)
	if unseen {
		t.end(mayCommit)
	} else {
		t.end(t.endingOf(err))
	}
	return err
}

// rollback rolls the whole transaction back, and ends it.
func (t *transaction) rollback(ctx context.Context, inner pgx.Tx) error {
	t.forgetAdds()
	how := rolledBack
	if t.endedInSQL() {
		how = mayCommit
	}
	defer t.end(how)
	return inner.Rollback(ctx)
}

// endedInSQL reports whether a statement of the user's has ended the transaction.
func (t *transaction) endedInSQL() bool { return t.conn.PgConn().TxStatus() == 'I' }

// ending is what is known of a transaction that is over for us.
type ending uint8

const (
	committed ending = iota
	rolledBack
	// mayCommit is for one that has committed, or will later, or never. The answer to its
	// COMMIT was not waited for, or the user has ended it, as with PREPARE TRANSACTION.
	mayCommit
)

func (t *transaction) endingOf(commitErr error) ending {
	switch {
	case commitErr == nil:
		return committed
	case t.conn.IsClosed():
		return mayCommit
	default:
		return rolledBack
	}
}

// end gives the connection back, and sees to the wake-ups.
func (t *transaction) end(how ending) {
	release := t.release
	t.release = nil
	release(nil) // The pool closes a connection that is still in a transaction.
	switch how {
	case committed:
		t.owed.Send()
	case mayCommit:
		t.owed.SendWhenever()
	}
}
