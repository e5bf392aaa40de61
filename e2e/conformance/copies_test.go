package conformance_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

const (
	billing  = "orders.billing"
	shipping = "orders.shipping"
)

func (d destination) fanOutAndReplay(t *testing.T) {
	name, f := d.open(t)
	fanOutAndReplay(t, f, f, func() []brokers.Record { return d.Read(t, name) })
}

// fanOutAndReplay sends each event three times under one event id: as the copy for
// billing, the copy for shipping, and a replay of the first. Nothing fails, so the
// broker must hold exactly that. read returns what both flushers have stored.
func fanOutAndReplay(t *testing.T, toBilling, toShipping pgoutbox.Flusher, read func() []brokers.Record) {
	o := newOutbox(t, nil, 1, pgoutbox.WithTopicArchive(billing, time.Hour))
	o.AddFlusher(topic, o.FanOut(billing, shipping))
	o.AddFlusher(billing, toBilling)
	o.AddFlusher(shipping, toShipping)
	all := labels(100, strings.Split("abcdefghij", "")...)
	o.add(t, messages(all...))

	o.drainConcurrently(t, topic, billing, shipping)
	first := read()
	wantStoredOnce(t, ofTopic(first, billing), all...)
	wantStoredOnce(t, ofTopic(first, shipping), all...)

	must(o.Replay(t.Context(), pgoutbox.ReplayFilter{Topic: billing}))(t)
	o.drainConcurrently(t, billing)
	records := read()
	if len(records) != 3*len(all) {
		t.Fatalf("after the replay the broker holds %d messages, want %d", len(records), 3*len(all))
	}
	var replayed []brokers.Record
	eventIDs := map[string]string{}
	for _, r := range ofTopic(records, billing) {
		if _, seen := eventIDs[string(r.Payload)]; seen {
			replayed = append(replayed, r)
		}
		eventIDs[string(r.Payload)] = r.EventID
	}
	wantStoredOnce(t, replayed, all...)
	for _, r := range records {
		if want := eventIDs[string(r.Payload)]; r.EventID != want || want == "" {
			t.Fatalf("the copies of %s have the event ids %q and %q", r.Payload, r.EventID, want)
		}
	}
}

func ofTopic(records []brokers.Record, topic string) []brokers.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r brokers.Record) bool { return r.Topic != topic })
}

// replays returns what the outbox would send for a replay of msgs: the same events under new ids.
func replays(msgs []*pgoutbox.Message) []*pgoutbox.Message {
	copies := make([]*pgoutbox.Message, len(msgs))
	for i, msg := range msgs {
		replay := *msg
		replay.ID += 1 << 20
		copies[i] = &replay
	}
	return copies
}
