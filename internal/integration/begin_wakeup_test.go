package integration

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

func TestBeginsCommitWakesASubscriber(t *testing.T) {
	f := bare(t)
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
	} {
		tx := c.begin.ownTx()
		c.run(tx)
		_ = tx.Commit(f.ctx) // The last has ended already.
		flusher.wait(t, i+1)
	}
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
	f := bare(t)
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
