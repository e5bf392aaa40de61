package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

func TestAddsRideOnTheCommit(t *testing.T) {
	onEveryConnection(t, func(t *testing.T, open func(...func(*pgxpool.Config)) *fixture) {
		long.Cases(t, "cache statement, direct", "exec, PgBouncer")
		var trips atomic.Int64
		f := open(poolSize(1), countingTrips(&trips)).withBusiness()
		other := f.start(pgoutbox.WithMaintenance(false))
		for name, add := range map[string]func(tx pgx.Tx, dedupKey string) error{
			"one":           func(tx pgx.Tx, _ string) error { return f.AddMessages(f.ctx, tx, topic, plain("x")) },
			"every kind":    func(tx pgx.Tx, key string) error { return f.AddMessages(f.ctx, tx, topic, everyKind(key)) },
			"wrapped":       func(tx pgx.Tx, _ string) error { return f.AddMessages(f.ctx, usersTx{tx}, topic, plain("x")) },
			"wrapped dedup": func(tx pgx.Tx, key string) error { return f.AddMessages(f.ctx, usersTx{tx}, topic, unique(key+"'")) },
			"in a context": func(tx pgx.Tx, _ string) error {
				return f.AddFromContext(pgoutbox.ContextWithTx(f.ctx, tx), topic, plain("x"))
			},
			"two topics and clients": func(tx pgx.Tx, _ string) error {
				return errors.Join(f.AddMessages(f.ctx, tx, "a", plain("x", "y")), other.AddMessages(f.ctx, tx, "b", keyed("k", "z")))
			},
		} {
			for round := range 2 { // The first use of a statement may also prepare it.
				stored, before := f.pending(), trips.Load()
				noError(t, pgx.BeginFunc(f.ctx, f.Client, func(tx pgx.Tx) error { return add(tx, fmt.Sprint(name, round)) }))
				if cost := trips.Load() - before; round == 1 {
					equal(t, name+": round trips, with BEGIN and COMMIT", cost, 2)
				}
				equal(t, name+": stored", f.pending() > stored, true)
			}
		}
	})
}

func TestAddsGoAtOnceWhereTheyCannotWait(t *testing.T) {
	var trips atomic.Int64
	f := withoutClient(t, poolSize(1), countingTrips(&trips)).withBusiness()
	for name, c := range map[string]struct {
		before  func(tx pgx.Tx)
		opt     pgoutbox.AddOpt
		padding int
	}{
		"after Conn":         {before: func(tx pgx.Tx) { tx.Conn() }},
		"after LargeObjects": {before: func(tx pgx.Tx) { tx.LargeObjects() }},
		"after the rows' Conn": {before: func(tx pgx.Tx) {
			rows, _ := tx.Query(f.ctx, "SELECT 1")
			rows.Conn()
			rows.Close()
		}},
		"with ids":  {opt: pgoutbox.WithAddedIDs(new([]int64))},
		"too large": {padding: 1 << 20},
	} {
		tx, last := f.ownTx(), "last"+strings.Repeat(" ", c.padding)
		if f.addIn(tx, "first"); c.before != nil {
			c.before(tx)
		}
		before := trips.Load()
		noError(t, f.AddMessages(f.ctx, tx, topic, plain(last), c.opt))
		equal(t, name+": something was sent", trips.Load() > before, true)
		before = trips.Load()
		f.execIn(tx, "SELECT 1")
		equal(t, name+": round trips of the next statement", trips.Load()-before, 1)
		noError(t, tx.Commit(f.ctx))
		equal(t, name+": both arrive in order", slices.Equal(payloads(f.drain(topic)), []string{"first", last}), true)
	}
}

