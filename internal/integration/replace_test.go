package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

// reminder makes a message with a replace key, which never comes due.
func reminder(key, payload string) pgoutbox.MessageOpts {
	return pgoutbox.MessageOpts{ReplaceKey: key, Payload: []byte(payload), Delay: never}
}

// dueReminder makes one that is due at once.
func dueReminder(key, payload string) pgoutbox.MessageOpts {
	return pgoutbox.MessageOpts{ReplaceKey: key, Payload: []byte(payload), DeliverAt: time.Unix(0, 0)}
}

// waitingPayloads lists the waiting messages of all topics, oldest first.
func (f *fixture) waitingPayloads() []string {
	f.t.Helper()
	return column[string](f, "SELECT convert_from(substr(payload, 1, 20), 'UTF8') FROM {schema}.waiting ORDER BY id")
}

func (f *fixture) replaceIn(tx pgx.Tx, msgs ...pgoutbox.MessageOpts) {
	f.t.Helper()
	noError(f.t, f.AddMessages(f.ctx, tx, topic, msgs))
}

func (f *fixture) cancelIn(tx pgx.Tx, key string) bool {
	f.t.Helper()
	found, err := f.Cancel(f.ctx, tx, topic, key)
	noError(f.t, err)
	return found
}

// cancel commits a Cancel on the usual topic.
func (f *fixture) cancel(key string) bool {
	f.t.Helper()
	tx := f.begin()
	found := f.cancelIn(tx, key)
	noError(f.t, tx.Commit(f.ctx))
	return found
}

func TestReplaceAndCancelTouchOnlyTheirTopicAndKey(t *testing.T) {
	onEveryConnection(t, func(t *testing.T, open func(...func(*pgxpool.Config)) *fixture) {
		long.Cases(t, "cache statement, direct", "exec, PgBouncer")
		f := open().start()
		const awkward = `{"a,b"} \x00 'é' NULL $1 %`
		urgent := reminder(awkward, "urgent")
		urgent.Priority = 3
		f.add("other", reminder(awkward, "other topic"))
		f.add(topic, urgent, reminder("NULL", "other key"), reminder("", "no key"), reminder("", "no key"))

		noError(t, pgx.BeginFunc(f.ctx, f, func(tx pgx.Tx) error { f.replaceIn(tx, reminder(awkward, "moved")); return nil }))
		sequence(t, "waiting", f.waitingPayloads(), "other topic", "other key", "no key", "no key", "moved")
		equal(t, "found", f.cancel(awkward), true)
		equal(t, "found again", f.cancel(awkward), false)
		sequence(t, "waiting", f.waitingPayloads(), "other topic", "other key", "no key", "no key")
		equal(t, "keys", f.rows("replace_keys"), 2)
	})
}

func TestReplaceAndCancelShareTheTransactionsFate(t *testing.T) {
	f := setup(t)
	for _, begin := range []func() pgx.Tx{f.begin, f.ownTx} {
		f.add(topic, dueReminder("a", "a1"), dueReminder("b", "b1"))
		tx := begin()
		f.replaceIn(tx, dueReminder("a", "rolled back"))
		equal(t, "found", f.cancelIn(tx, "b"), true)
		sequence(t, "deliveries while it is open", payloads(f.drain(topic)))
		noError(t, tx.Rollback(f.ctx))

		tx = begin()
		f.replaceIn(tx, dueReminder("a", "a2"))
		nested, err := tx.Begin(f.ctx)
		noError(t, err)
		equal(t, "found its own", f.cancelIn(nested, "a"), true)
		f.replaceIn(nested, dueReminder("b", "rolled back"))
		noError(t, nested.Rollback(f.ctx))
		noError(t, tx.Commit(f.ctx))
		sequence(t, "deliveries", payloads(f.drain(topic)), "b1", "a2")
	}
}

