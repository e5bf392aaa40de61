package conformance_test

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func rabbitDial(addr string) rabbitmq.DialFunc {
	return func(context.Context) (*amqp.Connection, error) {
		return amqp.DialConfig("amqp://guest:guest@"+addr, amqp.Config{FrameSize: 8192})
	}
}

func rabbitFlusher(t *testing.T, addr, exchange, routingKey string, timeout time.Duration) *rabbitmq.Flusher {
	f := must(rabbitmq.New(rabbitDial(addr), exchange, routingKey, rabbitmq.WithTimeout(timeout)))(t)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func rabbitRouted(t *testing.T, addr, exchange string, timeout time.Duration) *rabbitmq.Flusher {
	f := must(rabbitmq.NewRouted(rabbitDial(addr), exchange, byHeader, rabbitmq.WithTimeout(timeout)))(t)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestRabbitMQ(t *testing.T) {
	long.Test(t, "RabbitMQ is slow to boot, and to restart")
	t.Parallel()
	broker := brokers.StartRabbitMQ(t)
	d := destination{
		Broker: broker,
		connect: func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher {
			return rabbitFlusher(t, addr, "", name, timeout)
		},
		route: func(t *testing.T, addr string, timeout time.Duration) pgoutbox.Flusher {
			return rabbitRouted(t, addr, "", timeout)
		},
		badNames:      map[string]string{"": "empty", strings.Repeat("n", 256): "255 bytes"},
		takesAnyBytes: true,
	}

	t.Run("a returned message stops its key, though the next could be routed", func(t *testing.T) {
		name := newName()
		broker.Declare(t, name)
		broker.With(t, func(ch *amqp.Channel) error {
			return ch.QueueBind(name, "", "amq.headers", false, amqp.Table{"x-match": "all", "to": name})
		})
		msgs := messages("a1", "b1", "a2", "b2", "a3", "b3")
		for _, msg := range msgs {
			msg.Headers = map[string]string{"to": name}
		}
		msgs[2].Headers = nil
		errs := flush(t.Context(), rabbitFlusher(t, broker.Addr(), "amq.headers", "", patience), msgs)
		wantVerdicts(t, errs, "..U.U.")
		wantError(t, errs[2], "NO_ROUTE")
		wantStored(t, broker.Read(t, name), "a1", "b1", "b2", "b3")
	})

	t.Run("a full queue is an outage", func(t *testing.T) {
		name := newName()
		broker.With(t, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
			return err
		})
		errs := flush(t.Context(), d.connect(t, d.Addr(), name, patience), messages("a1", "a2", "a3", "a4"))
		wantVerdicts(t, errs, "..UU")
		wantError(t, errs[2], "basic.nack")
		wantStored(t, broker.Read(t, name), "a1", "a2")
	})

	t.Run("a full queue does not flood the queue beside it", func(t *testing.T) { rabbitFullNeighbour(t, broker) })
	t.Run("a full queue does not hold up messages routed elsewhere", func(t *testing.T) { rabbitFullTenant(t, broker) })
	t.Run("many messages for a full queue do not hide one for a repaired queue", func(t *testing.T) { rabbitCrowdedOutTenant(t, broker) })

	t.Run("a full queue of one topic does not keep another's from being probed", func(t *testing.T) { rabbitProbesPerTopic(t, broker) })
	t.Run("the return of one copy of an event is not taken for another's", func(t *testing.T) { rabbitReturnedCopy(t, broker) })
	t.Run("a full routing key is probed, and holds back no other", func(t *testing.T) { rabbitFullRoutingKey(t, broker) })
	t.Run("a forbidden routing key holds back no other", func(t *testing.T) { rabbitForbiddenRoutingKey(t, broker) })

	t.Run("a missing exchange is an outage", func(t *testing.T) {
		exchange, msgs := newName(), messages("a1", "b1")
		f := rabbitFlusher(t, broker.Addr(), exchange, "", patience)
		errs := flush(t.Context(), f, msgs)
		wantVerdicts(t, errs, "UU")
		wantError(t, errs[0], "NOT_FOUND")
		wantVerdicts(t, flush(t.Context(), rabbitRouted(t, broker.Addr(), exchange, patience), addressed("a1", "x", "b1", "y")), "UU")

		queue := boundQueue(t, broker, exchange, nil, nil)
		deliver(t, f, msgs)
		wantStoredOnce(t, broker.Read(t, queue), "a1", "b1")
	})

	t.Run("headers that AMQP cannot carry fail their message only", func(t *testing.T) {
		name, f := d.open(t)
		msgs := messages("a1", "b1", "c1")
		msgs[0].Headers = map[string]string{strings.Repeat("n", 256): "v"}
		msgs[1].Headers = map[string]string{"n": strings.Repeat("v", 8192)}
		wantVerdicts(t, flush(t.Context(), f, msgs), "PP.")
		wantStored(t, broker.Read(t, name), "c1")
	})

	t.Run("one connection serves until Close", func(t *testing.T) {
		name := newName()
		broker.Declare(t, name)
		var dialled []*amqp.Connection
		f := must(rabbitmq.New(func(context.Context) (*amqp.Connection, error) {
			conn, err := amqp.Dial(broker.URL())
			dialled = append(dialled, conn)
			return conn, err
		}, "", name))(t)
		deliver(t, f, messages("a1", "a2"))
		deliver(t, f, messages("a3"))
		check(t, f.Close())
		check(t, f.Close())
		wantVerdicts(t, flush(t.Context(), f, messages("a4")), "U")
		if len(dialled) != 1 || !dialled[0].IsClosed() {
			t.Errorf("%d connections, want one that is closed", len(dialled))
		}
		wantStored(t, broker.Read(t, name), "a1", "a2", "a3")
	})

	t.Run("bad arguments are refused", func(t *testing.T) {
		dial := func(context.Context) (*amqp.Connection, error) { return nil, amqp.ErrClosed }
		_, err := rabbitmq.New(dial, "", "")
		wantError(t, err, "queue's name")
		_, err = rabbitmq.New(dial, "events", strings.Repeat("k", 256))
		wantError(t, err, "routing key")
		_, err = rabbitmq.New(nil, "", "orders")
		wantError(t, err, "nil")
		_, err = rabbitmq.NewRouted(dial, "events", nil)
		wantError(t, err, "function is nil")
	})

	d.conform(t)
}
