// Package kafka delivers outbox messages to Kafka, through franz-go: to one topic with
// [New], or to a topic chosen for each message with [NewRouted].
//
// The message's key is the record's key. The headers pgoutbox-event-id and
// pgoutbox-topic go with the message's own. With an idempotent client, which is
// franz-go's default, the messages of a key are pipelined.
//
// Kafka refuses a whole record batch, and the client then fails all that it holds
// for the partition. So a refusal is not held against a message until it has been
// sent in a request of its own. A record above the client's limit for a batch goes
// that way too, which leaves it to the topic to say what is too large.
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

// WithTimeout sets how long to wait for the brokers to acknowledge: 30 s by default.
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

// NewRouted is [New] with a Kafka topic for each message, which the function chooses.
// It may be called from several goroutines at once, and again for each retry.
//
// A key's order holds across its topics: a message is stored only after the one before
// it. An error or a panic of the function fails that message alone, and may be marked,
// as by [pgoutbox.Permanent]. A name that no topic can have makes a dead letter. A topic
// that is missing, forbidden or without a leader snoozes only its own messages, until
// it is repaired.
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

// Flush produces msgs, and names those that Kafka did not acknowledge.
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
