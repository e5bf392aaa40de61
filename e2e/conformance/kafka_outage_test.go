package conformance_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// refuseProduce answers every produce request for the topic's partition 0 with err, until it is removed.
func refuseProduce(broker *brokers.Kafka, topic string, err *kerr.Error) *kfake.FaultHandle {
	return broker.Cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: []int32{0}, Err: err, Count: -1})
}

// reloadMetadata does what the client does by itself every few minutes.
func reloadMetadata(t *testing.T, broker *brokers.Kafka, client *kgo.Client) {
	var requests atomic.Int64
	broker.Cluster.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		return nil, nil, false
	})
	pgtest.Eventually(t, "the client to reload its metadata", func() bool {
		client.ForceMetadataRefresh()
		return requests.Load() >= 3 // One may be under way, and the third follows the answer to the second.
	})
}

// byLetter sends the key "a" to partition 0, and "b" to partition 1.
var byLetter = kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
	return func(r *kgo.Record, _ int) int { return int(r.Key[0] - 'a') }
}))

// A client that was made to forget a topic would number its records from 0 again. A topic
// that has seen those numbers takes the records for repeats, and acknowledges them unstored.
func kafkaFalseAlarm(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 1, 2<<20)
	f := must(kafka.New(kafkaClient(t, broker.Addr()), name))(t)
	msgs := messages("a1", "a2", "a3")
	padded(msgs[1:2], 1<<20) // It goes past the client's buffers, so its failure leaves the numbering as it is.
	deliver(t, f, msgs[:1])

	fault := refuseProduce(broker, name, kerr.UnknownTopicID)
	wantVerdicts(t, flush(t.Context(), f, msgs[1:]), "UU")
	fault.Remove()
	deliver(t, f, msgs[1:])
	wantStoredOnce(t, unpadded(broker.Read(t, name)), "a1", "a2", "a3")
}

// Before Kafka 4.1, a produce request names the topic and not its id. So the client
// writes to a topic that was made again for a while before it notices.
func kafkaMadeAgainUnnoticed(t *testing.T, broker *brokers.Kafka) {
	name := newName()
	broker.Declare(t, name)
	client := kafkaClient(t, broker.Addr(), byLetter, kgo.MaxVersions(kversion.V3_9_0()))
	f := must(kafka.New(client, name))(t)
	deliver(t, f, messages("a1"))
	broker.Delete(t, name)
	broker.Declare(t, name)
	deliverInTheEnd(t, f, messages("b1"))
	deliverInTheEnd(t, f, messages("b2"))

	reloadMetadata(t, broker, client)
	deliverInTheEnd(t, f, messages("a2"))
	// The recovery must not turn the application's own errors into false acknowledgements.
	own := &kgo.Record{Topic: name, Key: []byte("b"), Value: []byte("own")}
	wantError(t, client.ProduceSync(t.Context(), own).FirstErr(), "UNKNOWN_TOPIC_ID")
	for _, label := range []string{"b3", "b4", "b5"} {
		deliverInTheEnd(t, f, messages(label))
	}
	wantStoredOnce(t, broker.Read(t, name), "a2", "b1", "b2", "b3", "b4", "b5")
}

// clientCounter is a hook that is tied to one client, as one that registers metrics is.
type clientCounter struct{ atomic.Int64 }

func (c *clientCounter) OnNewClient(*kgo.Client) { c.Add(1) }

// recordMarker is a hook that adds a header to each record, as a tracer does.
type recordMarker struct{}

func (recordMarker) OnProduceRecordBuffered(r *kgo.Record) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: "marked", Value: []byte("yes")})
}

// The client knows the old topic from the application's own use of it.
func kafkaMadeAgainEarlier(t *testing.T, broker *brokers.Kafka) {
	name := newName()
	broker.Declare(t, name)
	var clients clientCounter
	client := kafkaClient(t, broker.Addr(), byLetter, kgo.WithHooks(&clients, recordMarker{}))
	check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: name, Key: []byte("a")}).FirstErr())
	broker.Delete(t, name)
	broker.Declare(t, name)

	deliverInTheEnd(t, must(kafka.New(client, name))(t), messages("c1", "c2"))
	records := broker.Read(t, name)
	wantStoredOnce(t, records, "c1", "c2")
	wantPartition(t, broker, name, 2)
	if records[0].Headers["marked"] != "yes" || clients.Load() != 1 {
		t.Errorf("headers %v, and a hook saw %d clients; want the mark, and 1", records[0].Headers, clients.Load())
	}
}

