// Package kafka delivers outbox messages to a Kafka topic, through franz-go.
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
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher produces messages to one topic. It is safe for concurrent use.
type Flusher struct {
	client     *kgo.Client
	topic      string
	timeout    time.Duration
	idempotent bool
	// batchLimit is about the size from which the client refuses to buffer a record.
	batchLimit int64
	// hardLimit is about the size from which the user has ruled out sending one at all.
	hardLimit int64
	shared    *sharedTopic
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
	f := &Flusher{client: client, topic: topic, timeout: send.DefaultTimeout}
	for _, opt := range opts {
		opt(f)
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	f.idempotent = client.OptValue(kgo.DisableIdempotentWrite) == false
	if limit, ok := client.OptValue(kgo.BrokerMaxWriteBytes).(int32); ok {
		f.hardLimit = int64(limit) - requestOverhead
	}
	if limit, ok := client.OptValue(kgo.MaxBufferedBytes).(int64); ok && limit > 0 {
		f.hardLimit = min(f.hardLimit, limit)
	}
	if limit, ok := client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32); ok {
		f.batchLimit = min(f.hardLimit, int64(limit(topic)))
	}
	f.shared = shareTopic(client, topic)
	return f, nil
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func (f *Flusher) check() error {
	if f.client == nil {
		return errors.New("the client is nil")
	}
	partitioner, _ := f.client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	keyed := &kgo.Record{Topic: f.topic, Key: []byte("key")}
	switch {
	case !topicName.MatchString(f.topic) || f.topic == "." || f.topic == "..":
		return fmt.Errorf("%q is not a topic name: use 1 to 249 letters, digits, dots, underscores or hyphens", f.topic)
	case f.client.OptValue(kgo.RequiredAcks) == kgo.NoAck():
		return errors.New("the client has RequiredAcks(NoAck()), so messages could be lost")
	case f.client.OptValue(kgo.TransactionalID) != "":
		return errors.New("the client has a TransactionalID, so an acknowledged record could still be aborted")
	case f.client.OptValue(kgo.DefaultProduceTopicAlways) == true && f.client.OptValue(kgo.DefaultProduceTopic) != f.topic:
		return errors.New("the client has DefaultProduceTopicAlways, so records would go to another topic")
	case partitioner != nil && !partitioner.ForTopic(f.topic).RequiresConsistency(keyed):
		return errors.New("the client's RecordPartitioner ignores keys, so a key would lose its order")
	}
	return send.CheckTimeout(f.timeout)
}

// Flush produces msgs, and names those that Kafka did not acknowledge.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Name:      "kafka topic " + f.topic,
		Timeout:   f.timeout,
		Round:     f.produce,
		Pipelines: f.pipelines,
	}.Flush(ctx, msgs)
}
