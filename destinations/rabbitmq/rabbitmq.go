// Package rabbitmq delivers outbox messages to a RabbitMQ exchange, as
// persistent, mandatory publishes with confirms. They have one routing key with
// [New], or one chosen for each message with [NewRouted].
//
// The event id is the message id. The headers pgoutbox-topic and pgoutbox-key
// go with the message's own. Different keys are pipelined. RabbitMQ can refuse
// one publish and accept the next, so within a key each waits for the confirm
// of the one before.
//
// A message that one full queue refuses is still kept by the exchange's other
// queues. So refused messages are tried again one at a time, until one is confirmed.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// maxShortString is AMQP's limit on exchange names, routing keys and header names.
const maxShortString = 255

// Flusher publishes messages to one exchange. It is safe for concurrent use.
type Flusher struct {
	channels    *channelPool
	exchange    string
	routingKeys send.Targets
	timeout     time.Duration
	unconfirmed *unconfirmed
}

// Option adjusts a [Flusher].
type Option func(*Flusher)

// WithTimeout sets how long to wait for the broker to confirm: 30 s by default.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// DialFunc opens a new connection, which the flusher then owns. Leave
// [amqp.Config.Recovery] off: the flusher reconnects by itself.
type DialFunc func(ctx context.Context) (*amqp.Connection, error)

// New returns a flusher that publishes to exchange with routingKey. With an
// empty exchange, routingKey is the name of a queue. It declares nothing.
//
// It calls dial at the first flush, and again whenever the connection has been
// lost. [Flusher.Close] closes the connection.
func New(dial DialFunc, exchange, routingKey string, opts ...Option) (*Flusher, error) {
	if err := checkRoutingKey(exchange, routingKey); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return newFlusher(dial, exchange, send.Fixed(routingKey), opts)
}

// NewRouted is [New] with a routing key for each message, which the function chooses.
// It may be called from several goroutines at once, and again for each retry.
//
// A key's order holds across its routing keys. An error or a panic of the function fails
// that message alone, and may be marked, as by [pgoutbox.Permanent]. A routing key that
// is empty or above 255 bytes makes a dead letter. One that reaches no queue or a full
// one, or is forbidden, snoozes only its own messages, until it is repaired.
func NewRouted(dial DialFunc, exchange string, routingKey func(*pgoutbox.Message) (string, error), opts ...Option) (*Flusher, error) {
	if routingKey == nil {
		return nil, errors.New("rabbitmq: the routing key function is nil")
	}
	return newFlusher(dial, exchange, send.Routed("rabbitmq routing key", routingKey, func(routingKey string) error {
		if routingKey == "" {
			return errors.New("the routing key is empty")
		}
		return checkRoutingKey(exchange, routingKey)
	}), opts)
}

func newFlusher(dial DialFunc, exchange string, routingKeys send.Targets, opts []Option) (*Flusher, error) {
	f := &Flusher{
		channels: &channelPool{dial: dial, opening: make(chan struct{}, 1)},
		exchange: exchange, routingKeys: routingKeys, timeout: send.DefaultTimeout, unconfirmed: &unconfirmed{},
	}
	for _, opt := range opts {
		opt(f)
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return f, nil
}

func checkRoutingKey(exchange, routingKey string) error {
	switch {
	case exchange == "" && routingKey == "":
		return errors.New("the default exchange needs a queue's name as the routing key")
	case len(routingKey) > maxShortString:
		return fmt.Errorf("the routing key is longer than %d bytes", maxShortString)
	}
	return nil
}

func (f *Flusher) check() error {
	switch {
	case f.channels.dial == nil:
		return errors.New("the dial function is nil")
	case len(f.exchange) > maxShortString:
		return fmt.Errorf("the exchange name is longer than %d bytes", maxShortString)
	}
	return send.CheckTimeout(f.timeout)
}

// Flush publishes msgs, and names those that the broker did not route and confirm.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Targets: f.routingKeys,
		Name: func(routingKey string) string {
			return fmt.Sprintf("rabbitmq exchange %q, routing key %q", f.exchange, routingKey)
		},
		Timeout: f.timeout,
		Round:   f.publish,
		Ping:    f.channels.ping,
	}.Flush(ctx, msgs)
}

// Close closes the connection. Close the outbox first: later flushes fail. It
// may be called twice.
func (f *Flusher) Close() error { return f.channels.close() }
