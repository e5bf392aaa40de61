package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// A random program runs once on the pool's transaction, and once on the client's. Each step must
// give the same result, and both must leave the same messages in the same order.
func TestBeginDoesWhatPgxsTransactionDoes(t *testing.T) {
	onEveryConnection(t, func(t *testing.T, open func(...func(*pgxpool.Config)) *fixture) {
		long.Cases(t, "cache statement, direct", "exec, PgBouncer")
		f := open()
		ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
		t.Cleanup(cancel)
		f.ctx = ctx
		elsewhere := *f
		elsewhere.schema = pgtest.Schema(t)
		f = f.withBusiness()
		f.exec(`CREATE FUNCTION {schema}.announce() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN PERFORM {schema}.add_message('orders', 'row ' || NEW.name); RETURN NULL; END $$;
			CREATE TRIGGER announce AFTER INSERT ON {schema}.business FOR EACH ROW EXECUTE FUNCTION {schema}.announce()`)
		clients := []*fixture{f, f.start(pgoutbox.WithMaintenance(false)), elsewhere.withBusiness()}

		delivering := 0
		rapid.Check(t, func(rt *rapid.T) {
			program := drawProgram(rt)
			theirs, ours := runProgram(clients, f.pool.Begin, program), runProgram(clients, f.Begin, program)
			if !slices.Equal(ours, theirs) {
				rt.Fatalf("on Begin's transaction:\n%s\n\non pgx's:\n%s", strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
			}
			if slices.ContainsFunc(ours, func(line string) bool { return strings.HasPrefix(line, "stored") }) {
				delivering++
			}
		})
		equal(t, "some programs commit messages", delivering > 5, true)
	})
}

// txStep is one call, on the transaction or on one nested in it. It returns what the caller can see.
type txStep struct {
	name string
	run  func(r *txRun) string
}

// txRun is one run of a program.
type txRun struct {
	*fixture
	clients []*fixture
	// txs has the transaction, and then every one that was nested in it, ended or not.
	txs []pgx.Tx
}

// runProgram returns the result of each step, and then all that was committed, which it removes.
func runProgram(clients []*fixture, begin func(context.Context) (pgx.Tx, error), program []txStep) (results []string) {
	f := clients[0]
	tx, err := begin(f.ctx)
	noError(f.t, err)
	defer func() { _ = tx.Rollback(f.ctx) }()
	r := &txRun{fixture: f, clients: clients, txs: []pgx.Tx{tx}}
	for _, step := range program {
		results = append(results, step.name+": "+step.run(r))
	}
	for _, outbox := range []*fixture{f, clients[2]} {
		results = append(results, column[string](outbox, `WITH m AS (DELETE FROM {schema}.messages RETURNING *),
			w AS (DELETE FROM {schema}.waiting RETURNING *), d AS (DELETE FROM {schema}.dedup)
			SELECT concat_ws(' ', 'stored', place, topic, lane, key, headers, encode(payload, 'escape')) FROM (
				SELECT 'ready' AS place, id, topic, lane, key, headers, payload FROM m UNION ALL
				SELECT 'waiting', id, topic, lane, key, headers, payload FROM w) stored ORDER BY id`)...)
	}
	defer f.exec("DELETE FROM {schema}.business")
	return append(results, f.business()...)
}

// errorKind is what of an error must be the same on both transactions.
func errorKind(err error) string {
	for _, known := range []error{nil, pgx.ErrTxClosed, pgx.ErrTxCommitRollback, context.Canceled} {
		if errors.Is(err, known) {
			return fmt.Sprint(known)
		}
	}
	if code := dbwrap.Code(err); code != "" {
		return code
	}
	return err.Error()
}

func drawProgram(rt *rapid.T) []txStep {
	var program []txStep
	for i := range rapid.IntRange(1, 25).Draw(rt, "steps") {
		program = append(program, drawStep(rt, fmt.Sprint(i), true)...)
	}
	// Mostly there is an add for the end to carry.
	if rapid.IntRange(0, 3).Draw(rt, "last add") > 0 {
		program = append(program, drawAdd(rt, "last", 0))
	}
	end := onTx("commit", 0, func(r *txRun, tx pgx.Tx) error { return tx.Commit(r.ctx) })
	if rapid.IntRange(0, 7).Draw(rt, "end") == 7 {
		end = onTx("roll back", 0, func(r *txRun, tx pgx.Tx) error { return tx.Rollback(r.ctx) })
	}
	return slices.Concat(program, []txStep{end}, drawStep(rt, "after the end", false), []txStep{end})
}

// onTx makes a step on one of the transactions: the outermost for level 0, and the newest for level -1.
func onTx(name string, level int, call func(r *txRun, tx pgx.Tx) error) txStep {
	return txStep{fmt.Sprint(name, " at ", level), func(r *txRun) string {
		return errorKind(call(r, r.txs[(level+len(r.txs))%len(r.txs)]))
	}}
}

func execStep(sql string) txStep {
	return onTx(sql, 0, func(r *txRun, tx pgx.Tx) error {
		_, err := tx.Exec(r.ctx, r.sql(sql))
		return err
	})
}

// drawContext returns a run's own context, or now and then one that has ended.
func drawContext(rt *rapid.T) (name string, of func(r *txRun) context.Context) {
	if rapid.IntRange(0, 3).Draw(rt, "context") == 3 {
		return ", too late", func(*txRun) context.Context { return ended() }
	}
	return "", func(r *txRun) context.Context { return r.ctx }
}

func drawStep(rt *rapid.T, name string, isOpen bool) []txStep {
	level := rapid.SampledFrom([]int{0, 0, -1, -1, 1, 2}).Draw(rt, "level")
	kinds := []string{"add", "add", "add", "statement", "write", "begin", "end", "nested", "nested"}
	if isOpen { // Afterwards the connection is no longer the caller's to use.
		kinds = append(kinds, "savepoint", "savepoint", "failure", "failure")
	}
	switch rapid.SampledFrom(kinds).Draw(rt, "kind") {
	case "add":
		return []txStep{drawAdd(rt, name, level)}
	case "statement":
		return []txStep{drawStatement(rt, name, level)}
	case "write":
		when, ctxOf := drawContext(rt)
		return []txStep{onTx("write and add "+name+when, level, func(r *txRun, tx pgx.Tx) error {
			_, err := tx.Exec(ctxOf(r), r.sql("INSERT INTO {schema}.business VALUES ($1)"), name)
			return errors.Join(err, r.AddMessages(ctxOf(r), tx, topic, plain("for "+name)))
		})}
	case "begin":
		return []txStep{beginStep(level)}
	case "end":
		return []txStep{drawNestedEnd(rt, level)}
	case "nested":
		return []txStep{beginStep(level), drawAdd(rt, name, -1), drawNestedEnd(rt, -1)}
	case "savepoint":
		return []txStep{drawSavepointCommand(rt, "SAVEPOINT a"), drawAdd(rt, name, level),
			drawSavepointCommand(rt, rapid.SampledFrom([]string{"ROLLBACK TO a", "RELEASE a", "SAVEPOINT b"}).Draw(rt, "command"))}
	default:
		return drawFailure(rt, name)
	}
}

func beginStep(level int) txStep {
	return onTx("begin", level, func(r *txRun, tx pgx.Tx) error {
		nested, err := tx.Begin(r.ctx)
		if err == nil {
			r.txs = append(r.txs, nested)
		}
		return err
	})
}

func drawNestedEnd(rt *rapid.T, level int) txStep {
	name, end := "roll back", pgx.Tx.Rollback
	if rapid.Bool().Draw(rt, "commit") {
		name, end = "commit", pgx.Tx.Commit
	}
	when, ctxOf := drawContext(rt)
	return onTx(name+when, level, func(r *txRun, tx pgx.Tx) error {
		if tx == r.txs[0] {
			return nil
		}
		return end(tx, ctxOf(r))
	})
}

func drawAdd(rt *rapid.T, name string, level int) txStep {
	to, client := rapid.SampledFrom([]string{topic, "other"}).Draw(rt, "topic"), rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(rt, "client")
	way := rapid.SampledFrom([]string{"directly", "directly", "wrapped", "in a context", "with ids"}).Draw(rt, "way")
	msgs := rapid.SliceOfN(rapid.SampledFrom(slices.Concat(plain("a", "b", "c"), everyKind("d"), everyKind("e"))), 1, 3).Draw(rt, "messages")
	return txStep{fmt.Sprintf("add %s to %s at %d, by client %d %s", name, to, level, client, way), func(r *txRun) string {
		tx, outbox, own := r.txs[(level+len(r.txs))%len(r.txs)], r.clients[client], slices.Clone(msgs)
		for i := range own {
			own[i].Payload = fmt.Appendf(nil, "%s %s", name, own[i].Payload)
			defer clear(own[i].Payload) // A caller may use its buffers again.
		}
		var ids []int64
		var err error
		switch way {
		case "directly":
			err = outbox.AddMessages(r.ctx, tx, to, own)
		case "wrapped":
			err = outbox.AddMessages(r.ctx, usersTx{tx}, to, own)
		case "in a context":
			err = outbox.AddFromContext(pgoutbox.ContextWithTx(r.ctx, tx), to, own)
		default:
			err = outbox.AddMessages(r.ctx, usersTx{tx}, to, own, pgoutbox.WithAddedIDs(&ids))
		}
		return fmt.Sprint(errorKind(err), ", ids: ", len(ids))
	}}
}

// drawStatement uses each method that reaches the server. Those that read see what has been added.
func drawStatement(rt *rapid.T, name string, level int) txStep {
	const count = "SELECT (SELECT count(*) FROM {schema}.messages) + (SELECT count(*) FROM {schema}.waiting)"
	method := rapid.SampledFrom([]string{"QueryRow", "Query", "SendBatch", "CopyFrom", "Prepare"}).Draw(rt, "method")
	return txStep{fmt.Sprint(method, " at ", level), func(r *txRun) string {
		tx := r.txs[(level+len(r.txs))%len(r.txs)]
		var n int64
		var err error
		switch method {
		case "QueryRow":
			err = tx.QueryRow(r.ctx, r.sql(count)).Scan(&n)
		case "Query":
			rows, _ := tx.Query(r.ctx, r.sql(count))
			n, err = pgx.CollectExactlyOneRow(rows, pgx.RowTo[int64])
		case "SendBatch":
			var batch pgx.Batch
			batch.Queue(r.sql(count)).QueryRow(func(row pgx.Row) error { return row.Scan(&n) })
			batch.Queue(r.sql("INSERT INTO {schema}.business VALUES ($1)"), name)
			err = tx.SendBatch(r.ctx, &batch).Close()
		case "CopyFrom":
			n, err = tx.CopyFrom(r.ctx, pgx.Identifier{r.schema, "business"}, []string{"name"}, pgx.CopyFromRows([][]any{{name}}))
		default:
			_, err = tx.Prepare(r.ctx, "", "SELECT 1")
		}
		return fmt.Sprint(errorKind(err), ", ", n)
	}}
}

// drawSavepointCommand runs sql in a way that the transaction may or may not see.
func drawSavepointCommand(rt *rapid.T, sql string) txStep {
	switch rapid.IntRange(0, 9).Draw(rt, "by") {
	case 9:
		return onTx(sql+" on the connection", 0, func(r *txRun, tx pgx.Tx) error {
			_, err := tx.Conn().Exec(r.ctx, sql)
			return err
		})
	case 7, 8:
		return onTx(sql+" in a batch", 0, func(r *txRun, tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue(sql)
			return tx.SendBatch(r.ctx, &batch).Close()
		})
	default:
		return execStep(sql)
	}
}

// drawFailure has something fail after a savepoint, and mostly goes back there.
func drawFailure(rt *rapid.T, name string) []txStep {
	steps := []txStep{execStep("SAVEPOINT f"), drawAdd(rt, name, 0)}
	switch rapid.IntRange(0, 4).Draw(rt, "failure") {
	case 0:
		steps = append(steps, execStep("SELECT 1 / 0"), drawAdd(rt, name+" again", 0))
	case 1: // This one shows at COMMIT.
		steps = append(steps, execStep("INSERT INTO {schema}.business VALUES ('twice'), ('twice')"))
	case 2: // The add's error comes from the add on pgx's transaction, and from the next call on ours.
		steps = append(steps, onTx("a refused add, and a statement", 0, func(r *txRun, tx pgx.Tx) error {
			addErr := r.AddMessages(r.ctx, tx, topic, plain(refused))
			_, err := tx.Exec(r.ctx, "SELECT 1")
			return cmp.Or(addErr, err)
		}))
	default: // On ours it never shows.
		steps = append(steps, onTx("a refused add", 0, func(r *txRun, tx pgx.Tx) error {
			_ = r.AddMessages(r.ctx, tx, topic, plain(refused))
			return nil
		}), drawSavepointCommand(rt, rapid.SampledFrom([]string{"ROLLBACK TO f", "/* undo */\n-- it\n rollback to f"}).Draw(rt, "undo")))
	}
	if rapid.IntRange(0, 5).Draw(rt, "recover") < 5 {
		steps = append(steps, execStep("ROLLBACK TO f"))
	}
	return steps
}
