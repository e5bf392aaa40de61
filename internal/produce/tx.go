package produce

import (
	"context"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Tx is a pgx.Tx that keeps its adds back. It sends them before its next statement, or in
// the round trip of its COMMIT. The server thus sees everything in the caller's order, and
// Tx need not keep track of savepoints.
//
// It does not embed pgx's transaction. A method that pgx adds must not compile until
// it sends the adds first.
type Tx struct {
	*transaction
	// inner is pgx's own, for the same savepoint. See [Tx.open].
	inner  pgx.Tx
	nested bool
	ended  bool
}

// Begin starts a transaction on the producers' pool.
func (p *Producer) Begin(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error) {
	conn, release, err := p.DB.Lend(ctx)
	if err != nil {
		return nil, err
	}
	inner, err := conn.BeginTx(ctx, opts)
	if err != nil {
		release(nil)
		return nil, err
	}
	return &Tx{inner: inner, transaction: &transaction{db: p.DB, conn: conn, release: release, plainCommit: opts.CommitQuery == ""}}, nil
}

func (t *Tx) isClosed() bool { return t.ended || t.release == nil }

// open returns the transaction to run a statement in, once the adds have been sent. After a
// COMMIT that carried adds, inner does not know that it is over, and its connection may be another's.
func (t *Tx) open(ctx context.Context) (pgx.Tx, error) {
	if t.isClosed() {
		return dbwrap.ClosedTx, nil
	}
	return t.inner, t.send(ctx)
}

// rollsBack matches a statement that starts by rolling back, after any comments. A comment ends
// at its first "*/". One with another inside does not match, so its statement gets the add's error.
var rollsBack = regexp.MustCompile(`(?i)^(\s|--[^\n]*\n|/\*([^*/]|/+[^*/]|\*+[^*/])*\*+/)*rollback\b`)

// openFor is open for a statement that may be ROLLBACK TO. That must work after an add that the
// server refuses, as it would on any transaction. It undoes the add, so the error no longer matters.
func (t *Tx) openFor(ctx context.Context, sql string) (pgx.Tx, error) {
	tx, err := t.open(ctx)
	if err != nil && t.isAborted() && rollsBack.MatchString(sql) {
		return tx, nil
	}
	return tx, err
}

// take is where an add comes in. If it keeps the add for later, stored is 0.
func (t *Tx) take(ctx context.Context, a *add) (stored int, err error) {
	if t.isClosed() {
		return 0, errs.Topic(a.topic, "add", pgx.ErrTxClosed)
	}
	// An add that is bound to fail is tried at once, and fails as it would on any transaction.
	mayWait := !t.lentOut && a.opts.IDs == nil && ctx.Err() == nil && t.isReady()
	if t.lastAdd = ctx; mayWait && t.unsent.keep(a) {
		return 0, nil
	}
	if err := t.send(ctx); err != nil {
		return 0, err
	}
	if mayWait && t.unsent.keep(a) {
		return 0, nil
	}
	t.owe(a)
	stored, err = a.insert(ctx, t.conn, notify.InsertWakeUp{})
	t.db.NoticeOn(t.conn, err)
	return stored, err
}

// Begin implements pgx.Tx.
func (t *Tx) Begin(ctx context.Context) (pgx.Tx, error) {
	tx, err := t.open(ctx)
	if err == nil {
		tx, err = tx.Begin(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &Tx{transaction: t.transaction, inner: tx, nested: true}, nil
}

// Commit implements pgx.Tx. If the adds fail, it rolls back and returns their error.
func (t *Tx) Commit(ctx context.Context) error {
	if t.isClosed() {
		return pgx.ErrTxClosed
	}
	if !t.nested && t.plainCommit && !t.unsent.isEmpty() && t.isReady() {
		return t.commitWithAdds(ctx)
	}
	if err := t.send(ctx); err != nil {
		_ = t.Rollback(ctx) // The adds' error is the one to know.
		return err
	}
	if t.ended = true; t.nested {
		return t.inner.Commit(ctx)
	}
	return t.commit(ctx, t.inner)
}

// Rollback implements pgx.Tx.
func (t *Tx) Rollback(ctx context.Context) error {
	if t.isClosed() {
		return pgx.ErrTxClosed
	}
	t.ended = true
	if !t.nested {
		return t.rollback(ctx, t.inner)
	}
	// The adds that are unsent came after every savepoint, so this undoes them all. But if it
	// fails, the writes that they belong to may still be there, and may yet commit.
	err := t.inner.Rollback(ctx)
	if err == nil {
		t.forgetAdds()
	}
	return err
}

// Exec implements pgx.Tx.
func (t *Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if o := offerIn(ctx, sql); o != nil {
		return pgconn.CommandTag{}, o.acceptFor(ctx, t)
	}
	tx, err := t.openFor(ctx, sql)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := tx.Exec(ctx, sql, args...)
	if tag.String() == "COMMIT" { // With AND CHAIN the transaction seems to go on.
		t.owed.Send()
	}
	return tag, err
}

// Query implements pgx.Tx.
func (t *Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	tx, err := t.openFor(ctx, sql)
	if err != nil {
		return dbwrap.FailedTx(err).Query(ctx, sql)
	}
	rows, err := tx.Query(ctx, sql, args...)
	return rowsIn{rows, t}, err
}

// rowsIn lets a transaction know when its connection is handed out by way of a query's rows.
type rowsIn struct {
	pgx.Rows
	tx *Tx
}

func (r rowsIn) Conn() *pgx.Conn {
	r.tx.lendOut()
	return r.Rows.Conn()
}

// QueryRow implements pgx.Tx.
func (t *Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if o := offerIn(ctx, sql); o != nil {
		return dbwrap.FailedRow{Err: o.acceptFor(ctx, t)}
	}
	tx, err := t.openFor(ctx, sql)
	if err != nil {
		return dbwrap.FailedRow{Err: err}
	}
	return tx.QueryRow(ctx, sql, args...)
}

// SendBatch implements pgx.Tx.
func (t *Tx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	var first string
	if b.Len() > 0 {
		first = b.QueuedQueries[0].SQL
	}
	tx, err := t.openFor(ctx, first)
	if err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	return tx.SendBatch(ctx, b)
}

// CopyFrom implements pgx.Tx.
func (t *Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	tx, err := t.open(ctx)
	if err != nil {
		return 0, err
	}
	return tx.CopyFrom(ctx, table, columns, source)
}

// Prepare implements pgx.Tx.
func (t *Tx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	tx, err := t.open(ctx)
	if err != nil {
		return nil, err
	}
	return tx.Prepare(ctx, name, sql)
}

// LargeObjects implements pgx.Tx. Their statements go straight to pgx's transaction.
func (t *Tx) LargeObjects() pgx.LargeObjects {
	if t.isClosed() {
		return dbwrap.ClosedTx.LargeObjects()
	}
	t.lendOut()
	return t.inner.LargeObjects()
}

// Conn implements pgx.Tx.
func (t *Tx) Conn() *pgx.Conn {
	t.lendOut()
	return t.conn
}