func TestLastUseOfAReplaceKeyWins(t *testing.T) {
	f := setup(t)
	ids := f.add(topic, reminder("a", "a1"), reminder("b", "b1"), plain("ready")[0], reminder("a", "a2"))
	sequence(t, "ids", ids, 1, 2, 3, 4)
	sequence(t, "waiting", f.waitingPayloads(), "b1", "a2")

	for _, begin := range []func() pgx.Tx{f.begin, f.ownTx} {
		tx := begin()
		f.replaceIn(tx, reminder("a", "a3"), reminder("b", "b2"))
		noError(t, f.AddMessages(f.ctx, tx, "other", []pgoutbox.MessageOpts{reminder("a", "other topic")}))
		noError(t, f.AddFromContext(pgoutbox.ContextWithTx(f.ctx, tx), topic, []pgoutbox.MessageOpts{reminder("a", "a4")}))
		equal(t, "found", f.cancelIn(usersTx{tx}, "b"), true)
		f.replaceIn(usersTx{tx}, reminder("b", "b3"))
		outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, topic, outboxtest.WithSchema(f.schema)), "a4", "b3")
		noError(t, tx.Commit(f.ctx))
		sequence(t, "waiting", f.waitingPayloads(), "other topic", "a4", "b3")
	}
}

func TestDroppedDuplicateReplacesNothing(t *testing.T) {
	f := setup(t)
	once := func(dedupKey, payload string) pgoutbox.MessageOpts {
		msg := reminder("a", payload)
		msg.DedupKey = dedupKey
		return msg
	}
	f.add(topic, once("1", "first"))
	equal(t, "ids of a repeat", len(f.add(topic, once("1", "repeat"))), 0)
	equal(t, "id of a repeat in SQL", f.addInSQL(`'orders', 'repeat', delay => '1h', dedup_key => '1', replace_key => 'a'`), 0)
	sequence(t, "waiting", f.waitingPayloads(), "first")

	f.add(topic, once("2", "second"), once("2", "repeat"), once("1", "repeat"))
	sequence(t, "waiting", f.waitingPayloads(), "second")
	equal(t, "found", f.cancel("a"), true)
}

func TestHookMaySetTheReplaceKey(t *testing.T) {
	f := setup(t, pgoutbox.WithAddHook(func(_ context.Context, _ string, msg *pgoutbox.MessageOpts) (bool, error) {
		msg.ReplaceKey = "a"
		return string(msg.Payload) != "dropped", nil
	}))
	for _, payload := range []string{"first", "second", "dropped"} {
		f.add(topic, reminder("", payload))
	}
	sequence(t, "waiting", f.waitingPayloads(), "second")
}

// Each statement has one key. Were they locked statement by statement, this add would hold b while it waits for a.
func TestAddOfSeveralStatementsLocksItsReplaceKeysInOrder(t *testing.T) {
	long.Test(t, "it adds 34 MiB")
	f := setup(t)
	large := func(key string) pgoutbox.MessageOpts {
		return reminder(key, strings.Repeat(key, 17<<20))
	}
	first, second := f.begin(), f.sqlTx()
	f.replaceIn(first, reminder("a", "replaced"))
	added := async(func() error {
		return f.AddMessagesSQL(f.ctx, second, topic, []pgoutbox.MessageOpts{large("b"), large("a")})
	})
	f.waitBlocked()
	f.replaceIn(first, reminder("b", "replaced"))
	noError(t, first.Commit(f.ctx))
	noError(t, await(t, "the large add", added))
	noError(t, second.Commit())
	sequence(t, "waiting", f.waitingPayloads(), strings.Repeat("b", 20), strings.Repeat("a", 20))
}

