package conformance_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// limitedTopic creates a topic that refuses a record batch of more than limit bytes.
func limitedTopic(t *testing.T, broker *brokers.Kafka, partitions int32, limit int) string {
	name := newName()
	check(t, broker.Cluster.CreateTopic(name, partitions, map[string]string{"max.message.bytes": fmt.Sprint(limit)}))
	return name
}

// padded adds size bytes to each payload. unpadded takes them off again.
func padded(msgs []*pgoutbox.Message, size int) []*pgoutbox.Message {
	for _, msg := range msgs {
		msg.Payload = slices.Concat(msg.Payload, []byte(" "), randomBytes(size))
	}
	return msgs
}

func unpadded(records []brokers.Record) []brokers.Record {
	for i := range records {
		records[i].Payload, _, _ = bytes.Cut(records[i].Payload, []byte(" "))
	}
	return records
}

// The client merges the records of concurrent flushes into one batch, which the broker then refuses.
func kafkaMergedBatches(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 1, 64<<10)
	o := newOutbox(t, must(kafka.New(kafkaClient(t, broker.Addr()), name))(t), 1)
	all := labels(400, strings.Split("abcdefghijklmnopqrst", "")...)
	o.add(t, padded(messages(all...), 40_000))
	o.drainConcurrently(t, topic)
	wantStoredOnce(t, unpadded(broker.Read(t, name)), all...)
}

// slowHooks stands for a busy machine. It draws out the handing over of a round, and
// the time from a refusal to its report.
type slowHooks struct{}

func (slowHooks) OnProduceRecordBuffered(r *kgo.Record) {
	if bytes.HasSuffix(r.Value, []byte("0")) {
		time.Sleep(time.Millisecond)
	}
}

func (slowHooks) OnProduceRecordUnbuffered(r *kgo.Record, err error) {
	if err != nil && string(r.Key) == "z" {
		time.Sleep(5 * time.Millisecond)
	}
}

// A refusal empties the partition's buffer in the client, whoever's records are in it.
func kafkaOthersRefused(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 1, 100_000)
	client := kafkaClient(t, broker.Addr(), kgo.ProducerLinger(0), kgo.WithHooks(slowHooks{}))
	healthy := make(chan struct{})
	var refused sync.WaitGroup
	for range 2 {
		f, tooLarge := must(kafka.New(client, name))(t), padded(messages("z1"), 100_000)
		refused.Go(func() {
			for {
				if err := flush(t.Context(), f, tooLarge)[0]; !verdict.Of(err).Permanent {
					t.Errorf("the oversized message: %v, want a Permanent error", err)
					return
				}
				select {
				case <-healthy:
					return
				default:
				}
			}
		})
	}
	all := labels(2000, "a")
	func() {
		defer refused.Wait()
		defer close(healthy)
		f := must(kafka.New(client, name))(t)
		for batch := range slices.Chunk(all, 100) {
			deliver(t, f, messages(batch...))
		}
	}()
	wantStoredOnce(t, broker.Read(t, name), all...)
}

func kafkaForeignRecord(t *testing.T, broker *brokers.Kafka) {
	name, client := limitedTopic(t, broker, 1, 2000), kafkaClient(t, broker.Addr(), kgo.ManualFlushing())
	f := must(kafka.New(client, name))(t)
	deliver(t, f, messages("a1"))
	client.Produce(t.Context(), &kgo.Record{Topic: name, Value: randomBytes(3000)}, nil)
	deliver(t, f, messages("a2"))
	wantStoredOnce(t, broker.Read(t, name), "a1", "a2")
}

// These records are all above the client's limit for a batch, which is 1 MB by default.
func kafkaLargeRecords(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 3, 3<<20)
	f := must(kafka.New(kafkaClient(t, broker.Addr()), name))(t)
	msgs := messages("a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "d1")
	padded(msgs[1:2], 2<<20)
	padded(msgs[4:5], 2<<20)
	padded(msgs[6:7], 3<<20)
	msgs[8].Payload = append([]byte("d1"), bytes.Repeat([]byte(" "), 4<<20)...) // It fits once compressed.
	msgs[1].Headers = map[string]string{"tenant": "acme"}
	wantVerdicts(t, flush(t.Context(), f, msgs), "......Pe.")

	records := broker.Read(t, name)
	i := slices.IndexFunc(records, func(r brokers.Record) bool { return r.EventID == msgs[1].EventID.String() })
	if i < 0 || !bytes.Equal(records[i].Payload, msgs[1].Payload) || records[i].Key != "a" || records[i].Headers["tenant"] != "acme" {
		t.Error("the large record did not arrive whole")
	}
	wantStoredOnce(t, unpadded(records), "a1", "a2", "a3", "b1", "b2", "b3", "d1")

	capped := must(kafka.New(kafkaClient(t, broker.Addr(), kgo.MaxBufferedBytes(1<<20)), name))(t)
	wantVerdicts(t, flush(t.Context(), capped, msgs[1:2]), "P")
}

func kafkaLargeRecordKeepsItsPlace(t *testing.T, broker *brokers.Kafka) {
	name := limitedTopic(t, broker, 1, 3<<20)
	// The hook holds up the report of the client's refusal, so nothing is withdrawn in time.
	o := newOutbox(t, must(kafka.New(kafkaClient(t, broker.Addr(), kgo.WithHooks(slowHooks{})), name))(t), 1)
	check(t, o.AcquireTopic(t.Context(), topic))
	o.add(t, messages("a1"))
	o.drain(t)
	o.add(t, append(padded(messages("z1"), 1<<20), messages("b1", "c1")...))
	o.drain(t)
	if got, want := payloads(unpadded(broker.Read(t, name))), []string{"a1", "z1", "b1", "c1"}; !slices.Equal(got, want) {
		t.Errorf("stored %v, want %v", got, want)
	}
}
