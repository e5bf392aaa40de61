// Package kafka delivers outbox messages to Kafka, through your own franz-go client.
// [New] returns a flusher for one Kafka topic, and [NewRouted] one that chooses a topic
// for each message. Give it to the outbox:
//
//	flusher, err := kafka.New(kafkaClient, "order-events")
//	if err != nil {
//		return err
//	}
//	outbox.AddFlusher("orders", flusher)
//
// # What a receiver gets
//
// The payload is the record's value, and the message's key is the record's key. The
// record has the message's own headers, and two more: pgoutbox-event-id and
// pgoutbox-topic. A record can arrive twice, so use the event id to recognize a repeat.
//
// # Order
//
// A message counts as delivered once Kafka has acknowledged it. With an idempotent
// client, which is franz-go's default, the messages of a key are sent without waiting for
// each other, and Kafka keeps their order. Otherwise each waits for the one before.
//
// # Failure
//
// If the brokers are down, or the topic is missing or forbidden, the error is
// [pgoutbox.Unavailable]. The outbox then waits and tries again, and no message uses up
// an attempt. A record that Kafka finds too large or invalid becomes a dead letter.
//
// Kafka refuses a whole batch of records for one bad one, and the client then fails all
// that it holds for that partition. So the flusher blames a message only after Kafka has
// refused it in a request of its own. A record above the client's limit for a batch is
// sent by itself too, so it is the topic's limit that decides what is too large.
package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher produces messages to one topic, or to a topic chosen for each. It is safe for
// concurrent use.
type Flusher struct {
	client     *kgo.Client
	topics     send.Targets
	timeout    time.Duration
	idempotent bool
	// hardLimit is about the size from which the user has ruled out sending a record at all.
	hardLimit int64
	shared    *sharedClient
}

// Option adjusts a [Flusher].
type Option func(*Flusher)

// WithTimeout sets how long a flush waits for the brokers to acknowledge. The default is
// 30 seconds. Lower it to notice an outage sooner. A message whose acknowledgement comes
// too late is sent again, and may then be stored twice.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// New returns a flusher that produces to topic. It does not contact the
// brokers, and never closes client.
//
// It refuses a client that could lose or reorder messages: one that asks for no
// acknowledgement, is transactional, or does not partition by key.
func New(client *kgo.Client, topic string, opts ...Option) (*Flusher, error) {
	if err := cmp.Or(checkName(topic), checkClient(client, topic)); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return newFlusher(client, send.Fixed(topic), opts)
}

// NewRouted is [New] with a Kafka topic for each message, which the function chooses. The
// function may be called from several goroutines at once, and again for each retry.
//
// A key's order holds across its topics: a message is stored only after the one before
// it.
//
// If the function returns an error or panics, only that message fails. The error may be
// wrapped, as by [pgoutbox.Permanent]. If it returns a name that Kafka does not allow,
// the message becomes a dead letter. If the topic is missing, forbidden or without a
// leader, its messages wait until it is repaired, as after [pgoutbox.Snooze], and those
// for other topics go on.
func NewRouted(client *kgo.Client, topic func(*pgoutbox.Message) (string, error), opts ...Option) (*Flusher, error) {
	if topic == nil {
		return nil, errors.New("kafka: the topic function is nil")
	}
	if err := checkClient(client, anyTopic); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return newFlusher(client, send.Routed("kafka topic", topic, checkName), opts)
}

func newFlusher(client *kgo.Client, topics send.Targets, opts []Option) (*Flusher, error) {
	f := &Flusher{client: client, topics: topics, timeout: send.DefaultTimeout}
	for _, opt := range opts {
		opt(f)
	}
	if err := send.CheckTimeout(f.timeout); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	f.idempotent = client.OptValue(kgo.DisableIdempotentWrite) == false
	if limit, ok := client.OptValue(kgo.BrokerMaxWriteBytes).(int32); ok {
		f.hardLimit = int64(limit) - requestOverhead
	}
	if limit, ok := client.OptValue(kgo.MaxBufferedBytes).(int64); ok && limit > 0 {
		f.hardLimit = min(f.hardLimit, limit)
	}
	f.shared = shareClient(client)
	return f, nil
}

// batchMaxBytes is the client's limit for a topic's record batches.
func (f *Flusher) batchMaxBytes(topic string) int32 {
	limitOf, _ := f.client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	return limitOf(topic)
}

// Flush implements [pgoutbox.Flusher]. Its error says which messages Kafka did not
// acknowledge.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Targets:   f.topics,
		Name:      func(topic string) string { return "kafka topic " + topic },
		Timeout:   f.timeout,
		Round:     f.produce,
		Ping:      f.client.Ping,
		Pipelines: f.pipelines,
	}.Flush(ctx, msgs)
}
