package conformance_test

import (
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// natsClient connects to addr, which may start with a login.
func natsClient(t *testing.T, addr string) jetstream.JetStream {
	conn := must(natsgo.Connect("nats://"+addr, natsgo.Timeout(patience), natsgo.MaxReconnects(-1),
		natsgo.ReconnectWait(50*time.Millisecond), natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {})))(t)
	t.Cleanup(conn.Close)
	return must(jetstream.New(conn))(t)
}

// natsStream creates a stream for a new subject, and a flusher for that.
func natsStream(t *testing.T, broker *brokers.NATS, config jetstream.StreamConfig) (jetstream.Stream, string, pgoutbox.Flusher) {
	config.Name = newName()
	js := broker.JetStream(t)
	return must(js.CreateStream(t.Context(), config))(t), config.Name, must(nats.New(js, config.Name))(t)
}

func natsSizeLimit(t *testing.T, broker *brokers.NATS, replicas int) {
	_, name, f := natsStream(t, broker, jetstream.StreamConfig{MaxMsgSize: 1000, Replicas: replicas})
	msgs := messages("a1", "a2", "b1", "a3", "b2")
	msgs[1].Payload = randomBytes(1001)
	wantVerdicts(t, flush(t.Context(), f, msgs), ".P.e.")
	wantStored(t, broker.Read(t, name), "a1", "b1", "b2")

	// Having been refused must not make the successor a duplicate.
	deliver(t, f, msgs[3:4])
	wantStored(t, broker.Read(t, name), "a1", "a3", "b1", "b2")
}

func TestNATS(t *testing.T) {
	t.Parallel()
	broker := brokers.StartNATS(t)

	t.Run("the stream's size limit stops one key", func(t *testing.T) { natsSizeLimit(t, broker, 1) })

	t.Run("a repeat is dropped, and its successors are not", func(t *testing.T) {
		_, name, f := natsStream(t, broker, jetstream.StreamConfig{})
		msgs := messages("a1", "a2", "b1", "a3", "a4")
		deliver(t, f, msgs[:3])
		deliver(t, f, msgs)
		records := broker.Read(t, name)
		wantStored(t, records, "a1", "a2", "a3", "a4", "b1")
		if len(records) != len(msgs) {
			t.Errorf("%d records, want %d", len(records), len(msgs))
		}
	})

	t.Run("copies to two subjects of one stream all arrive", func(t *testing.T) { natsCopies(t, broker, 1) })
	t.Run("a replay arrives after its original has left the stream", func(t *testing.T) { natsReplayOfConsumed(t, broker) })
	t.Run("a resend is recognized through a domain or a prefix", func(t *testing.T) { natsOtherAPIPrefix(t, broker) })
	t.Run("a copy keeps its place in an exclusive topic", func(t *testing.T) { natsExclusiveCopies(t, broker) })
	t.Run("streams that feed another lose nothing", func(t *testing.T) { natsDownstream(t, broker) })

	t.Run("a full stream is an outage", func(t *testing.T) {
		stream, name, f := natsStream(t, broker, jetstream.StreamConfig{MaxMsgs: 2, Discard: jetstream.DiscardNew})
		msgs := messages("a1", "a2", "a3", "a4")
		wantVerdicts(t, flush(t.Context(), f, msgs), "..UU")
		check(t, stream.Purge(t.Context()))
		deliver(t, f, msgs[2:])
		wantStored(t, broker.Read(t, name), "a3", "a4")
	})

	t.Run("a bad subject is refused", func(t *testing.T) {
		js := broker.JetStream(t)
		for _, subject := range []string{"", "a..b", "a.*", "a.>", "a b", "a\r\nPUB b"} {
			_, err := nats.New(js, subject)
			wantError(t, err, "cannot publish")
		}
		_, err := nats.New(nil, "orders")
		wantError(t, err, "nil")
		_, err = nats.NewRouted(nil, byHeader)
		wantError(t, err, "connection is nil")
		_, err = nats.NewRouted(js, nil)
		wantError(t, err, "function is nil")
	})

	destination{
		Broker: broker,
		connect: func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher {
			return must(nats.New(natsClient(t, addr), name, nats.WithTimeout(timeout)))(t)
		},
		route: func(t *testing.T, addr string, timeout time.Duration) pgoutbox.Flusher {
			return must(nats.NewRouted(natsClient(t, addr), byHeader, nats.WithTimeout(timeout)))(t)
		},
		badNames: map[string]string{
			"": "empty part", "a..b": "empty part", "a.*": "wildcard", "a.>": "wildcard", "a b": "white space",
			"a\r\nPUB b": "white space", "$JS.API.INFO": "reserved", "$SYS.REQ.SERVER.PING": "reserved",
			"_INBOX.a": "reserved", strings.Repeat("n", 5000): "5000 bytes",
		},
	}.conform(t)
}

func TestNATSReplicatedStream(t *testing.T) {
	long.Test(t, "it runs a cluster of servers")
	t.Parallel()
	broker := brokers.StartNATSCluster(t)
	t.Run("the stream's size limit stops one key", func(t *testing.T) { natsSizeLimit(t, broker, 3) })
	t.Run("copies to two subjects of one stream all arrive", func(t *testing.T) { natsCopies(t, broker, 3) })
}