func TestBadReplaceKeyIsRefusedBeforeTheTransactionIsTouched(t *testing.T) {
	f := setup(t)
	tx := f.begin()
	longest := strings.Repeat("é", 512)
	for key, problem := range map[string]string{longest + "x": "1025 bytes", "a\x00": "NUL", "\xff": "UTF-8"} {
		err := f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{reminder("fine", "x"), reminder(key, "x")})
		isError(t, err, pgoutbox.ErrInvalidMessage)
		mentions(t, err, "replace key", problem)
		_, err = f.Cancel(f.ctx, tx, topic, key)
		isError(t, err, pgoutbox.ErrInvalidMessage)
		mentions(t, err, "replace key", problem)
	}
	err := f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: []byte("x"), ReplaceKey: "a"}})
	isError(t, err, pgoutbox.ErrInvalidMessage)
	mentions(t, err, "needs Delay or DeliverAt")
	_, err = f.Cancel(f.ctx, tx, topic, "")
	mentions(t, err, "must not be empty")
	_, err = f.Cancel(f.ctx, tx, "", "a")
	isError(t, err, pgoutbox.ErrInvalidTopic)
	_, err = f.Cancel(f.ctx, nil, topic, "a")
	isError(t, err, pgoutbox.ErrNoTransaction)

	f.replaceIn(tx, reminder(longest, "kept"))
	noError(t, tx.Commit(f.ctx))
	sequence(t, "waiting", f.waitingPayloads(), "kept")
	_, err = f.Cancel(f.ctx, tx, topic, longest)
	isError(t, err, pgx.ErrTxClosed)
}

func TestStaleReplaceKeyDoesNotRemoveAMessageWithTheSameID(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	ids := f.add(topic, reminder("a", "lost"), reminder("b", "lost"))
	f.exec("TRUNCATE {schema}.waiting; ALTER SEQUENCE {schema}.message_ids RESTART")
	sequence(t, "ids", f.add(topic, reminder("", "unrelated"), reminder("c", "c1")), ids...)

	equal(t, "found", f.cancel("a"), false)
	f.add(topic, reminder("b", "b1"))
	sequence(t, "waiting", f.waitingPayloads(), "unrelated", "c1", "b1")

	f.truncate("")
	f.add(topic, reminder("b", "b2"))
	f.addInSQL(`'orders', 'b3', delay => '1h', replace_key => 'b'`)
	sequence(t, "waiting in an emptied schema", f.waitingPayloads(), "b3")
}

func TestReplaceCostIgnoresTheBacklogAndItsStatistics(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	// Statistics of a table that has pages and no rows make every index look as good as the primary key.
	f.exec(`ALTER TABLE {schema}.waiting SET (autovacuum_enabled = off);
		SELECT {schema}.add_message('orders', 'x', delay => '1h', channel => NULL) FROM generate_series(1, 2000); DELETE FROM {schema}.waiting`)
	f.exec("ANALYZE {schema}.waiting, {schema}.replace_keys, {schema}.calls")
	producer := f.metered()
	for i := range 10 { // By now its plans are cached.
		producer.add(topic, reminder("a", fmt.Sprint(i)))
	}
	var backlog []pgoutbox.MessageOpts
	for _, key := range numbered("k", 1000) {
		backlog = append(backlog, reminder(key, "backlog"))
	}
	f.add(topic, backlog...)

	producer.awaitReportedCounters()
	tx := producer.begin()
	producer.replaceIn(tx, reminder("a", "last"), reminder("k000999", "last"))
	equal(t, "found", producer.cancelIn(tx, "k000998"), true)
	var cost int64
	noError(t, tx.QueryRow(f.ctx, f.sql(readSoFar)).Scan(&cost))
	if cost == 0 || cost > 300 {
		t.Errorf("two replaces and a cancel read %d rows and pages", cost)
	}
}

func TestADelayOfUnderAMicrosecondStillReplaces(t *testing.T) {
	f := setup(t)
	f.add(topic, reminder("a", "old"))
	f.add(topic, reminder("b", "other"), pgoutbox.MessageOpts{ReplaceKey: "a", Payload: []byte("new"), Delay: 30})
	equal(t, "pending", f.pending(), 2)
	sequence(t, "delivered", payloads(f.drain(topic)), "new")
}
