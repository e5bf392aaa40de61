package integration

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestReplaceKeyIsSweptOnceItsMessageHasGone(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, dueReminder("delivered", "x"), dueReminder("in use", "x"))
	f.drain(topic)
	f.add("purged", reminder("purged", "x"))
	_, err := f.Purge(f.ctx, "purged")
	noError(t, err)
	f.add(topic, reminder("waiting", "x"), dueReminder("being flushed", "x"))
	g := f.gate(topic)
	flushed := f.goProcess(topic)
	await(t, "the flush", g.entered)
	open := f.openProducer(topic, reminder("in use", "x"))

	f.start(oftenMaintained)
	pgtest.Eventually(t, "keys to go", func() bool { return f.rows("replace_keys") < 5 })
	sameSet(t, "keys", column[string](f, "SELECT key FROM {schema}.replace_keys"), "in use", "waiting", "being flushed")
	noError(t, open.Commit(f.ctx))
	g.open()
	noError(t, await(t, "the pass", flushed))
	pgtest.Eventually(t, "one more to go", func() bool { return f.rows("replace_keys") < 3 })
	sameSet(t, "keys", column[string](f, "SELECT key FROM {schema}.replace_keys"), "in use", "waiting")
}

func TestSweepReachesEveryReplaceKeyOfALargeTable(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	// With a few rows to a block, the table is several times what one round checks.
	f.exec(`ALTER TABLE {schema}.replace_keys SET (fillfactor = 10);
		SELECT {schema}.add_message('orders', (n % 100)::text, delay => '1h', replace_key => repeat('k', 200) || n, channel => NULL)
		FROM generate_series(1, 2000) n;
		DELETE FROM {schema}.waiting WHERE payload = '0'`)
	f.start(oftenMaintained)
	pgtest.Eventually(t, "the keys to go", func() bool { return f.rows("replace_keys") == 1980 })
}

func TestSweepDoesNotFailAProducerThatHasOneSnapshot(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	f.add(topic, dueReminder("a", "delivered"))
	f.drain(topic)
	// The trigger stops the sweep after it has locked the key's row, and before it deletes it.
	f.exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN OLD; END';
		CREATE TRIGGER stall BEFORE DELETE ON {schema}.replace_keys FOR EACH ROW EXECUTE FUNCTION stall()`)
	stalling := f.begin()
	f.execIn(stalling, "SELECT pg_advisory_xact_lock(1)")
	f.start(oftenMaintained)
	f.waitBlocked()

	tx := f.beginAt(pgx.RepeatableRead)
	added := async(func() error { return f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{reminder("a", "a1")}) })
	f.until("the producer to wait too", "SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")
	noError(t, stalling.Commit(f.ctx))
	noError(t, await(t, "the add", added))
	f.replaceIn(tx, reminder("a", "a2"))
	noError(t, tx.Commit(f.ctx))
	sequence(t, "waiting", f.waitingPayloads(), "a2")
}
