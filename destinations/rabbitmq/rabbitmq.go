// Package rabbitmq delivers outbox messages to a RabbitMQ exchange. [New] returns a
// flusher for one routing key, and [NewRouted] one that chooses a routing key for each
// message. Give it to the outbox:
//
//	dial := func(context.Context) (*amqp.Connection, error) { return amqp.Dial(brokerURL) }
//	flusher, err := rabbitmq.New(dial, "events", "order.placed")
//	if err != nil {
//		return err
//	}
//	outbox.AddFlusher("orders", flusher)
//
// The flusher opens its own connection, so call [Flusher.Close] after closing the outbox.
//
// # What a receiver gets
//
// The payload is the body. The message has its own headers, and pgoutbox-topic and
// pgoutbox-key. Its message id is the event id: use that to recognize a repeat.
//
// # Order
//
// Messages are published as persistent and mandatory, and count as delivered once the
// broker has routed and confirmed them. Those with different keys are sent without
// waiting for each other. RabbitMQ can refuse one message and accept the next, so within
// a key each waits for the confirm of the one before.
//
// # Failure
//
// If the broker is down, no queue is bound, or a queue is full, the error is
// [pgoutbox.Unavailable]. The outbox then waits and tries again, and no message uses up
// an attempt. A message that is too large becomes a dead letter.
//
// When one full queue refuses a message, the exchange's other queues still keep it, and
// each retry would give them another copy. So refused messages are tried again one at a
// time, until one is confirmed.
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

// WithTimeout sets how long a flush waits for the broker to confirm. The default is 30
// seconds. Lower it to notice an outage sooner. A message whose confirm comes too late is
// sent again, and may then be stored twice.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// DialFunc opens a new connection, which the flusher then owns. Leave
// [amqp.Config.Recovery] off: the flusher reconnects by itself.
type DialFunc func(ctx context.Context) (*amqp.Connection, error)

// New returns a flusher that publishes to exchange with routingKey. With an empty
// exchange, routingKey is the name of a queue. It creates no exchange, queue or binding,
// so declare those yourself.
//
// It calls dial at the first flush, and again whenever the connection has been
// lost. [Flusher.Close] closes the connection.
func New(dial DialFunc, exchange, routingKey string, opts ...Option) (*Flusher, error) {
	if err := checkRoutingKey(exchange, routingKey); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return newFlusher(dial, exchange, send.Fixed(routingKey), opts)
}

// NewRouted is [New] with a routing key for each message, which the function chooses. The
// function may be called from several goroutines at once, and again for each retry.
// Messages with the same outbox key keep their order across routing keys.
//
// If the function returns an error or panics, only that message fails. The error may be
// wrapped, as by [pgoutbox.Permanent]. If it returns a routing key that is empty or above
// 255 bytes, the message becomes a dead letter. If the routing key reaches no queue or a
// full one, or is forbidden, its messages wait until that is repaired, as after
// [pgoutbox.Snooze], and those for other routing keys go on.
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

// Flush implements [pgoutbox.Flusher]. Its error says which messages the broker did not
// route and confirm.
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

// Close closes the connection. Any later flush fails, so close the outbox first. It may
// be called twice.
func (f *Flusher) Close() error { return f.channels.close() }
