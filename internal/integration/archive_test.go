package integration

import (
	"fmt"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func (f *fixture) archived(filter pgoutbox.ReplayFilter) int64 {
	f.t.Helper()
	n, err := f.CountArchived(f.ctx, filter)
	noError(f.t, err)
	return n
}

func (f *fixture) replay(filter pgoutbox.ReplayFilter) int64 {
	f.t.Helper()
	n, err := f.Replay(f.ctx, filter)
	noError(f.t, err)
	return n
}

func TestArchiveIsAStoredSettingOfOneTopic(t *testing.T) {
	f := setup(t)
	deliver := func() int {
		for _, name := range []string{topic, "other"} {
			f.add(name, plain("x")...)
			f.drain(name)
		}
		return f.rows("archive")
	}
	equal(t, "archived by default", deliver(), 0)
	f.start(pgoutbox.WithTopicArchive(topic, never))
	equal(t, "archived once another client turned it on", deliver(), 1)
	f.start()
	equal(t, "archived after a client that says nothing", deliver(), 2)
	f.start(pgoutbox.WithTopicArchive(topic, 0), pgoutbox.WithMaintenance(false))
	off := f.now()
	deliver()
	equal(t, "archived once it is off", f.archived(pgoutbox.ReplayFilter{Topic: topic, From: off}), 0)
}

func TestOnlyDeliveredMessagesAreArchived(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive(topic, never), pgoutbox.WithRetry(retryLater))
	all := pgoutbox.ReplayFilter{Topic: topic}
	f.bury(topic, plain("dead")...)
	f.add(topic, append(keyed("k", "k1", "k2", "k3"), plain("a")...)...)
	f.failOnce(topic, errBoom, "k2")
	equal(t, "archived after a partial failure", f.archived(all), 2)

	f.retryNow("k")
	f.drain(topic)
	equal(t, "replayed", f.replay(all), 4)
	got := f.drain(topic)
	sameSet(t, "deliveries", payloads(got), "k1", "k2", "k3", "a")
	inKeyOrder(t, got)
}

func TestReplayByDeliveryTime(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive(topic, never), pgoutbox.WithTopicArchive("other", never))
	f.add("other", plain("other")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("early")},
		pgoutbox.MessageOpts{Payload: []byte("\x00middle"), Headers: map[string]string{"h": "v"}},
		pgoutbox.MessageOpts{Payload: []byte("late")})
	flusher := f.record(topic)
	f.process(topic, pgoutbox.WithBatchSize(1))
	from := f.now()
	f.process(topic, pgoutbox.WithBatchSize(1))
	f.drain("other")
	to := f.now()
	f.process(topic)

	equal(t, "from", f.archived(pgoutbox.ReplayFilter{Topic: topic, From: from}), 2)
	equal(t, "to", f.archived(pgoutbox.ReplayFilter{Topic: topic, To: to}), 2)
	equal(t, "replayed", f.replay(pgoutbox.ReplayFilter{Topic: topic, From: from, To: to}), 1)
	original, replayed := flusher.messages()[1], f.drain(topic)[0]
	equal(t, "fields", fmt.Sprint(string(replayed.Payload), replayed.EventID, replayed.Headers), fmt.Sprint(string(original.Payload), original.EventID, original.Headers))
	equal(t, "has a new id", replayed.ID > original.ID, true)

	_, err := f.Replay(f.ctx, pgoutbox.ReplayFilter{})
	mentions(t, err, "topic")
}

func TestReplayEndsWhileItsCopiesAreBeingArchived(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive(topic, never))
	want := numbered("m", 3500)
	f.add(topic, keyed("k", want...)...)
	f.drain(topic)
	flusher := f.record(topic)
	f.subscribe(topic)
	equal(t, "replayed", f.replay(pgoutbox.ReplayFilter{Topic: topic}), 3500)
	f.waitDrained()
	sequence(t, "deliveries", flusher.payloads(), want...)
}
