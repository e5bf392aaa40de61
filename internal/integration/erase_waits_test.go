package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestEraseByStateSparesTheMessagesThatItReleases(t *testing.T) {
	f := setup(t, slowRetry)
	f.add(topic, keyed("k", "head")...)
	f.failOnce(topic, errBoom, "head")
	f.add(topic, keyed("k", "a", "b", "c")...)
	equal(t, "erased", f.erase(pgoutbox.FindFilter{Topic: topic, States: only(pgoutbox.StateRetrying, pgoutbox.StateReady)}), 1)
	sequence(t, "delivered", payloads(f.drain(topic)), "a", "b", "c")
}

func TestEraseTakesAllThatIsFreeBeforeItWaitsForAHungFlush(t *testing.T) {
	f, _ := withoutClient(t).scattered()
	f.exec("INSERT INTO {schema}.troubles (topic, last_error) SELECT DISTINCT topic, 'no mailbox for Ann' FROM {schema}.dead " +
		"ON CONFLICT (topic) DO UPDATE SET last_error = excluded.last_error")
	f.add(topic, wanted("hung"))
	g := f.gate(topic)
	flushed := f.goProcess(topic)
	await(t, "the flush", g.entered)

	ctx, giveUp := context.WithCancel(f.ctx)
	erased := async(func() error { _, err := f.Erase(ctx, byContent["key"]); return err })
	pgtest.Eventually(t, "all but the flushed one to go", func() bool { return len(f.find(byContent["key"])) == 1 })
	giveUp()
	isError(t, await(t, "Erase", erased), context.Canceled)
	equal(t, "errors erased", scalar[bool](f, "SELECT bool_or(last_error = '(erased)') FROM {schema}.troubles"), true)
	g.open()
	noError(t, await(t, "the flush", flushed))
}

func TestEraseDedupKeysWaitsForATransactionThatUsesOne(t *testing.T) {
	f := setup(t)
	f.add(topic, unique("ann/a", "ann/b")...)
	tx := f.begin()
	noError(t, f.AddMessages(f.ctx, tx, topic, unique("ann/a")))

	var n int64
	done := async(func() (err error) { n, err = f.EraseDedupKeys(f.ctx, pgoutbox.DedupFilter{Prefix: "ann/"}); return err })
	pgtest.Eventually(t, "the other key to go", func() bool { return f.rows("dedup") == 1 })
	noError(t, tx.Rollback(f.ctx))
	noError(t, await(t, "EraseDedupKeys", done))
	equal(t, "erased", n, 2)
	equal(t, "keys left", f.rows("dedup"), 0)
}
