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
