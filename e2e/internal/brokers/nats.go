package brokers

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"syscall"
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
	return StartNATSWithConfig(t, "", args...)
}

// StartNATSWithConfig starts a server with settings that [NATS.Reconfigure] can change.
func StartNATSWithConfig(t testing.TB, config string, args ...string) *NATS {
	t.Helper()
	n := &NATS{newServer(t, "nats-server")}
	n.spec.Args = append([]string{"-a", "127.0.0.1", "-p", strconv.Itoa(n.port), "-c", n.writeConfig(t, config)}, args...)
	n.ready = func() bool { return strings.Contains(n.process.Output(), "Server is ready") }
	n.Start(t)
	return n
}

// Reconfigure makes the server load other settings. Its connections stay open.
func (n *NATS) Reconfigure(t testing.TB, config string) {
	t.Helper()
	before := len(n.process.Output())
	n.writeConfig(t, config)
	check(t, n.process.Signal(syscall.SIGHUP))
	pgtest.Eventually(t, "NATS to reload", func() bool {
		return strings.Contains(n.process.Output()[before:], "Reloaded server configuration")
	})
}

// writeConfig returns the file's path. JetStream is set up there and not on the
// command line, because a reload would otherwise turn it off.
func (n *NATS) writeConfig(t testing.TB, config string) string {
	t.Helper()
	path, err := n.dir.WriteFile("nats.conf", fmt.Sprintf("jetstream {store_dir: %q}\n%s", n.dir.Path, config))
	check(t, err)
	return path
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

// Delete removes a stream.
func (n *NATS) Delete(t testing.TB, name string) {
	t.Helper()
	check(t, n.JetStream(t).DeleteStream(deadline(t), name))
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
		records = append(records, textRecord(t, headers["pgoutbox-event-id"], msg.Data, headers))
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
