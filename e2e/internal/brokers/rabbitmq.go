package brokers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// MaxMessageSize is the largest message that RabbitMQ, NATS and Kafka accept here, about.
const MaxMessageSize = 1 << 20

// RabbitMQ is a real rabbitmq-server, with the user guest and the password guest.
type RabbitMQ struct {
	*server

	mu   sync.Mutex
	read map[string][]Record // reading takes messages off their queue
}

// StartRabbitMQ starts a server, which takes seconds: share it between subtests.
func StartRabbitMQ(t testing.TB) *RabbitMQ {
	t.Helper()
	// Left to itself, Erlang would start a port mapper that outlives it, on every interface.
	epmd := newServer(t, "epmd")
	epmd.spec.Args = []string{"-address", "127.0.0.1", "-port", strconv.Itoa(epmd.port)}
	epmd.ready = func() bool { return true }
	epmd.Start(t)

	r := &RabbitMQ{server: newServer(t, "rabbitmq-server"), read: map[string][]Record{}}
	// Debian's program on PATH is a wrapper that runs the system's own node.
	if path, err := exec.LookPath("/usr/lib/rabbitmq/bin/rabbitmq-server"); err == nil {
		r.spec.Path = path
	}
	file := func(name, content string) string {
		path, err := r.dir.WriteFile(name, content)
		check(t, err)
		return path
	}
	config := fmt.Sprintf("listeners.tcp.default = %s\nmax_message_size = %d\n", r.Addr(), MaxMessageSize)
	r.spec.Unprivileged = true
	r.spec.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + r.dir.Path,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(epmd.port),
		"ERL_AFLAGS=-kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(freePort(t)),
		"RABBITMQ_CONF_ENV_FILE=" + file("rabbitmq-env.conf", ""),
		"RABBITMQ_CONFIG_FILE=" + file("rabbitmq.conf", config),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + file("advanced.config", "[]."),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + file("plugins", "[]."),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(r.dir.Path, "data"),
		"RABBITMQ_LOG_BASE=" + filepath.Join(r.dir.Path, "log"),
		"RABBITMQ_LOGS=-",
		// One scheduler that does not spin leaves the processor to the other tests.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none +stbt u",
	}
	r.ready = func() bool {
		conn, err := amqp.Dial(r.URL())
		return err == nil && conn.Close() == nil
	}
	r.Start(t)
	return r
}

// URL returns the server's AMQP URL.
func (r *RabbitMQ) URL() string { return "amqp://guest:guest@" + r.Addr() + "/" }

// Control runs rabbitmqctl against the server.
func (r *RabbitMQ) Control(t testing.TB, args ...string) {
	t.Helper()
	spec := r.spec
	spec.Path, spec.Args = filepath.Join(filepath.Dir(spec.Path), "rabbitmqctl"), args
	check(t, localproc.Run(deadline(t), spec))
}

// With calls fn with a channel of a new connection.
func (r *RabbitMQ) With(t testing.TB, fn func(*amqp.Channel) error) {
	t.Helper()
	conn, err := amqp.Dial(r.URL())
	check(t, err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	check(t, err)
	check(t, fn(ch))
}

// Declare creates a durable queue, which the default exchange routes to by its name.
func (r *RabbitMQ) Declare(t testing.TB, name string) {
	t.Helper()
	r.With(t, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, nil)
		return err
	})
}

// Delete removes a queue.
func (r *RabbitMQ) Delete(t testing.TB, name string) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.read, name)
	r.With(t, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// Read empties a queue, and returns its messages after those of earlier calls.
func (r *RabbitMQ) Read(t testing.TB, name string) []Record {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.With(t, func(ch *amqp.Channel) error {
		for {
			msg, ok, err := ch.Get(name, true)
			if !ok {
				return err
			}
			headers := map[string]string{}
			for name, value := range msg.Headers {
				headers[name] = fmt.Sprint(value)
			}
			r.read[name] = append(r.read[name], Record{
				EventID: msg.MessageId, Topic: headers["pgoutbox-topic"], Key: headers["pgoutbox-key"],
				Payload: msg.Body, Headers: headers,
			})
		}
	})
	return slices.Clone(r.read[name])
}
