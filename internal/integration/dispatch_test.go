package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestDispatchFlushesJustTheGivenIDs(t *testing.T) {
	f := setup(t)
	f.record(topic)
	f.add(topic, plain("older")...)
	foreign := f.add("other", plain("foreign")...)
	ids := f.add(topic, everyKind("d")...)
	f.add(topic, plain("newer")...)

	equal(t, "deliveries for no ids", len(f.process(topic, pgoutbox.WithMessageIDs())), 0)
	sameSet(t, "deliveries", f.process(topic, pgoutbox.WithMessageIDs(append(ids, foreign[0], ids[0], -1)...)),
		"plain", "keyed", "urgent", "deduplicated")
	equal(t, "deliveries the second time", len(f.process(topic, pgoutbox.WithMessageIDs(ids...))), 0)
	sequence(t, "what is left", payloads(f.drain(topic)), "older", "newer")
}

func TestDispatchSkipsWhatAnotherConsumerHolds(t *testing.T) {
	f := setup(t)
	ids := f.add(topic, plain("taken", "free")...)
	flush := f.gate(topic)
	done := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	await(t, "the flush", flush.entered)
	f.record(topic)
	sequence(t, "deliveries", f.process(topic, pgoutbox.WithMessageIDs(ids...)), "free")
	flush.open()
	noError(t, await(t, "the pass", done))
}

func TestDispatchNeverBreaksOrder(t *testing.T) {
	for name, key := range map[string]string{"keyed": "k", "exclusive": ""} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			if key == "" {
				noError(t, f.AcquireTopic(f.ctx, topic))
			}
			ids := f.add(topic, keyed(key, "1", "2", "3", "4")...)
			f.record(topic)
			equal(t, "deliveries past a ready message", len(f.process(topic, pgoutbox.WithMessageIDs(ids[1]))), 0)
			sequence(t, "deliveries up to a gap", f.process(topic, pgoutbox.WithMessageIDs(ids[0], ids[2])), "1")

			f.failOnce(topic, errBoom, "2")
			f.record(topic)
			last := f.add(topic, keyed(key, "5")...)
			equal(t, "deliveries past a retrying message", len(f.process(topic, pgoutbox.WithMessageIDs(last...))), 0)
			f.retryNow(key)
			sequence(t, "deliveries", payloads(f.drain(topic)), "2", "3", "4", "5")
		})
	}
}

func TestDispatchDoesNotOvertakeAFlushOfItsKey(t *testing.T) {
	f := setup(t)
	f.add(topic, keyed("k", "first")...)
	flush := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", flush.entered)
	f.record(topic)
	ids := f.add(topic, keyed("k", "second")...)
	equal(t, "deliveries", len(f.process(topic, pgoutbox.WithMessageIDs(ids...))), 0)
	flush.open()
	noError(t, await(t, "the pass", done))
	sequence(t, "deliveries", f.process(topic, pgoutbox.WithMessageIDs(ids...)), "second")
}

func TestDispatchNeedsTheLease(t *testing.T) {
	f := setup(t)
	noError(t, f.start().AcquireTopic(f.ctx, topic))
	f.record(topic)
	_, err := f.ProcessMessages(f.ctx, topic, pgoutbox.WithMessageIDs(f.add(topic, plain("a")...)...))
	isError(t, err, pgoutbox.ErrExclusiveLeaseHeld)
}

func TestNothingOvertakesADispatchOnAnExclusiveTopic(t *testing.T) {
	f := setup(t)
	noError(t, f.AcquireTopic(f.ctx, topic))
	ids := f.add(topic, keyed("a", "1")...)
	entered, proceed := make(chan struct{}), make(chan struct{})
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		close(entered)
		<-proceed
		return nil
	})
	dispatched := f.goProcess(topic, pgoutbox.WithMessageIDs(ids...))
	await(t, "the dispatch", entered)

	f.record(topic)
	f.add(topic, keyed("b", "2")...)
	f.add(topic, keyed("c", "3")...)
	during := f.process(topic)
	close(proceed)
	noError(t, await(t, "the end of the dispatch", dispatched))
	sequence(t, "delivered during the dispatch", during)
	sequence(t, "delivered after it", f.process(topic), "2", "3")
}
