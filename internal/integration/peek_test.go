package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
)

func (f *fixture) peekAt(filter pgoutbox.PeekFilter) []*pgoutbox.PendingMessage {
	f.t.Helper()
	msgs, err := f.Peek(f.ctx, filter)
	noError(f.t, err)
	return msgs
}

// peekStates returns "payload: state" for each message that Peek finds.
func (f *fixture) peekStates(filter pgoutbox.PeekFilter) (states []string) {
	f.t.Helper()
	for _, m := range f.peekAt(filter) {
		states = append(states, fmt.Sprintf("%s: %s", m.Payload, m.State))
	}
	return states
}

func TestPeekShowsEveryStateByID(t *testing.T) {
	f := setup(t, slowRetry)
	due := f.databaseTime().Add(never)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("a"), DeliverAt: due})
	f.stickKey("k", "b", "c")
	f.add(topic, keyed("other", "d")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("e"), Priority: 3})
	noError(t, f.DeadLetter(f.ctx, topic, f.add(topic, plain("dead")...)[0], "why"))
	f.add("mail", plain("elsewhere")...)

	all := pgoutbox.PeekFilter{Topic: topic}
	sequence(t, "messages", f.peekStates(all), "a: delayed", "b: retrying", "c: held back", "d: ready", "e: ready")
	sequence(t, "one key", f.peekStates(pgoutbox.PeekFilter{Topic: topic, Key: "k"}), "b: retrying", "c: held back")
	sequence(t, "a ready key", f.peekStates(pgoutbox.PeekFilter{Topic: topic, Key: "other"}), "d: ready")

	msgs := f.peekAt(all)
	timeBetween(t, "the delayed message's due time", msgs[0].DueAt, due, due)
	timeBetween(t, "the retry's due time", msgs[1].DueAt, f.databaseTime(), due.Add(never))
	equal(t, "the retry's error", msgs[1].LastError, "boom")
	equal(t, "the retry's attempts", msgs[1].Attempts, 1)
	equal(t, "its successor's attempts", msgs[2].Attempts, 0)
	equal(t, "priority", msgs[4].Priority, 3)
}

func TestPeekReturnsTheMessageAsAFlusherGetsIt(t *testing.T) {
	f := setup(t)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte{0, 0xff}, EventID: uuid.New(), Key: "k", Headers: map[string]string{"h": "v"}})
	peeked := f.peekAt(pgoutbox.PeekFilter{Topic: topic})[0].Message
	equal(t, "message", fmt.Sprint(peeked), fmt.Sprint(*f.drain(topic)[0]))
}

func TestPeekPagesAcrossReadyAndWaitingMessages(t *testing.T) {
	f := setup(t)
	want := numbered("m", 130)
	msgs := plain(want...)
	for i := range msgs {
		switch i % 3 {
		case 0:
			msgs[i].Delay = time.Hour
		case 1:
			msgs[i].Key = want[i]
		}
	}
	f.add(topic, msgs...)
	equal(t, "the default limit", len(f.peekAt(pgoutbox.PeekFilter{Topic: topic})), 100)

	var got []string
	for filter := (pgoutbox.PeekFilter{Topic: topic, Limit: 40}); len(got) < len(want); {
		page := f.peekAt(filter)
		equal(t, "page size", len(page), min(40, len(want)-len(got)))
		for _, m := range page {
			got, filter.AfterID = append(got, string(m.Payload)), m.ID
		}
	}
	sequence(t, "pages", got, want...)
}

func TestPeekSeesABatchThatIsBeingFlushed(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	gate := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", gate.entered)
	sequence(t, "during the flush", f.peekStates(pgoutbox.PeekFilter{Topic: topic}), "a: ready")
	gate.open()
	noError(t, await(t, "the pass", done))
	sequence(t, "after it", f.peekStates(pgoutbox.PeekFilter{Topic: topic}))
}

func TestPeekRefusesABadFilter(t *testing.T) {
	f := setup(t)
	_, err := f.Peek(f.ctx, pgoutbox.PeekFilter{})
	isError(t, err, pgoutbox.ErrInvalidTopic)
	_, err = f.Peek(f.ctx, pgoutbox.PeekFilter{Topic: topic, Limit: -1})
	mentions(t, err, "Limit")
}
