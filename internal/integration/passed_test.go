package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestClaimDoesNotPassTheKeyedBatchBeforeIt(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	consumer := f.metered()
	consumer.onFlush(topic, pgoutbox.NewNopFlusher().Flush)
	f.fill(topic, "k", deadRows+costBatch)
	equal(t, "first batch", len(consumer.process(topic, pgoutbox.WithBatchSize(deadRows))), deadRows)
	consumer.checkClaimCost("after a large batch")
}

func TestKeyedClaimLeavesTheFloorBelowAnUnkeyedMessageThatItSkipped(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	f.record(topic)
	f.add(topic, append(plain("skipped", "taken"), keyed("k", "keyed")...)...)
	other := f.begin()
	_, err := other.Exec(f.ctx, f.sql("SELECT FROM {schema}.messages WHERE payload = 'skipped' FOR UPDATE"))
	noError(t, err)
	sequence(t, "beside the lock", f.process(topic), "taken", "keyed")
	noError(t, other.Rollback(f.ctx))
	sequence(t, "after it", f.process(topic), "skipped")
}

func TestKeyedClaimLeavesTheFloorBelowAMessageThatItPutsBack(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	f.add(topic, keyed("k", "sent", "put back")...)
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failed pgoutbox.Failures
		failed.Add(msgs[1], pgoutbox.Unavailable(errBoom))
		return failed.Err()
	})
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	f.record(topic)
	sequence(t, "the next batch", f.process(topic), "put back")
}

func TestDrainLosesNoMessageThatItSkippedOrThatDidNotFit(t *testing.T) {
	const batch, batches = 100, 8
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	f.record(topic)
	names := numbered("m", batch*batches)
	f.add(topic, plain(names...)...)
	next := func(opts ...pgoutbox.ProcessOpt) []string {
		return f.process(topic, append(opts, pgoutbox.WithBatchSize(batch))...)
	}
	for i := range 3 { // By now the claims expect to skip nothing.
		sequence(t, "a batch with no gap", next(), names[i*batch:][:batch]...)
	}
	names = names[3*batch:]

	other := f.begin()
	_, err := other.Exec(f.ctx, f.sql("SELECT FROM {schema}.messages WHERE payload = $1 FOR UPDATE"), []byte(names[0]))
	noError(t, err)
	sequence(t, "beside the lock", next(), names[1:][:batch]...)
	noError(t, other.Rollback(f.ctx))
	names = append(names[:1], names[1+batch:]...)
	for i := range 3 {
		sequence(t, "after it", next(), names[i*batch:][:batch]...)
	}
	sequence(t, "under a byte cap", next(pgoutbox.WithBatchBytes(1)), names[3*batch])
	sequence(t, "the rest", next(), names[3*batch+1:]...)
}

func TestDrainDoesNotPassItsOwnBatch(t *testing.T) {
	for name, exclusive := range map[string]bool{"shared": false, "exclusive": true} {
		t.Run(name, func(t *testing.T) {
			const batch = 1000
			f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
			consumer := f.metered()
			if exclusive {
				noError(t, consumer.AcquireTopic(f.ctx, topic))
			}
			f.fill(topic, "", 4*batch)
			var entries int64
			consumer.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
				return ctx.Tx().QueryRow(ctx, f.sql("SELECT pg_stat_get_xact_tuples_returned('{schema}.messages_pkey'::regclass)")).Scan(&entries)
			})
			for range 4 {
				consumer.awaitReportedCounters()
				equal(t, "batch", len(consumer.process(topic, pgoutbox.WithBatchSize(batch))), batch)
			}
			if entries < batch || entries >= 2*batch {
				t.Errorf("a claim of %d read %d index entries", batch, entries)
			}
		})
	}
}