func TestErrorOfAnAddComesFromTheNextCall(t *testing.T) {
	onEveryConnection(t, func(t *testing.T, open func(...func(*pgxpool.Config)) *fixture) {
		long.Cases(t, "cache statement, direct", "exec, PgBouncer")
		f := open(poolSize(1)).withBusiness()
		opened := f.pool.Stat().NewConnsCount()
		for name, next := range map[string]func(tx pgx.Tx) error{
			"Commit":   func(tx pgx.Tx) error { return tx.Commit(f.ctx) },
			"Exec":     func(tx pgx.Tx) error { _, err := tx.Exec(f.ctx, "SELECT 1"); return err },
			"Query":    func(tx pgx.Tx) error { rows, _ := tx.Query(f.ctx, "SELECT 1"); rows.Close(); return rows.Err() },
			"QueryRow": func(tx pgx.Tx) error { return tx.QueryRow(f.ctx, "SELECT 1").Scan(new(int)) },
			"Begin":    func(tx pgx.Tx) error { _, err := tx.Begin(f.ctx); return err },
			"Prepare":  func(tx pgx.Tx) error { _, err := tx.Prepare(f.ctx, "", "SELECT 1"); return err },
			"SendBatch": func(tx pgx.Tx) error {
				return tx.SendBatch(f.ctx, &pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: "SELECT 1"}}}).Close()
			},
			"CopyFrom": func(tx pgx.Tx) error {
				_, err := tx.CopyFrom(f.ctx, pgx.Identifier{f.schema, "business"}, []string{"name"}, pgx.CopyFromRows(nil))
				return err
			},
			"Commit after Conn": func(tx pgx.Tx) error { tx.Conn(); return tx.Commit(f.ctx) },
		} {
			tx := f.ownTx()
			f.execIn(tx, "INSERT INTO {schema}.business VALUES ('a')")
			f.addIn(tx, "good", refused)
			err := next(tx)
			equal(t, name+": SQLSTATE", dbwrap.Code(err), checkViolation)
			mentions(t, err, `pgoutbox: topic "orders": add`)
			if strings.HasPrefix(name, "Commit") {
				isError(t, tx.Commit(f.ctx), pgx.ErrTxClosed)
			} else {
				isError(t, tx.Commit(f.ctx), pgx.ErrTxCommitRollback)
			}
		}
		equal(t, "rows and messages", len(f.business())+f.pending(), 0)
		equal(t, "connections that were replaced", f.pool.Stat().NewConnsCount(), opened)
	})
}

func TestErrorOfTheCommitComesBackAsFromPgx(t *testing.T) {
	onEveryConnection(t, func(t *testing.T, open func(...func(*pgxpool.Config)) *fixture) {
		long.Cases(t, "cache describe, PgBouncer")
		f := open().withBusiness()
		for _, msgs := range [][]pgoutbox.MessageOpts{plain("a"), unique("a")} {
			tx := f.ownTx()
			f.execIn(tx, "INSERT INTO {schema}.business VALUES ('twice'), ('twice')")
			noError(t, f.AddMessages(f.ctx, tx, topic, msgs))
			err := tx.Commit(f.ctx)
			equal(t, "the error's type", fmt.Sprintf("%T", err), fmt.Sprintf("%T", &pgconn.PgError{}))
			equal(t, "SQLSTATE", dbwrap.Code(err), "23505")
		}
		equal(t, "messages", f.pending(), 0)
	})
}

func TestFailedAddUndoesOnlyItsNestedTransaction(t *testing.T) {
	f := withoutClient(t).withBusiness()
	tx := f.ownTx()
	f.addIn(tx, "before")
	fail := func(ctx context.Context) error {
		f.execIn(tx, "INSERT INTO {schema}.business VALUES ('undone')")
		return f.AddFromContext(ctx, topic, plain("undone", refused))
	}
	err := pgx.BeginFunc(f.ctx, tx, func(nested pgx.Tx) error { return fail(pgoutbox.ContextWithTx(f.ctx, nested)) })
	equal(t, "SQLSTATE from the nested commit", dbwrap.Code(err), checkViolation)

	event := uuid.New()
	_, err = f.HandleOnce(f.ctx, tx, "billing", event, fail)
	equal(t, "SQLSTATE from HandleOnce", dbwrap.Code(err), checkViolation)
	_, err = f.HandleOnce(f.ctx, tx, "billing", event, func(ctx context.Context) error { return errors.Join(fail(ctx), errBoom) })
	isError(t, err, errBoom)
	_, err = f.HandleOnce(f.ctx, tx, "billing", event, func(ctx context.Context) error {
		f.addIn(tx, "undone with the outer handler")
		_, err := f.HandleOnce(ctx, tx, "shipping", event, func(ctx context.Context) error { return errors.Join(fail(ctx), errBoom) })
		return err
	})
	isError(t, err, errBoom)
	ran, err := f.HandleOnce(f.ctx, tx, "billing", event, func(ctx context.Context) error { return f.AddFromContext(ctx, topic, plain("handled")) })
	noError(t, err)
	equal(t, "the event was still new", ran, true)

	f.addIn(tx, "after")
	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "before", "handled", "after")
	sequence(t, "business", f.business())
}

