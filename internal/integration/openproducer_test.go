package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// deadRows is enough that a claim which passes them is well over costLimit.
const deadRows = 5000

// withOldSnapshot returns an outbox in which no delivered row is ever cleared, not
// even by the scans that pass it.
func withOldSnapshot(t *testing.T) *fixture {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	_, err := f.begin().Exec(f.ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
	noError(t, err)
	return f
}

// openProducer adds messages in a transaction that it leaves open.
func (f *fixture) openProducer(topic string, msgs ...pgoutbox.MessageOpts) pgx.Tx {
	f.t.Helper()
	tx := f.begin()
	noError(f.t, f.AddMessages(f.ctx, tx, topic, msgs))
	return tx
}

// leaveBehind has the consumer deliver many messages, and then waits until its claims no
// longer pass their rows. So its floors are above whatever an open producer has added.
func (f *fixture) leaveBehind(consumer *fixture, key string) {
	f.t.Helper()
	consumer.onFlush(topic, pgoutbox.NewNopFlusher().Flush)
	f.fill(topic, key, deadRows)
	consumer.drain(topic)
	f.awaitCheapClaims(consumer, key)
}

func (f *fixture) awaitCheapClaims(consumer *fixture, key string) {
	f.t.Helper()
	pgtest.Eventually(f.t, "claims to skip the dead rows", func() bool {
		f.fill(topic, key, costBatch)
		return consumer.claimCost() <= costLimit
	})
	consumer.onFlush(topic, pgoutbox.NewNopFlusher().Flush)
}

func TestClaimCostIgnoresAnOpenProducer(t *testing.T) {
	committer := func(f *fixture, tx pgx.Tx) func() { return func() { noError(f.t, tx.Commit(f.ctx)) } }
	for name, c := range map[string]struct {
		key, topic string
		open       func(f *fixture) (commit func())
	}{
		"unkeyed": {"", topic, func(f *fixture) func() { return committer(f, f.openProducer(topic, plain("late")...)) }},
		"keyed":   {"k", topic, func(f *fixture) func() { return committer(f, f.openProducer(topic, keyed("k", "late")...)) }},
		"on another topic": {"", "other", func(f *fixture) func() {
			return committer(f, f.openProducer("other", plain("late")...))
		}},
		"delayed": {"", topic, func(f *fixture) func() {
			return committer(f, f.openProducer(topic, pgoutbox.MessageOpts{Payload: []byte("late"), Delay: tick}))
		}},
		"prepared":                   {"", topic, func(f *fixture) func() { return f.prepare(topic, "late") }},
		"prepared, on another topic": {"k", "other", func(f *fixture) func() { return f.prepare("other", "late") }},
		"in a savepoint": {"", topic, func(f *fixture) func() {
			tx := f.begin()
			_, err := tx.Exec(f.ctx, f.sql("SAVEPOINT a; SAVEPOINT b; SELECT {schema}.add_message('orders', 'late')"))
			noError(f.t, err)
			return committer(f, tx)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "keyed", "prepared")
			f := withOldSnapshot(t)
			consumer := f.metered()
			commit := c.open(f)
			f.leaveBehind(consumer, c.key)
			commit()
			consumer.onFlush("other", pgoutbox.NewNopFlusher().Flush)
			sequence(t, "deliveries", consumer.process(c.topic), "late")
			f.awaitCheapClaims(consumer, c.key)
		})
	}
}

func TestProducerThatEndsRewindsOnlyToWhereItBegan(t *testing.T) {
	long.Test(t, "it makes many dead rows")
	f := withOldSnapshot(t)
	consumer := f.metered()
	lingering := f.openProducer(topic, plain("long")...)
	f.leaveBehind(consumer, "")
	// The short one's end makes a claim start again, and it then ignores only producers that are a second old.
	for i, seen := 0, time.Now(); i < 3 || time.Since(seen) < time.Second; i++ {
		f.leaveBehind(consumer, "")
	}
	short := f.openProducer(topic, plain("short")...)
	f.leaveBehind(consumer, "")

	costAfter := func(tx pgx.Tx) int64 {
		noError(t, tx.Commit(f.ctx))
		f.fill(topic, "", costBatch-1)
		defer f.awaitCheapClaims(consumer, "")
		return consumer.claimCost()
	}
	if afterShort, afterLong := costAfter(short), costAfter(lingering); afterShort > afterLong/2 {
		t.Errorf("a claim read %d rows and pages after the short producer, and %d after the long one", afterShort, afterLong)
	}
	equal(t, "messages left", f.rows("messages"), 0)
}

