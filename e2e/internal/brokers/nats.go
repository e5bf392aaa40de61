package brokers

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// NATS is a real nats-server with JetStream.
type NATS struct{ *server }

// StartNATS starts a server. The args are added to its command line.
func StartNATS(t testing.TB, args ...string) *NATS {
	t.Helper()
	n := &NATS{newServer(t, "nats-server")}
	n.spec.Args = append([]string{"-a", "127.0.0.1", "-p", strconv.Itoa(n.port), "-js", "-sd", n.dir.Path}, args...)
	n.ready = func() bool { return strings.Contains(n.process.Output(), "Server is ready") }
	n.Start(t)
	return n
}

// StartNATSCluster starts three servers, and returns one once they can create a stream.
func StartNATSCluster(t testing.TB) *NATS {
	t.Helper()
	routes := make([]string, 3)
	for i := range routes {
		routes[i] = "nats://" + localproc.Addr(freePort(t))
	}
	var n *NATS
	for i, route := range routes {
		n = StartNATS(t, "-n", "node"+strconv.Itoa(i),
			"--cluster_name", "test", "--cluster", route, "--routes", strings.Join(routes, ","))
	}
	js := n.JetStream(t)
	pgtest.Eventually(t, "the NATS cluster to form", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ready", Replicas: len(routes)})
		return err == nil
	})
	return n
}

// JetStream returns a client that is closed when the test ends.
func (n *NATS) JetStream(t testing.TB) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect("nats://"+n.Addr(), nats.Timeout(patience), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	check(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	check(t, err)
	return js
}

// Declare creates the stream name, on disk, for the subject name.
func (n *NATS) Declare(t testing.TB, name string) {
	t.Helper()
	_, err := n.JetStream(t).CreateStream(deadline(t), jetstream.StreamConfig{Name: name, Subjects: []string{name}})
	check(t, err)
}

// Read returns the messages of a stream.
func (n *NATS) Read(t testing.TB, name string) []Record {
	t.Helper()
	ctx, js := deadline(t), n.JetStream(t)
	defer js.Conn().Close()
	stream, err := js.Stream(ctx, name)
	check(t, err)
	var records []Record
	state := stream.CachedInfo().State
	for seq := max(state.FirstSeq, 1); seq <= state.LastSeq; seq++ {
		msg, err := stream.GetMsg(ctx, seq)
		check(t, err)
		headers := map[string]string{}
		for name, values := range msg.Header {
			headers[name] = strings.Join(values, ",")
		}
		records = append(records, textRecord(t, headers[jetstream.MsgIDHeader], msg.Data, headers))
	}
	return records
}

// textRecord reads a message from a protocol in which the topic and key are percent-encoded.
func textRecord(t testing.TB, eventID string, payload []byte, headers map[string]string) Record {
	t.Helper()
	topic, err := url.PathUnescape(headers["pgoutbox-topic"])
	check(t, err)
	key, err := url.PathUnescape(headers["pgoutbox-key"])
	check(t, err)
	return Record{EventID: eventID, Topic: topic, Key: key, Payload: payload, Headers: headers}
}
