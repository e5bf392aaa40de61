package conformance_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// resending sends every batch twice, as happens when an acknowledgement is lost.
func resending(f pgoutbox.Flusher) pgoutbox.Flusher {
	return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if err := f.Flush(ctx, msgs); err != nil {
			return err
		}
		return f.Flush(ctx, msgs)
	})
}

func natsCopies(t *testing.T, broker *brokers.NATS, replicas int) {
	name, js := newName(), broker.JetStream(t)
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Replicas: replicas}))(t)
	to := func(subject string) pgoutbox.Flusher { return resending(must(nats.New(js, name+"."+subject))(t)) }
	fanOutAndReplay(t, to("billing"), to("shipping"), func() []brokers.Record { return broker.Read(t, name) })

	seen := map[string]bool{}
	for _, r := range broker.Read(t, name) {
		if id := r.Headers[jetstream.MsgIDHeader]; !seen[r.EventID] && id != r.EventID {
			t.Fatalf("the first copy of event %s has the Nats-Msg-Id %q", r.EventID, id)
		}
		seen[r.EventID] = true
	}

	// A flusher of the user's own may hand one message to both.
	msgs := messages("z1")
	deliver(t, to("billing"), msgs)
	deliver(t, to("shipping"), msgs)
	if n := len(ofTopic(broker.Read(t, name), topic)); n != 2 {
		t.Errorf("one message to two subjects is stored %d times", n)
	}
}

// The stream remembers an id for its whole duplicate window, even when the message is gone.
func natsReplayOfConsumed(t *testing.T, broker *brokers.NATS) {
	stream, name, f := natsStream(t, broker, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	msgs := messages("a1", "a2", "b1")
	deliver(t, f, msgs)
	consumer := must(stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker"}))(t)
	for range msgs {
		check(t, must(consumer.Next(jetstream.FetchMaxWait(patience)))(t).DoubleAck(t.Context()))
	}
	pgtest.Eventually(t, "the stream to empty", func() bool { return must(stream.Info(t.Context()))(t).State.Msgs == 0 })

	deliver(t, resending(f), replays(msgs))
	wantStoredOnce(t, broker.Read(t, name), "a1", "a2", "b1")
}

// A domain or an import puts JetStream's API under another prefix.
func natsOtherAPIPrefix(t *testing.T, broker *brokers.NATS) {
	conn := broker.JetStream(t).Conn()
	var forwarded atomic.Int64
	must(conn.Subscribe("$JS.hub.API.>", func(m *natsgo.Msg) {
		forwarded.Add(1)
		_ = conn.PublishRequest(strings.Replace(m.Subject, ".hub", "", 1), m.Reply, m.Data)
	}))(t)
	for i, js := range []jetstream.JetStream{
		must(jetstream.NewWithDomain(conn, "hub"))(t), must(jetstream.NewWithAPIPrefix(conn, "$JS.hub.API"))(t),
	} {
		name := newName()
		broker.Declare(t, name)
		deliver(t, resending(must(nats.New(js, name))(t)), messages("a1"))
		wantStoredOnce(t, broker.Read(t, name), "a1")
		if n := forwarded.Load(); n != int64(i+1) {
			t.Errorf("%d requests under the prefix, want %d", n, i+1)
		}
	}
}

func natsExclusiveCopies(t *testing.T, broker *brokers.NATS) {
	_, name, f := natsStream(t, broker, jetstream.StreamConfig{})
	// The stream has had the first event of each batch from another topic.
	o := newOutbox(t, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		other := replays(msgs[:1])
		other[0].Topic = billing
		deliver(t, f, other)
		return f.Flush(ctx, msgs)
	}), 1)
	check(t, o.AcquireTopic(t.Context(), topic))
	want := []string{"a1", "b1", "c1"}
	o.add(t, messages(want...))
	o.drain(t)
	if got := payloads(ofTopic(broker.Read(t, name), topic)); !slices.Equal(got, want) {
		t.Errorf("stored %v, want %v", got, want)
	}
}