func TestOpenProducerGoesFirstOnceItHasCommitted(t *testing.T) {
	for _, c := range []struct {
		key       string
		exclusive bool
		// The producer commits just before the claim sends this statement.
		before string
	}{
		{"k", false, "Enter"},
		{"k", false, "LockSlots"},
		{"k", false, "TakeSlot"},
		{"k", true, "TakeSlots"},
		{"", true, "TakeLaneZeroExclusive"},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			long.Cases(t, "{key: exclusive:true before:TakeLaneZeroExclusive}")
			f := withOldSnapshot(t)
			stop := newStop()
			consumer := f.metered(stop.beforeSending(f.ctx, "name: "+c.before+" "), sendingEveryStatement)
			if c.exclusive {
				noError(t, consumer.AcquireTopic(f.ctx, topic))
			}
			late := f.openProducer(topic, keyed(c.key, "first")...)
			f.leaveBehind(consumer, c.key)

			delivered := &recorder{}
			consumer.onFlush(topic, delivered.Flush)
			f.add(topic, keyed(c.key, "meanwhile")...)
			stop.armed.Store(true)
			done := consumer.goProcess(topic)
			await(t, "the statement", stop.reached)
			noError(t, late.Commit(f.ctx))
			f.add(topic, keyed(c.key, "second")...)
			close(stop.resume)
			noError(t, await(t, "the pass", done))
			sequence(t, "deliveries", delivered.payloads(), "first", "meanwhile", "second")
		})
	}
}

func TestOpenProducerGoesFirstInAMixedBatch(t *testing.T) {
	long.Test(t, "it makes many dead rows")
	f := withOldSnapshot(t)
	f.drain(topic)
	late := f.openProducer(topic, keyed("k", "first")...)
	f.leaveDeadRows(deadRows)
	stop, m, delivered := newStop(), &meter{}, &recorder{}
	f.withPool(m.inPool(f), stop.beforeSending(f.ctx, "name: TakeMixed "), sendingEveryStatement).
		start(pgoutbox.WithMaintenance(false)).subscribePattern("*", delivered)
	m.awaitCheap(t, fewRounds, costLimit, func() {})

	stop.armed.Store(true)
	both := f.openProducer(topic, keyed("k", "meanwhile")...)
	noError(t, f.AddMessages(f.ctx, both, "other", plain("other")))
	noError(t, both.Commit(f.ctx))
	await(t, "the statement", stop.reached)
	noError(t, late.Commit(f.ctx))
	f.add(topic, keyed("k", "second")...)
	close(stop.resume)
	f.waitDrained()
	ofTheKey := slices.DeleteFunc(delivered.payloads(), func(payload string) bool { return payload == "other" })
	sequence(t, "deliveries", ofTheKey, "first", "meanwhile", "second")
}

// sendingEveryStatement keeps pgx from preparing statements, so that a stop sees the text of each.
func sendingEveryStatement(c *pgxpool.Config) {
	c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
}

func TestClaimByIDDoesNotOvertakeAProducerThatWasOpen(t *testing.T) {
	f := withOldSnapshot(t)
	consumer := f.metered()
	late := f.openProducer(topic, keyed("k", "first")...)
	f.leaveBehind(consumer, "k")
	noError(t, late.Commit(f.ctx))
	f.add(topic, keyed("k", "second")...)
	second := scalar[int64](f, "SELECT max(id) FROM {schema}.messages")
	sequence(t, "deliveries by id", consumer.process(topic, pgoutbox.WithMessageIDs(second)))
	sequence(t, "deliveries", payloads(consumer.drain(topic)), "first", "second")
}
