package conformance_test

import (
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

// boundQueue declares a headers exchange and a queue, which gets the messages that have all
// the headers in match.
func boundQueue(t *testing.T, broker *brokers.RabbitMQ, exchange string, match, arguments amqp.Table) string {
	name := newName()
	broker.With(t, func(ch *amqp.Channel) error {
		check(t, ch.ExchangeDeclare(exchange, amqp.ExchangeHeaders, true, false, false, false, nil))
		must(ch.QueueDeclare(name, true, false, false, false, arguments))(t)
		return ch.QueueBind(name, "", exchange, false, match)
	})
	return name
}

var (
	holdsNone = amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"}
	holdsOne  = amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}
)

// The broker refuses a message if one queue does, and the other queues keep it all the same.
func rabbitFullNeighbour(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	full, healthy := boundQueue(t, broker, exchange, nil, holdsOne), boundQueue(t, broker, exchange, nil, nil)
	f := rabbitFlusher(t, broker.Addr(), exchange, "", patience)
	deliver(t, f, messages("w1"))

	const count, retries = 100, 8
	all := labels(count, "")
	msgs := messages(all...)
	for range 1 + retries {
		wantVerdicts(t, flush(t.Context(), f, msgs), strings.Repeat("U", count))
	}
	if got, want := len(broker.Read(t, healthy)), 1+count+retries; got != want {
		t.Fatalf("the healthy queue got %d messages, want %d: each once, and one for each retry", got, want)
	}

	broker.Delete(t, full)
	deliver(t, f, msgs)
	records := broker.Read(t, healthy)[1+count+retries:]
	if got := payloads(records); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(all))) {
		t.Errorf("once the full queue was gone the other got %v, want each message once", got)
	}
}

func rabbitFullTenant(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	queues := map[string]string{}
	for tenant, arguments := range map[string]amqp.Table{"a": holdsOne, "b": holdsOne, "c": nil} {
		queues[tenant] = boundQueue(t, broker, exchange, amqp.Table{"tenant": tenant}, arguments)
	}
	msgs := messages("a1", "b1", "a2", "b2", "c1", "c2")
	for _, msg := range msgs {
		msg.Headers = map[string]string{"tenant": msg.Key}
	}
	f := rabbitFlusher(t, broker.Addr(), exchange, "", patience)
	wantVerdicts(t, flush(t.Context(), f, msgs[:4]), "..UU")
	wantVerdicts(t, flush(t.Context(), f, msgs[2:]), "UU..")

	// The probes take turns, so the queue that has room again is found within two.
	wantStored(t, broker.Read(t, queues["b"]), "b1")
	refused := []*pgoutbox.Message{msgs[2], msgs[3]}
	if flush(t.Context(), f, refused)[1] != nil {
		wantVerdicts(t, flush(t.Context(), f, refused), "U.")
	}
	wantStoredOnce(t, broker.Read(t, queues["b"]), "b1", "b2")
}

// Each message also has a header of its own, which says nothing about its route.
func rabbitCrowdedOutTenant(t *testing.T, broker *brokers.RabbitMQ) {
	exchange := newName()
	boundQueue(t, broker, exchange, amqp.Table{"tenant": "a"}, holdsNone)
	full := boundQueue(t, broker, exchange, amqp.Table{"tenant": "b"}, holdsNone)
	const count = 1000
	msgs := messages(labels(count, "")...)
	for _, msg := range msgs {
		msg.Headers = map[string]string{"tenant": "a", "trace": msg.EventID.String()}
	}
	msgs[count-2].Headers["tenant"] = "b"
	f := rabbitFlusher(t, broker.Addr(), exchange, "", patience)
	wantVerdicts(t, flush(t.Context(), f, msgs), strings.Repeat("U", count))

	broker.Delete(t, full)
	repaired := boundQueue(t, broker, exchange, amqp.Table{"tenant": "b"}, nil)
	// One retry in four guesses the header, so 100 all miss less than once in 10^12 runs.
	for range 100 {
		if flush(t.Context(), f, msgs)[count-2] == nil {
			break
		}
	}
	wantStoredOnce(t, broker.Read(t, repaired), string(msgs[count-2].Payload))
}
