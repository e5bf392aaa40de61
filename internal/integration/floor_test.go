package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

var floorSeed = flag.Uint64("floor.seed", 1, "seed of the randomized test of late commits")

// churn delivers newer messages for a while, so that a consumer has every chance to move its floor.
func (f *fixture) churn(key string) {
	f.t.Helper()
	for i, start := 0, time.Now(); i < 5 || time.Since(start) < 2*lull; i++ {
		f.add(topic, keyed(key, "newer")...)
		sequence(f.t, "deliveries", payloads(f.drain(topic)), "newer")
		time.Sleep(2 * tick)
	}
}

// prepare adds a message in a prepared transaction.
func (f *fixture) prepare(topic, payload string) (commit func()) {
	f.t.Helper()
	name := scalar[string](f, "SELECT quote_literal(gen_random_uuid())") // Names are shared by the whole server.
	tx := f.begin()
	noError(f.t, f.AddMessages(f.ctx, tx, topic, plain(payload)))
	_, err := tx.Exec(f.ctx, "PREPARE TRANSACTION "+name)
	noError(f.t, err)
	noError(f.t, tx.Rollback(f.ctx))
	commit = sync.OnceFunc(func() { f.exec("COMMIT PREPARED " + name) })
	f.t.Cleanup(commit)
	return commit
}

func TestLateCommitIsDeliveredOnceAndDelaysNobody(t *testing.T) {
	for name, key := range map[string]string{"unkeyed": "", "keyed": "k"} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			late := f.begin()
			noError(t, f.AddMessages(f.ctx, late, topic, keyed(key, "late")))
			f.churn(key)
			noError(t, late.Commit(f.ctx))
			sequence(t, "deliveries", payloads(f.drain(topic)), "late")
		})
	}
}

func TestLateCommitFromSQLInASavepointIsDelivered(t *testing.T) {
	f := setup(t)
	late := f.begin()
	_, err := late.Exec(f.ctx, f.sql("SAVEPOINT s; SELECT {schema}.add_message('orders', 'late'); RELEASE s"))
	noError(t, err)
	f.churn("")
	noError(t, late.Commit(f.ctx))
	sequence(t, "deliveries", payloads(f.drain(topic)), "late")
}

func TestPreparedTransactionIsDelivered(t *testing.T) {
	f := setup(t)
	commit := f.prepare(topic, "prepared")
	f.churn("")
	commit()
	sequence(t, "deliveries", payloads(f.drain(topic)), "prepared")
}

func TestVeryFirstMessageIsDelivered(t *testing.T) {
	f := setup(t)
	for range 10 {
		equal(t, "deliveries", len(f.drain(topic)), 0)
		time.Sleep(2 * tick)
	}
	f.add(topic, plain("first")...)
	sequence(t, "deliveries", payloads(f.drain(topic)), "first")
}

func TestBatchThatAnotherConsumerPutsBackIsDelivered(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("put back")...)
	other := f.start()
	flush := other.gate(topic)
	other.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		_ = flush.Flush(ctx, msgs)
		return errBoom
	})
	done := other.goProcess(topic)
	await(t, "the flush", flush.entered)
	f.churn("")
	flush.open()
	isError(t, await(t, "the pass", done), errBoom)
	sequence(t, "deliveries", payloads(f.drain(topic)), "put back")
}

func TestIDsIssuedAgainAfterACrashAreDelivered(t *testing.T) {
	f := setup(t)
	f.churn("")
	for _, first := range []*fixture{f, f.start()} {
		// What a crash can do: empty the unlogged tables, and lose the sequence's latest values.
		f.exec("TRUNCATE {schema}.epoch; ALTER SEQUENCE {schema}.message_ids RESTART")
		first.drain("other") // Another consumer's claim may be the one that finds the tables empty.
		f.add(topic, plain("after the crash")...)
		sequence(t, "deliveries", payloads(f.drain(topic)), "after the crash")
		f.churn("")
	}
}

func TestNothingIsSkippedAmongLateCommitsAndRollbacks(t *testing.T) {
	f := withoutClient(t, poolSize(24)).start()
	t.Logf("-floor.seed=%d", *floorSeed)
	delivered := &recorder{}
	for c := range 3 {
		consumer := f.start()
		random := rand.New(rand.NewPCG(*floorSeed, uint64(c)))
		consumer.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
			if random.IntN(8) == 0 {
				return errBoom
			}
			return delivered.Flush(ctx, msgs)
		})
		consumer.subscribe(topic, pgoutbox.WithPollInterval(5*time.Millisecond), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1+4*c)))
	}

	committed := &recorder{}
	var producers sync.WaitGroup
	for p := range 5 {
		producers.Go(func() {
			random := rand.New(rand.NewPCG(*floorSeed, uint64(100+p)))
			for i := range 40 {
				msg := pgoutbox.MessageOpts{Payload: fmt.Append(nil, p, "/", i)}
				switch random.IntN(4) {
				case 0:
					msg.Key = fmt.Sprint(random.IntN(3))
				case 1:
					msg.Priority = random.IntN(4)
				}
				// Mostly quick, now and then slow enough to span several moves of a floor.
				open := time.Duration(random.ExpFloat64() * []float64{5, 5, 5, 150}[random.IntN(4)] * float64(time.Millisecond))
				result := []error{nil, nil, nil, errBoom}[random.IntN(4)]
				err := pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
					if err := f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{msg}); err != nil {
						t.Error(err)
					}
					time.Sleep(open)
					return result
				})
				if err == nil {
					committed.note(&pgoutbox.Message{Payload: msg.Payload})
				}
			}
		})
	}
	producers.Wait()
	f.waitDrained()
	equal(t, "over a hundred commits", len(committed.messages()) > 100, true)
	sameSet(t, "deliveries", delivered.payloads(), committed.payloads()...)
}
