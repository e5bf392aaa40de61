// Package brokers starts throwaway brokers on loopback, and reads back what they stored.
// Each is stopped and removed when its test ends.
package brokers

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// patience allows for RabbitMQ booting on a busy machine.
const patience = 4 * time.Minute

// Broker is a running server of any of the five kinds.
type Broker interface {
	// Addr is the host and port. It stays the same over a restart.
	Addr() string
	// Declare creates a place for messages: a Kafka topic, a NATS stream with the subject name,
	// a RabbitMQ queue, a Redis stream, or the HTTP path /name.
	Declare(t testing.TB, name string)
	// Delete removes a place, and all that it holds.
	Delete(t testing.TB, name string)
	// Read returns all that name has stored so far, in order. For Kafka, that is the order per partition.
	Read(t testing.TB, name string) []Record
	// Stop ends the server abruptly, and keeps its data.
	Stop()
	// Start brings a stopped server back, and waits until it is ready.
	Start(t testing.TB)
}

// Record is a stored message, as a receiver sees it.
type Record struct {
	EventID, Topic, Key string
	Payload             []byte
	// Headers includes the transport's own. From HTTP, names are in lower case.
	Headers map[string]string
}

// server is a broker that runs as a child process.
type server struct {
	port    int
	dir     *localproc.Dir
	spec    localproc.Spec
	ready   func() bool
	process *localproc.Process
}

func newServer(t testing.TB, program string) *server {
	t.Helper()
	path, err := localproc.Find(program)
	if err != nil {
		pgtest.Missing(t, err)
	}
	dir, err := localproc.TempDir(program)
	check(t, err)
	s := &server{port: freePort(t), dir: dir, spec: localproc.Spec{Path: path, Dir: dir.Path}}
	t.Cleanup(func() {
		s.Stop()
		if err := dir.Remove(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *server) Addr() string { return localproc.Addr(s.port) }

func (s *server) Start(t testing.TB) {
	t.Helper()
	var err error
	s.process, err = localproc.Start(s.spec)
	check(t, err)
	check(t, s.process.WaitUntil(deadline(t), func() bool { return localproc.Listening(s.port) && s.ready() }))
}

func (s *server) Stop() {
	if s.process != nil {
		s.process.Stop()
	}
}

func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func freePort(t testing.TB) int {
	t.Helper()
	port, err := localproc.FreePort()
	check(t, err)
	return port
}

// whenPortIsFree calls listen until the port is no longer in use. A process that a
// parallel test is starting holds on to this one's sockets for a moment, closed or not.
func whenPortIsFree(t testing.TB, listen func() error) {
	t.Helper()
	var err error
	pgtest.Eventually(t, "the port to be free", func() bool {
		err = listen()
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