// wantPartition checks that no other partition of the topic holds a record.
func wantPartition(t *testing.T, broker *brokers.Kafka, name string, want int32) {
	t.Helper()
	for _, p := range broker.Cluster.PartitionInfos(name) {
		if p.Partition != want && p.HighWatermark > 0 {
			t.Errorf("partition %d holds %d records, want them all in %d", p.Partition, p.HighWatermark, want)
		}
	}
}

// While the topic's metadata has an error, the client fails records before it has chosen their partition.
func kafkaMetadataError(t *testing.T, broker *brokers.Kafka) {
	name := newName()
	broker.Declare(t, name)
	client := kafkaClient(t, broker.Addr(), byLetter)
	f, msgs := must(kafka.New(client, name))(t), messages("c1", "c2", "c3")
	deliver(t, f, msgs[:1])

	fault := broker.Cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: name, Err: kerr.UnknownServerError, Count: -1})
	pgtest.Eventually(t, "the client to see the error", func() bool {
		client.ForceMetadataRefresh()
		return fault.Hits() >= 2 // The second request follows the answer to the first.
	})
	wantVerdicts(t, flush(t.Context(), f, msgs[1:]), "ee")
	wantVerdicts(t, flush(t.Context(), f, msgs[1:]), "UU")
	fault.Remove()
	deliverInTheEnd(t, f, msgs[1:])
	wantStoredOnce(t, broker.Read(t, name), "c1", "c2", "c3")
	wantPartition(t, broker, name, 2)
}

// A round that repeats a key has the topic to itself, but not for as long as it is stuck.
func kafkaWaitingFlush(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 2, brokers.MaxMessageSize)
	client := kafkaClient(t, broker.Addr(), byLetter)
	fault := refuseProduce(broker, name, kerr.NotEnoughReplicasAfterAppend)
	patient, stuck := must(kafka.New(client, name, kafka.WithTimeout(time.Hour)))(t), make(chan []error, 1)
	go func() { stuck <- flush(t.Context(), patient, messages("a1", "a2")) }()
	check(t, fault.Wait(t.Context(), 1))

	deliver(t, must(kafka.New(client, name))(t), messages("b1", "b2", "b3"))
	fault.Remove()
	wantVerdicts(t, <-stuck, "..")
	wantStored(t, broker.Read(t, name), "a1", "a2", "b1", "b2", "b3")
}

// The client keeps records whose fate it does not know, long after their flush has ended.
func kafkaStuckPartition(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 2, brokers.MaxMessageSize)
	f := must(kafka.New(kafkaClient(t, broker.Addr(), byLetter), name))(t)
	stuck, fault := messages("a1", "a2"), refuseProduce(broker, name, kerr.RequestTimedOut)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		_ = fault.Wait(ctx, 2)
	}()
	wantVerdicts(t, flush(ctx, f, stuck), "UU")

	deliver(t, f, messages("b1", "b2", "b3"))
	fault.Remove()
	deliverInTheEnd(t, f, stuck)
	wantStored(t, broker.Read(t, name), "a1", "a2", "b1", "b2", "b3")
}

func TestKafkaLargeRecordFollowsALeaderThatMoved(t *testing.T) {
	t.Parallel()
	broker := brokers.StartKafka(t)
	name := limitedTopic(t, broker, 1, 2<<20)
	client := must(kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.MetadataMaxAge(time.Hour)))(t)
	defer client.Close()
	f := must(kafka.New(client, name))(t)
	deliver(t, f, messages("a1"))

	node, _, err := broker.Cluster.AddNode(-1, 0)
	check(t, err)
	check(t, broker.Cluster.MoveTopicPartition(name, 0, node))
	deliverInTheEnd(t, f, padded(messages("a2"), 1<<20))
	wantStoredOnce(t, unpadded(broker.Read(t, name)), "a1", "a2")
}