func TestCommitThatNeverStartsCommitsNothing(t *testing.T) {
	f := withoutClient(t, poolSize(1)).withBusiness()
	tx := f.ownTx()
	f.execIn(tx, "INSERT INTO {schema}.business VALUES ('a')")
	f.addIn(tx, "a")
	isError(t, tx.Commit(ended()), context.Canceled)
	isError(t, tx.Rollback(f.ctx), pgx.ErrTxClosed)
	equal(t, "rows and messages", len(f.business())+f.pending(), 0)
}

func TestConnWaitsForAnAddNoLongerThanItsContext(t *testing.T) {
	f := withoutClient(t).withBusiness()
	noError(t, f.AddMessages(f.ctx, f.begin(), topic, unique("taken")))
	tx := f.ownTx()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	noError(t, f.AddMessages(ctx, tx, topic, unique("taken")))
	done := async(func() error { tx.Conn(); return tx.Commit(f.ctx) })
	f.waitBlocked()
	cancel()
	isError(t, await(t, "Conn", done), context.Canceled)
}

func TestEndedTransactionLeavesItsConnectionAlone(t *testing.T) {
	f := withoutClient(t, poolSize(1)).withBusiness()
	tx := f.ownTx()
	nested, err := tx.Begin(f.ctx)
	noError(t, err)
	f.addIn(nested, "a")
	noError(t, tx.Commit(f.ctx))

	next := f.ownTx() // It has the same connection.
	for _, over := range []pgx.Tx{tx, nested} {
		objects := over.LargeObjects()
		_, err = objects.Create(f.ctx, 0)
		isError(t, err, pgx.ErrTxClosed)
		isError(t, over.Rollback(f.ctx), pgx.ErrTxClosed)
		isError(t, f.AddMessages(f.ctx, over, topic, plain("late")), pgx.ErrTxClosed)
	}
	f.addIn(next, "b")
	noError(t, next.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "a", "b")
}

func TestAddWhileRowsAreOpenFailsAsOnPgx(t *testing.T) {
	f := withoutClient(t).withBusiness()
	tx := f.ownTx()
	rows, _ := tx.Query(f.ctx, "SELECT generate_series(1, 3)")
	mentions(t, f.AddMessages(f.ctx, tx, topic, plain("busy")), "conn busy")
	rows.Close()
	f.addIn(tx, "free")
	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "free")
}

func TestBeginTxTakesEveryOption(t *testing.T) {
	f := withoutClient(t).withBusiness()
	noError(t, pgx.BeginTxFunc(f.ctx, f.Client, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
		return tx.QueryRow(f.ctx, "SELECT WHERE current_setting('transaction_isolation') = 'serializable'").Scan()
	}))
	add := func(tx pgx.Tx) error { return f.AddMessages(f.ctx, tx, topic, plain("a")) }
	err := pgx.BeginTxFunc(f.ctx, f.Client, pgx.TxOptions{AccessMode: pgx.ReadOnly}, add)
	equal(t, "SQLSTATE", dbwrap.Code(err), dbwrap.ReadOnly)

	noError(t, pgx.BeginTxFunc(f.ctx, f.Client, pgx.TxOptions{CommitQuery: "PREPARE TRANSACTION '" + f.schema + "'"}, add))
	before := f.pending()
	f.exec("COMMIT PREPARED '" + f.schema + "'")
	sequence(t, "messages before and after COMMIT PREPARED", []int{before, f.pending()}, 0, 1)

	_, err = f.BeginTx(f.ctx, pgx.TxOptions{BeginQuery: "BEGIN NONSENSE"})
	mentions(t, err, "syntax error")
}

func TestCommitRecoversFromDeallocate(t *testing.T) {
	f := withoutClient(t, poolSize(1)).withBusiness()
	add := func() error {
		return pgx.BeginFunc(f.ctx, f.Client, func(tx pgx.Tx) error { return f.AddMessages(f.ctx, tx, topic, plain("a")) })
	}
	noError(t, add())
	f.exec("DEALLOCATE ALL")
	noError(t, f.tryAdd(topic, plain("on the pool's transaction")))
	equal(t, "SQLSTATE", dbwrap.Code(add()), "26000")
	noError(t, add())
}

// queryLog is a tracer of queries only, as most are.
type queryLog struct{ ended syncBuffer }

type tracedSQL struct{}

func (*queryLog) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if strings.Contains(data.SQL, "INSERT") {
		data.SQL = "insert"
	}
	return context.WithValue(ctx, tracedSQL{}, data.SQL)
}

func (l *queryLog) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	fmt.Fprintf(&l.ended, "%s: %q %s\n", ctx.Value(tracedSQL{}), data.CommandTag, errorKind(data.Err))
}

