package produce

import (
	"context"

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
		t.unreported = nil
		return err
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
		t.sent(ids)
		return nil
	}
	err = t.unsent.blame(err)
	if t.db.NoticeOn(t.conn, err); !t.isReady() {
		t.unsent.finish(nil, err)
	}
	return err
}

// sent takes in that the unsent adds have been stored, as far as is known.
func (t *transaction) sent(ids outcome) {
	for _, a := range t.unsent.adds {
		t.owe(a.add)
	}
	t.unsent.finish(ids, nil)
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
	ctx := context.WithoutCancel(t.lastAdd)
	if t.unreported = t.send(ctx); !t.unsent.isEmpty() {
		// They never reached the server, and the user could now commit without them.
		t.unsent.finish(nil, t.unreported)
		_ = t.conn.Close(ctx)
	}
}

// commitWithAdds sends the unsent adds and COMMIT in one round trip, and ends the transaction.
func (t *transaction) commitWithAdds(ctx context.Context) error {
	ids, err := t.unsent.store(ctx, dbwrap.ThenCommit(t.conn))
	switch {
	case err == nil:
		t.sent(ids)
	case t.isAborted(): // A COMMIT that fails leaves no transaction, so it was the adds.
		err = t.unsent.blame(err)
		t.unsent.finish(nil, err)
		t.db.NoticeOn(t.conn, err)
		dbwrap.Rollback(ctx, t.conn)
	default: // It goes back as it is, like any error of pgx's Commit.
		for _, a := range t.unsent.adds {
			t.owe(a.add)
		}
		t.unsent.finish(nil, err)
	}
	t.end(err)
	return err
}

// rollback rolls the whole transaction back, and ends it.
func (t *transaction) rollback(ctx context.Context, inner pgx.Tx) error {
	t.forgetAdds()
	if t.conn.PgConn().TxStatus() != 'I' { // Or a statement of the user's has ended it, and may have been COMMIT.
		t.owed = notify.Owed{}
	}
	err := inner.Rollback(ctx)
	t.end(nil)
	return err
}

// end gives the connection back, and sends the wake-ups unless commitErr shows that nothing
// was committed. With a lost connection nobody knows, and a needless wake-up does no harm.
func (t *transaction) end(commitErr error) {
	if commitErr == nil || t.conn.IsClosed() {
		defer t.owed.Send()
	}
	release := t.release
	t.release = nil
	release(nil) // The pool closes a connection that is still in a transaction.
}