// A stream passes its messages on with their headers, and the next one acts on those again.
func natsDownstream(t *testing.T, broker *brokers.NATS) {
	js, republished, sourced := broker.JetStream(t), newName(), newName()
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: republished, Subjects: []string{republished + ".>"}}))(t)
	var (
		sources  []*jetstream.StreamSource
		flushers []pgoutbox.Flusher
	)
	for range 2 {
		_, name, f := natsStream(t, broker, jetstream.StreamConfig{RePublish: &jetstream.RePublish{Source: ">", Destination: republished + ".>"}})
		sources, flushers = append(sources, &jetstream.StreamSource{Name: name}), append(flushers, f)
	}
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: sourced, Sources: sources}))(t)

	const each = 100
	a, b := labels(each, "a"), labels(each, "b")
	done := make(chan error)
	go func() { done <- flushers[0].Flush(flushContext{t.Context()}, messages(a...)) }()
	check(t, flushers[1].Flush(flushContext{t.Context()}, messages(b...)))
	check(t, <-done)
	// A last message of each stream shows that all before it have been passed on.
	deliver(t, flushers[0], messages("y1"))
	deliver(t, flushers[1], messages("z1"))
	for _, name := range []string{republished, sourced} {
		var records []brokers.Record
		pgtest.Eventually(t, "the last messages", func() bool {
			records = broker.Read(t, name)
			return slices.Contains(payloads(records), "y1") && slices.Contains(payloads(records), "z1")
		})
		wantStoredOnce(t, records, slices.Concat(a, b, []string{"y1", "z1"})...)
	}
}

// natsPermissions configures a server with the user "app". Anonymous clients may do anything.
func natsPermissions(publish, subscribe string) string {
	return fmt.Sprintf(`no_auth_user: admin
		authorization { users: [
			{user: admin, password: secret},
			{user: app, password: secret, permissions: {publish: %q, subscribe: %q}},
		] }`, publish, subscribe)
}

func natsRestrictedFlusher(t *testing.T, broker *brokers.NATS, timeout time.Duration) pgoutbox.Flusher {
	broker.Declare(t, topic)
	conn := must(natsgo.Connect("nats://app:secret@"+broker.Addr(), natsgo.Timeout(patience),
		natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {})))(t)
	t.Cleanup(conn.Close)
	return must(nats.New(must(jetstream.New(conn))(t), topic, nats.WithTimeout(timeout)))(t)
}

func TestNATSUserWhoMayOnlyPublishLosesNoCopy(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATSWithConfig(t, natsPermissions(topic, "_INBOX.>"))
	f, msgs := natsRestrictedFlusher(t, broker, 2*time.Second), messages("a1", "a2", "b1")
	deliverInTheEnd(t, f, msgs)
	copies := replays(msgs)
	for _, msg := range copies {
		msg.Topic = billing
	}
	deliverInTheEnd(t, resending(f), copies)
	wantStoredOnce(t, ofTopic(broker.Read(t, topic), billing), "a1", "a2", "b1")
}

func TestNATSUnansweredReadLeavesTimeInAShortFlush(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATSWithConfig(t, natsPermissions(topic, "_INBOX.>"))
	f, msgs := natsRestrictedFlusher(t, broker, time.Hour), messages("a1")
	deliver(t, f, msgs)
	pgtest.Eventually(t, "the resend to succeed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return flush(ctx, f, msgs)[0] == nil
	})
}

// A plain subscriber plays the stream, so that the test decides which publish is answered when.
func TestNATSFlushThatTimesOutFailsNoOther(t *testing.T) {
	t.Parallel()
	js := brokers.StartNATS(t).JetStream(t)
	stream := must(js.Conn().SubscribeSync(topic))(t)
	f, other := must(nats.New(js, topic, nats.WithTimeout(time.Hour)))(t), make(chan []error, 1)
	go func() { other <- flush(t.Context(), f, messages("b1")) }()
	waiting := must(stream.NextMsg(patience))(t)

	for range 2 { // A round may outlive its flush by a moment. The second gives the first that time.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		wantVerdicts(t, flush(ctx, f, messages("a1")), "U")
		cancel()
	}
	check(t, waiting.Respond([]byte(`{"stream":"s","seq":1}`)))
	wantVerdicts(t, <-other, ".")
}

func TestNATSRecoversOnceItMayReadAcknowledgements(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATSWithConfig(t, natsPermissions(">", "other"))
	f, msgs := natsRestrictedFlusher(t, broker, 2*time.Second), messages("a1", "b1")
	wantVerdicts(t, flush(t.Context(), f, msgs), "UU")
	broker.Reconfigure(t, natsPermissions(">", "_INBOX.>"))
	deliverInTheEnd(t, f, msgs)
	wantStored(t, broker.Read(t, topic), "a1", "b1")
}