func TestTracerSeesWhatItWouldOnPgxsTransaction(t *testing.T) {
	for _, mode := range queryModes {
		t.Run(mode.String(), func(t *testing.T) {
			long.Cases(t, "cache describe")
			var log queryLog
			f := withoutClient(t, queryMode(mode), func(c *pgxpool.Config) { c.ConnConfig.Tracer = &log }).withBusiness()
			trace := func(db interface {
				Begin(context.Context) (pgx.Tx, error)
			}, statement string) string {
				before := len(log.ended.String())
				_ = pgx.BeginFunc(f.ctx, db, func(tx pgx.Tx) error { // The trace has any error.
					f.execIn(tx, statement)
					return f.AddMessages(f.ctx, tx, topic, plain("a"))
				})
				return log.ended.String()[before:]
			}
			for _, statement := range []string{"SELECT 1", "INSERT INTO {schema}.business VALUES ('twice'), ('twice')"} {
				if statement != "SELECT 1" && mode == pgx.QueryExecModeSimpleProtocol {
					continue // There the add and the commit are one query, so both have the commit's error.
				}
				theirs := trace(f.pool, statement)
				equal(t, "queries", strings.Count(theirs, "\n"), 4)
				equal(t, "the trace", trace(f.Client, statement), theirs)
			}
		})
	}
}

func TestObserverLearnsHowEachGatheredAddEnded(t *testing.T) {
	events := &eventLog{headers: map[string]string{"trace": "1"}}
	f := withoutClient(t).withBusiness(pgoutbox.WithObserver(events))
	tx := f.ownTx()
	noError(t, f.AddMessages(f.ctx, tx, topic, unique("a", "b")))
	noError(t, f.AddMessages(f.ctx, usersTx{tx}, topic, unique("b", "c", "a")))
	noError(t, f.AddMessages(f.ctx, tx, "other", unique("a")))
	equal(t, "adds that have finished before the commit", len(events.spans), 0)
	noError(t, tx.Commit(f.ctx))

	tx = f.ownTx()
	f.addIn(tx, "rolled back")
	noError(t, tx.Rollback(f.ctx))
	tx = f.ownTx()
	f.addIn(tx, refused)
	mentions(t, tx.Commit(f.ctx), "check constraint")
	sequence(t, "spans", events.spans, "add orders 2 of 2, failed false", "add orders 1 of 3, failed false", "add other 1 of 1, failed false",
		"add orders 0 of 1, failed false", "add orders 0 of 1, failed true")
	equal(t, "trace header", f.drain("other")[0].Headers["trace"], "1")
}

func TestDelayCountsFromTheAddThoughItIsSentLater(t *testing.T) {
	f := withoutClient(t).withBusiness()
	tx := f.ownTx()
	noError(t, f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: []byte("a"), Delay: time.Hour}}))
	added := scalar[time.Time](f, "SELECT clock_timestamp() FROM pg_sleep(0.1)")
	noError(t, tx.Commit(f.ctx))
	// Had it counted from the commit, it would be due an hour after it was stored.
	early := scalar[time.Duration](f, "SELECT inserted_at + interval '1 hour' - due_at FROM {schema}.waiting")
	equal(t, "the wait for the commit was taken off", early >= 50*time.Millisecond, true)
	equal(t, "it is still delayed", scalar[bool](f, "SELECT due_at > $1 FROM {schema}.waiting", added.Add(time.Hour/2)), true)
}

func TestOutboxtestSeesGatheredAdds(t *testing.T) {
	f := withoutClient(t).withBusiness()
	tx := f.ownTx()
	f.addIn(tx, "a", "b")
	outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, topic, outboxtest.WithSchema(f.schema)), "a", "b")
}

// tenantTx runs a statement of its own before each of the user's, and may change theirs.
type tenantTx struct {
	pgx.Tx
	comment string
}

func (t tenantTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if _, err := t.Tx.Exec(ctx, "SET LOCAL app.tenant = 'a'"); err != nil {
		return pgconn.CommandTag{}, err
	}
	return t.Tx.Exec(ctx, t.comment+sql, args...)
}

func TestWrapperThatRunsOrRewritesStatementsLosesNothing(t *testing.T) {
	f := withoutClient(t).withBusiness()
	f.exec("ALTER TABLE {schema}.messages ADD CHECK (current_setting('app.tenant') = 'a')")
	tx := f.ownTx()
	for _, comment := range []string{"", "/* rewritten */", ""} {
		f.addIn(tenantTx{tx, comment}, "with "+comment)
	}
	noError(t, tx.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "with ", "with /* rewritten */", "with ")
}
