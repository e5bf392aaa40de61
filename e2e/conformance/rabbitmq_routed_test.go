package conformance_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// keyedQueue declares a topic exchange and a queue, which gets the messages with the routing key.
// If that is empty, it is the queue's name.
func keyedQueue(t *testing.T, broker *brokers.RabbitMQ, exchange, routingKey string, arguments amqp.Table) string {
	name := newName()
	if routingKey == "" {
		routingKey = name
	}
	broker.With(t, func(ch *amqp.Channel) error {
		check(t, ch.ExchangeDeclare(exchange, amqp.ExchangeTopic, true, false, false, false, nil))
		must(ch.QueueDeclare(name, true, false, false, false, arguments))(t)
		return ch.QueueBind(name, routingKey, exchange, false, nil)
	})
	return name
}

func rabbitFullRoutingKey(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	full, well := keyedQueue(t, broker, exchange, "", holdsNone), keyedQueue(t, broker, exchange, "", nil)
	beside := keyedQueue(t, broker, exchange, full, nil)
	const count = 20
	var pairs []string
	for _, label := range labels(count, "") {
		pairs = append(pairs, label, full)
	}
	f, msgs := rabbitRouted(t, broker.Addr(), exchange, patience), addressed(append(pairs, "a1", well)...)
	errs := flushPatiently(t, f, msgs)
	wantVerdicts(t, errs, strings.Repeat("S", count)+".")
	wantError(t, errs[0], "basic.nack")
	deliverTheRest(t, f, addressed("a2", well))
	wantStoredOnce(t, broker.Read(t, well), "a1", "a2")

	pgtest.Eventually(t, "a retry", func() bool {
		wantVerdicts(t, flush(t.Context(), f, msgs[:count]), strings.Repeat("S", count))
		return len(broker.Read(t, beside)) > count
	})
	if got := len(broker.Read(t, beside)); got != count+1 {
		t.Errorf("the queue beside the full one got %d messages, want %d: each once, and one probe", got, count+1)
	}
	broker.Delete(t, full)
	deliverTheRest(t, f, msgs[:count])
}

// The broker closes the channel, with whatever else is under way on it.
func rabbitForbiddenRoutingKey(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	down, well := keyedQueue(t, broker, exchange, "", nil), keyedQueue(t, broker, exchange, "", nil)
	broker.Control(t, "set_topic_permissions", "guest", exchange, "^"+well+"$", ".*")
	f := rabbitRouted(t, broker.Addr(), exchange, patience)
	// The reason that the broker gives is too short to hold the second.
	for _, forbidden := range []string{down, strings.Repeat("k", 255)} {
		errs := flushPatiently(t, f, addressed("w1", well, "x1", forbidden, "y1", well))
		wantVerdicts(t, errs, ".S.")
		wantError(t, errs[1], "ACCESS_REFUSED")
	}
	wantStored(t, broker.Read(t, well), "w1", "y1")

	// From now on the others are not even repeated.
	broker.Delete(t, well)
	broker.Declare(t, well)
	broker.With(t, func(ch *amqp.Channel) error { return ch.QueueBind(well, well, exchange, false, nil) })
	wantIsolated(t, broker, f, down, well, "ACCESS_REFUSED", func() { broker.Control(t, "clear_topic_permissions", "guest", exchange) })
}

func rabbitProbesPerTopic(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	boundQueue(t, broker, exchange, amqp.Table{"pgoutbox-topic": topic}, holdsNone)
	full := boundQueue(t, broker, exchange, amqp.Table{"pgoutbox-topic": billing}, holdsNone)
	msgs := messages("1", "2", "3", "4", "5", "6")
	for _, msg := range msgs[3:] {
		msg.Topic = billing
	}
	f := rabbitFlusher(t, broker.Addr(), exchange, "", patience)
	wantVerdicts(t, flush(t.Context(), f, msgs), "UUUUUU")

	broker.Delete(t, full)
	repaired := boundQueue(t, broker, exchange, amqp.Table{"pgoutbox-topic": billing}, nil)
	wantVerdicts(t, flush(t.Context(), f, msgs), "UUU...")
	if got := len(broker.Read(t, repaired)); got != 3 {
		t.Errorf("the repaired queue got %d messages, want 3", got)
	}
}

func rabbitReturnedCopy(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	queue := boundQueue(t, broker, exchange, amqp.Table{"pgoutbox-topic": billing}, nil)
	msgs := messages("a1")
	msgs = append(msgs, replays(msgs)...)
	msgs[1].Topic = billing
	wantVerdicts(t, flush(t.Context(), rabbitFlusher(t, broker.Addr(), exchange, "", patience), msgs), "U.")
	wantStoredOnce(t, broker.Read(t, queue), "a1")
}
