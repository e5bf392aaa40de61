package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestBeginsCommitWakesASubscriber(t *testing.T) {
	f := withoutClient(t)
	flusher := f.waking().sleeper(topic)
	producer, silent := f.waking(), f.start()
	for i, c := range []struct {
		begin *fixture
		run   func(tx pgx.Tx)
	}{
		{producer, func(tx pgx.Tx) { producer.addIn(tx, "with the commit") }},
		{producer, func(tx pgx.Tx) { producer.addIn(usersTx{tx}, "wrapped") }},
		{producer, func(tx pgx.Tx) { producer.addIn(tx, "before a statement"); f.execIn(tx, "SELECT 1") }},
		{producer, func(tx pgx.Tx) { tx.Conn(); producer.addIn(tx, "at once") }},
		{silent, func(tx pgx.Tx) { producer.addIn(tx, "in another client's transaction") }},
		{producer, func(tx pgx.Tx) {
			producer.addIn(tx, "committed in SQL")
			f.execIn(tx, "COMMIT")
			noError(t, tx.Rollback(f.ctx))
		}},
		{producer, func(tx pgx.Tx) {
			producer.addIn(tx, "committed in SQL, and chained")
			f.execIn(tx, "COMMIT AND CHAIN")
			noError(t, tx.Rollback(f.ctx))
		}},
	} {
		tx := c.begin.ownTx()
		c.run(tx)
		_ = tx.Commit(f.ctx) // Some have ended already.
		flusher.wait(t, i+1)
	}
}

func TestTwoPhaseCommitThroughBeginWakesASubscriber(t *testing.T) {
	f := inOwnDatabase(t).waking()
	flusher := f.sleeper(topic)
	prepare := "PREPARE TRANSACTION '" + t.Name() + "'"
	for i, opts := range []pgx.TxOptions{{CommitQuery: prepare}, {}} {
		noError(t, pgx.BeginTxFunc(f.ctx, f.Client, opts, func(tx pgx.Tx) error {
			if f.addIn(tx, "prepared"); opts.CommitQuery == "" {
				f.execIn(tx, prepare)
			}
			return nil
		}))
		time.Sleep(lull) // The first wake-ups find nothing.
		f.exec("COMMIT PREPARED '" + t.Name() + "'")
		flusher.wait(t, i+1)
	}
}

func TestCommitThatOutlivesItsContextWakesASubscriber(t *testing.T) {
	f := inOwnDatabase(t).waking()
	flusher := f.sleeper(topic)
	// pgx asks the server to cancel what it has given up on, which comes too late for this commit.
	f.exec(`CREATE TABLE slow (); CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			LOOP BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; EXCEPTION WHEN query_canceled THEN END; END LOOP;
		END $$;
		CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON slow INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()`)
	blocker, tx := f.begin(), f.ownTx()
	f.execIn(blocker, "SELECT pg_advisory_xact_lock(1)")
	f.execIn(tx, "INSERT INTO slow DEFAULT VALUES")
	f.addIn(tx, "late")

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	committing := async(func() error { return tx.Commit(ctx) })
	f.until("the commit to wait", "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")
	cancel()
	isError(t, await(t, "Commit", committing), context.Canceled)
	time.Sleep(lull) // The first wake-ups find nothing.
	noError(t, blocker.Rollback(f.ctx))
	sequence(t, "deliveries", flusher.wait(t, 1), "late")
}

func TestWakeUpAfterACommitSurvivesADeadConnection(t *testing.T) {
	f := withoutClient(t)
	flusher := f.waking().sleeper(topic)
	other := f.withPool(poolSize(1), countingTrips(new(atomic.Int64))) // That pool does not ping.
	pubsub, _ := other.pgPubSub()
	f = f.start(pgoutbox.WithPubSub(pubsub))
	f.exec("SELECT pg_terminate_backend($1, 60000)", scalar[int](other, "SELECT pg_backend_pid()"))
	tx := f.ownTx()
	f.addIn(tx, "a")
	noError(t, tx.Commit(f.ctx))
	flusher.wait(t, 1)
}

// checkingPubSub notes, at each Pub, how many messages have been committed.
type checkingPubSub struct {
	txPubSub
	f       *fixture
	proceed chan struct{}
	visible []int
}

func (p *checkingPubSub) Pub(ctx context.Context, topic string, payload []byte) error {
	<-p.proceed
	p.visible = append(p.visible, p.f.pending())
	return p.txPubSub.Pub(ctx, topic, payload)
}

func TestAnyPubSubIsToldAfterTheCommitAndDoesNotDelayIt(t *testing.T) {
	f := withoutClient(t)
	pubsub := &checkingPubSub{txPubSub: txPubSub{memoryPubSub: newMemoryPubSub()}, f: f, proceed: make(chan struct{})}
	f = f.withBusiness(pgoutbox.WithPubSub(pubsub))

	for _, end := range []func(pgx.Tx){
		func(tx pgx.Tx) { noError(t, tx.Rollback(f.ctx)) },
		func(tx pgx.Tx) { f.addIn(tx, refused); mentions(t, tx.Commit(f.ctx), "check constraint") },
	} {
		tx := f.ownTx()
		noError(t, f.AddMessages(f.ctx, tx, "never committed", plain("x")))
		f.execIn(tx, "SELECT 1")
		end(tx)
	}
	noError(t, pgx.BeginFunc(f.ctx, f.Client, func(tx pgx.Tx) error {
		f.addIn(tx, "a")
		f.addIn(tx, "b")
		return f.AddMessages(f.ctx, usersTx{tx}, "other", plain("c"))
	}))

	closed := async(func() error { return f.Close(f.ctx) })
	quiet(t, "Close, while a wake-up is owed", closed)
	close(pubsub.proceed)
	noError(t, await(t, "Close", closed))
	sameSet(t, "published", pubsub.published, topic, "other")
	sequence(t, "messages committed at each Pub", pubsub.visible, 3, 3)
	equal(t, "calls of PubInTx", len(pubsub.txs), 0)
}

// scriptedPubSub answers each Pub with the next of its results, once there is one.
type scriptedPubSub struct {
	*memoryPubSub
	results chan error
	calls   *atomic.Int32
}

func (p scriptedPubSub) Pub(ctx context.Context, topic string, payload []byte) error {
	p.calls.Add(1)
	if err := <-p.results; err != nil {
		return err
	}
	return p.memoryPubSub.Pub(ctx, topic, payload)
}

func TestCloseSendsAWakeUpThatFailedWhileItWaited(t *testing.T) {
	pubsub := scriptedPubSub{newMemoryPubSub(), make(chan error), new(atomic.Int32)}
	f := withoutClient(t).withBusiness(pgoutbox.WithPubSub(pubsub))
	noError(t, pgx.BeginFunc(f.ctx, f.Client, func(tx pgx.Tx) error { return f.AddMessages(f.ctx, tx, topic, plain("a")) }))
	pgtest.Eventually(t, "the send to begin", func() bool { return pubsub.calls.Load() == 1 }) // Or Close would make it.
	closed := async(func() error { return f.Close(f.ctx) })
	quiet(t, "Close, while a wake-up is being sent", closed)

	pubsub.results <- errBoom
	close(pubsub.results)
	noError(t, await(t, "Close", closed))
	sameSet(t, "published", pubsub.published, topic)
}
