package conformance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox/destinations/nats"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

func TestNATSRouted(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATS(t)
	js := broker.JetStream(t)
	f := must(nats.NewRouted(js, byHeader, nats.WithTimeout(time.Hour)))(t)

	t.Run("a full stream holds back only its own", func(t *testing.T) {
		stream, down, direct := natsStream(t, broker, jetstream.StreamConfig{MaxMsgs: 5, Discard: jetstream.DiscardNew})
		deliver(t, direct, messages(labels(5, "")...))
		wantIsolated(t, broker, f, down, declared(t, broker), "maximum messages", func() { check(t, stream.Purge(t.Context())) })
	})

	// A plain subscriber plays the stream, so that the test decides when it answers.
	t.Run("an answer that comes after the flush counts", func(t *testing.T) {
		slow, well := newName(), declared(t, broker)
		stream := must(js.Conn().SubscribeSync(slow))(t)
		msgs := addressed("a1", slow, "a2", well)
		wantVerdicts(t, flush(t.Context(), f, msgs), "Se")
		check(t, must(stream.NextMsg(patience))(t).Respond([]byte(`{"stream":"s","seq":1}`)))
		deliverTheRest(t, f, msgs) // A second publish of a1 would get no answer.
		wantStoredOnce(t, broker.Read(t, well), "a2")
	})

	t.Run("copies to two subjects of one stream arrive once each", func(t *testing.T) {
		name := newName()
		must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}}))(t)
		msgs := addressed("a1", name+".x", "a1", name+".y", "a1", name+".x")
		for i, msg := range msgs {
			msg.EventID, msg.Topic = msgs[0].EventID, fmt.Sprint("copy", i)
		}
		deliverTheRest(t, f, msgs)
		deliverTheRest(t, f, msgs)
		for _, msg := range msgs {
			wantStoredOnce(t, ofTopic(broker.Read(t, name), msg.Topic), "a1")
		}
	})

	t.Run("a message cannot call the API, under any prefix", func(t *testing.T) {
		name := declared(t, broker)
		imported := must(nats.NewRouted(must(jetstream.NewWithAPIPrefix(js.Conn(), "hub.api"))(t), byHeader))(t)
		msgs := addressed("a1", "$JS.API.STREAM.DELETE."+name, "b1", "hub.api.STREAM.DELETE."+name)
		msgs[0].Payload = nil
		wantVerdicts(t, flush(t.Context(), imported, msgs), "PP")
		must(js.Stream(t.Context(), name))(t)
	})
}

// The server drops a publish that is not allowed, and sends no answer to it.
func TestNATSRoutedSubjectWithNoPermission(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATSWithConfig(t, natsPermissions(topic, "_INBOX.>"))
	broker.Declare(t, topic)
	f := must(nats.NewRouted(natsClient(t, "app:secret@"+broker.Addr()), byHeader, nats.WithTimeout(5*time.Second)))(t)
	wantIsolated(t, broker, f, declared(t, broker), topic, silence,
		func() { broker.Reconfigure(t, natsPermissions(">", "_INBOX.>")) })
}
