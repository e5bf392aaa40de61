package conformance_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// conform runs the suite. The restart is last, because it disturbs the broker.
func (d destination) conform(t *testing.T) {
	t.Run("a message arrives whole", d.arrivesWhole)
	t.Run("headers cannot pass for the transport's", d.hostileHeaders)
	t.Run("concurrent flushes keep their keys in order", d.concurrentOrder)
	t.Run("fan-out copies and a replay all arrive, once each", d.fanOutAndReplay)
	t.Run("a refused message stops its key only", d.refusedInTheMiddle)
	t.Run("an exclusive topic's unkeyed messages are one key", d.exclusiveOrder)
	t.Run("an exclusive topic keeps its order across keys", d.exclusiveAcrossKeys)
	t.Run("an ended flush sends nothing", d.endedFlush)
	t.Run("sends are pipelined", d.pipelining)
	t.Run("with no acknowledgement the message stays", d.withheldAck)
	t.Run("with no route the message stays", d.noRoute)
	t.Run("a place that is deleted and made again gets the next messages", d.madeAgain)
	t.Run("a key's failure in one topic does not touch it in another", d.mixedTopics)
	if d.route != nil {
		t.Run("with a target per message", d.conformRouted)
	}
	t.Run("a restart in mid-stream loses nothing", d.restart)
}

func (d destination) arrivesWhole(t *testing.T) {
	name, f := d.open(t)
	msgs := messages("1")
	msg := msgs[0]
	msg.Topic, msg.Key, msg.Payload = "café à 100%", " clé\r\n%41", []byte("\x00\xff\r\n")
	msg.Headers = map[string]string{"traceparent": "00-ab-cd-01", "baggage": "a=b%20c, d=e", "empty": ""}
	deliver(t, f, msgs)

	records := d.Read(t, name)
	if len(records) != 1 {
		t.Fatalf("%d records, want 1", len(records))
	}
	got := records[0]
	if got.EventID != msg.EventID.String() || got.Topic != msg.Topic || got.Key != msg.Key || !bytes.Equal(got.Payload, msg.Payload) {
		t.Errorf("got %q, want %+v", got, msg)
	}
	for name, want := range msg.Headers {
		if got.Headers[name] != want {
			t.Errorf("header %s = %q, want %q", name, got.Headers[name], want)
		}
	}
}

func (d destination) hostileHeaders(t *testing.T) {
	name, f := d.open(t)
	msgs := messages("a1", "a2", "a3")
	hostile := map[string]string{
		"Nats-Msg-Id": "same", "Nats-Expected-Stream": "other", "X-Nats-Rollup": "all", "note": "Nats-Expected-Last-Sequence: 99",
		"Webhook-Id": "same", "webhook_signature": "v1,AAAA", "Content-Length": "0", "Transfer-Encoding": "chunked",
		"CC": "other", "BCC": "other", "x-death": "text",
		"event_id": "same", "payload": "other", "key": "other", "pgoutbox_key": "other",
		"split": "1\r\nWebhook-Id: same\r\n\r\n", "a b:\r\nc": "é",
	}
	for _, msg := range msgs {
		msg.Headers = hostile
	}
	deliver(t, f, msgs)

	records := d.Read(t, name)
	wantStored(t, records, "a1", "a2", "a3")
	for i, r := range records {
		if r.EventID != msgs[i].EventID.String() || r.Key != "a" {
			t.Errorf("record %d has the id %q and the key %q", i, r.EventID, r.Key)
		}
		restored := map[string]string{}
		for name, value := range r.Headers {
			if escaped, ok := strings.CutPrefix(name, "pgoutbox-header-"); ok {
				name, value = must(url.PathUnescape(escaped))(t), must(url.PathUnescape(value))(t)
			} else if _, taken := restored[strings.ToLower(name)]; taken {
				continue
			}
			restored[strings.ToLower(name)] = value
		}
		for name, want := range hostile {
			if got := restored[strings.ToLower(name)]; got != want {
				t.Errorf("header %q = %q, want %q", name, got, want)
			}
		}
		if plain := r.Headers["split"] != ""; plain != d.takesAnyBytes {
			t.Errorf("a value with line breaks went unescaped: %v, want %v", plain, d.takesAnyBytes)
		}
	}
}

func (d destination) concurrentOrder(t *testing.T) {
	name, f := d.open(t)
	batches := [][]string{labels(60, "a"), labels(60, "b", "c", "b"), labels(60, "d", "e", "f", "g", "h")}
	var wg sync.WaitGroup
	for _, batch := range batches {
		wg.Go(func() {
			if err := f.Flush(flushContext{t.Context()}, messages(batch...)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	records := d.Read(t, name)
	wantStored(t, records, slices.Concat(batches...)...)
	if len(records) != 180 {
		t.Errorf("%d records, want 180: nothing failed, so nothing may repeat", len(records))
	}
}

// randomBytes makes a payload that compression does not shrink.
func randomBytes(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}

func (d destination) refusedInTheMiddle(t *testing.T) {
	if d.hasNoLimit {
		t.Skip("the broker refuses no single message")
	}
	name, f := d.open(t)
	msgs := messages("a1", "b1", "a2", "b2", "a3", "b3", "a4", "1")
	msgs[2].Payload = randomBytes(brokers.MaxMessageSize + 1)
	wantVerdicts(t, flush(t.Context(), f, msgs), "..P.e.e.")
	wantStored(t, d.Read(t, name), "a1", "b1", "b2", "b3", "1")
}

func (d destination) exclusiveOrder(t *testing.T) {
	name, f := d.open(t)
	o := newOutbox(t, f, 1)
	check(t, o.AcquireTopic(t.Context(), topic))
	all := labels(40, "")
	msgs := messages(all...)
	const refused = 20
	if !d.hasNoLimit {
		msgs[refused].Payload = randomBytes(brokers.MaxMessageSize + 1)
	}
	o.add(t, msgs)

	if !d.hasNoLimit {
		if _, err := o.ProcessMessages(t.Context(), topic); err == nil {
			t.Fatal("the oversized message was accepted")
		}
		wantStored(t, d.Read(t, name), all[:refused]...)
		all = slices.Delete(all, refused, refused+1)
	}
	o.drain(t)
	wantStored(t, d.Read(t, name), all...)
	if dead := o.dead(t); len(dead) != len(msgs)-len(all) {
		t.Errorf("%d dead letters, want %d", len(dead), len(msgs)-len(all))
	}
}

func (d destination) exclusiveAcrossKeys(t *testing.T) {
	if d.partitioned {
		t.Skip("the broker keeps no order across keys")
	}
	name, f := d.open(t)
	o := newOutbox(t, f, 1)
	check(t, o.AcquireTopic(t.Context(), topic))
	want := labels(40, "a", "a", "b", "", "c", "a", "")
	o.add(t, messages(want...))
	o.drain(t)
	if got := payloads(d.Read(t, name)); !slices.Equal(got, want) {
		t.Errorf("stored %v, want %v", got, want)
	}
}

func (d destination) endedFlush(t *testing.T) {
	name, f := d.open(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for i, err := range flush(ctx, f, messages("a1", "b1", "1")) {
		if v := verdict.Of(err); !v.Unavailable && !v.Untried {
			t.Errorf("message %d: %v, want an error that costs no attempt", i, err)
		}
	}
	deliver(t, f, messages("b1"))
	wantStored(t, d.Read(t, name), "b1")
}
