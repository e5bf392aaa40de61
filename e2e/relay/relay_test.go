// Package relay_test follows messages from psql, through the built relay, into real brokers.
package relay_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func psql(t *testing.T, url, script string) string {
	t.Helper()
	result := clitest.StartProgram(t, pgtest.Bin(t, "psql"), script, nil, "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url).Wait()
	if result.Code != 0 {
		t.Fatalf("psql: %s", result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

func waitUntilDelivered(t *testing.T, url string, relay *clitest.Process) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(relay.Stderr())
		}
	}()
	pool := pgtest.PoolAt(t, url)
	pgtest.Eventually(t, "an empty outbox", func() bool {
		var pending bool
		err := pool.QueryRow(t.Context(), "SELECT EXISTS (TABLE outbox.messages) OR EXISTS (TABLE outbox.waiting)").Scan(&pending)
		return err == nil && !pending
	})
	if dead := psql(t, url, "SELECT last_error FROM outbox.dead"); dead != "" {
		t.Fatalf("dead letters: %s", dead)
	}
}

func terminate(t *testing.T, relay *clitest.Process) string {
	t.Helper()
	relay.Signal(syscall.SIGTERM)
	result := relay.Wait()
	if result.Code != 0 {
		t.Fatalf("exit %d:\n%s", result.Code, result.Stderr)
	}
	return result.Stderr
}

const eventID = "0198c0de-0000-7000-8000-000000000001"

func addFromPsql(t *testing.T, url, topic string) {
	t.Helper()
	psql(t, url, fmt.Sprintf(`
		BEGIN; SELECT outbox.add_message('%[1]s', 'rolled back'); ROLLBACK;
		SELECT outbox.add_message('%[1]s', '{"id":1}', key => 'order-1', headers => '{"tenant":"acme"}', event_id => '%[2]s');`,
		topic, eventID))
}

func wantTheMessage(t *testing.T, broker brokers.Broker, place, topic string) {
	t.Helper()
	records := broker.Read(t, place)
	if len(records) != 1 {
		t.Fatalf("%s: got %d messages, want 1: %+v", topic, len(records), records)
	}
	if r := records[0]; string(r.Payload) != `{"id":1}` || r.EventID != eventID || r.Topic != topic || r.Key != "order-1" || r.Headers["tenant"] != "acme" {
		t.Errorf("%s: got %+v", topic, r)
	}
}

type destination struct {
	topic  string
	broker brokers.Broker
	url    string // of the place "orders", with %s for the address
}

func startRelay(t *testing.T, url string, destinations []destination) *clitest.Process {
	t.Helper()
	if result := clitest.Run(t, "", nil, "migrate", "--database-url", url); result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	args := []string{"relay", "--database-url", url, "--retry-base-delay", "50ms", "--retry-max-delay", "200ms"}
	for _, d := range destinations {
		args = append(args, "--route", d.topic+"="+fmt.Sprintf(d.url, d.broker.Addr()))
	}
	return clitest.Start(t, []string{"PGOUTBOX_WEBHOOK_SECRET=" + brokers.WebhookSecret}, args...)
}

// lightDestinations starts all but RabbitMQ, which takes seconds to boot.
func lightDestinations(t *testing.T) []destination {
	t.Helper()
	return []destination{
		{"to.kafka", brokers.StartKafka(t), "kafka://%s/orders"},
		{"to.nats", brokers.StartNATS(t), "nats://%s/orders"},
		{"to.redis", brokers.StartRedis(t), "redis://%s?stream=orders"},
		{"to.http", brokers.StartHTTP(t), "http://%s/orders"},
	}
}

func TestFromPsqlToEachDestination(t *testing.T) {
	long.Test(t, "it boots RabbitMQ")
	t.Parallel()
	url, rabbit := pgtest.Database(t), brokers.StartRabbitMQ(t)
	destinations := append(lightDestinations(t), destination{"to.rabbitmq", rabbit, "amqp://guest:guest@%s?routing_key=orders"})
	for _, d := range destinations {
		d.broker.Declare(t, "orders")
	}
	relay := startRelay(t, url, destinations)
	relay.WaitFor("relaying")
	for _, d := range destinations {
		addFromPsql(t, url, d.topic)
	}
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	for _, d := range destinations {
		wantTheMessage(t, d.broker, "orders", d.topic)
	}

	t.Run("RabbitMQ over TLS", func(t *testing.T) { testRabbitMQOverTLS(t, rabbit) })
	t.Run("RabbitMQ's password is rotated", func(t *testing.T) {
		rabbit.Declare(t, "rotated")
		testRefusedPasswordIsReadAgain(t, "url: 'amqp://guest@"+rabbit.Addr()+"', password: '${file:secret}'", "hunter2", "guest")
	})
	t.Run("tenants, targets, rotations and reloads under traffic", func(t *testing.T) { testPlatform(t, rabbit) })
}

func TestBrokersThatAreNotUpYet(t *testing.T) {
	t.Parallel()
	url, destinations := pgtest.Database(t), lightDestinations(t)
	for _, d := range destinations {
		d.broker.Declare(t, "orders")
		d.broker.Stop()
	}
	relay := startRelay(t, url, destinations)
	for _, d := range destinations {
		addFromPsql(t, url, d.topic)
	}
	for _, d := range destinations {
		pgtest.Eventually(t, "a complaint about "+d.topic, func() bool { return complains(relay, d.topic, "flush:") })
		d.broker.Start(t)
	}
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	for _, d := range destinations {
		wantTheMessage(t, d.broker, "orders", d.topic)
	}
}

func complains(relay *clitest.Process, topic, cause string) bool {
	for line := range strings.Lines(relay.Stderr()) {
		if !strings.Contains(line, " INF ") && strings.Contains(line, "topic="+topic) && strings.Contains(line, cause) {
			return true
		}
	}
	return false
}
