package conformance_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func kafkaClient(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(append(opts,
		kgo.SeedBrokers(addr),
		kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		// The broker advertises its own address, which would bypass a proxy.
		kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr)
		}),
	)...))(t)
	t.Cleanup(client.Close)
	return client
}

func TestKafka(t *testing.T) {
	t.Parallel()
	broker := brokers.StartKafka(t)

	// The broker refuses a whole record batch, and does not say for which record.
	for mode, opts := range map[string][]kgo.Opt{
		"lingering":      nil,
		"eager":          {kgo.ProducerLinger(0)},
		"small buffer":   {kgo.MaxBufferedRecords(3)},
		"not idempotent": {kgo.DisableIdempotentWrite()},
	} {
		t.Run("the topic's size limit blames one record, "+mode, func(t *testing.T) {
			name := newName()
			check(t, broker.Cluster.CreateTopic(name, 1, map[string]string{"max.message.bytes": "2000"}))
			f := must(kafka.New(kafkaClient(t, broker.Addr(), opts...), name))(t)
			all := labels(60, "a", "b")
			msgs := messages(all...)
			msgs[10].Payload = randomBytes(3000)
			wantVerdicts(t, flush(t.Context(), f, msgs), "..........P."+strings.Repeat("e.", 24))

			want := all[:10:10]
			for i := 11; i < len(all); i += 2 {
				want = append(want, all[i])
			}
			wantStored(t, broker.Read(t, name), want...)
		})
	}

	t.Run("records that fit the topic only one at a time all arrive", func(t *testing.T) {
		long.Test(t, "it sends 16 MB, much of it several times")
		kafkaMergedBatches(t, broker)
	})
	t.Run("refusals of other flushes neither kill nor reorder", func(t *testing.T) { kafkaOthersRefused(t, broker) })
	t.Run("the application's own refused record is not blamed on a message", func(t *testing.T) { kafkaForeignRecord(t, broker) })
	t.Run("the topic decides what is too large", func(t *testing.T) { kafkaLargeRecords(t, broker) })
	t.Run("a large record keeps its place in an exclusive topic", func(t *testing.T) { kafkaLargeRecordKeepsItsPlace(t, broker) })
	t.Run("a topic that only seemed to be gone loses nothing", func(t *testing.T) { kafkaFalseAlarm(t, broker) })
	t.Run("a topic that was made again unnoticed loses nothing", func(t *testing.T) { kafkaMadeAgainUnnoticed(t, broker) })
	t.Run("a topic that was made again before the first flush is reached", func(t *testing.T) { kafkaMadeAgainEarlier(t, broker) })
	t.Run("an error in the metadata does not move a key", func(t *testing.T) { kafkaMetadataError(t, broker) })
	t.Run("a flush that waits for one partition does not hold up another", func(t *testing.T) { kafkaWaitingFlush(t, broker) })
	t.Run("records stuck in one partition do not hold up another", func(t *testing.T) { kafkaStuckPartition(t, broker) })

	t.Run("an unsafe client or topic is refused", func(t *testing.T) {
		for want, opts := range map[string][]kgo.Opt{
			"NoAck":                     {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
			"TransactionalID":           {kgo.TransactionalID("id")},
			"RecordPartitioner":         {kgo.RecordPartitioner(kgo.RoundRobinPartitioner())},
			"DefaultProduceTopicAlways": {kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways()},
		} {
			_, err := kafka.New(kafkaClient(t, broker.Addr(), opts...), "orders")
			wantError(t, err, want)
			_, err = kafka.NewRouted(kafkaClient(t, broker.Addr(), opts...), byHeader)
			wantError(t, err, want)
		}
		_, err := kafka.New(kafkaClient(t, broker.Addr()), "new orders")
		wantError(t, err, "not a topic name")
		_, err = kafka.New(kafkaClient(t, broker.Addr()), "orders", kafka.WithTimeout(0))
		wantError(t, err, "WithTimeout")
		_, err = kafka.New(nil, "orders")
		wantError(t, err, "nil")
		_, err = kafka.NewRouted(nil, byHeader)
		wantError(t, err, "client is nil")
		_, err = kafka.NewRouted(kafkaClient(t, broker.Addr()), nil)
		wantError(t, err, "function is nil")
	})

	destination{
		Broker: broker,
		connect: func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher {
			return must(kafka.New(kafkaClient(t, addr), name, kafka.WithTimeout(timeout)))(t)
		},
		route: func(t *testing.T, addr string, timeout time.Duration) pgoutbox.Flusher {
			return must(kafka.NewRouted(kafkaClient(t, addr), byHeader, kafka.WithTimeout(timeout)))(t)
		},
		badNames: map[string]string{
			"": "not a topic name", "new orders": "not a topic name", "a/b": "not a topic name", "..": "not a topic name",
			"orders\n": "not a topic name", strings.Repeat("n", 250): "1 to 249",
		},
		partitioned:   true,
		pipelinesKey:  true,
		takesAnyBytes: true,
	}.conform(t)
}
