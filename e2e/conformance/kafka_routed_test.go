package conformance_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// takeLeader makes partitions of a topic look as if they had no leader, until it is removed.
func takeLeader(broker *brokers.Kafka, topic string, partitions ...int32) *kfake.FaultHandle {
	return broker.Cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Metadata, kmsg.Produce}, Topic: topic, Partitions: partitions, Err: kerr.LeaderNotAvailable, Count: -1,
	})
}

// bufferedTopics is a hook that counts the records which the client is given for the topics with a prefix.
type bufferedTopics struct {
	prefix string
	atomic.Int64
}

func (b *bufferedTopics) OnProduceRecordBuffered(r *kgo.Record) {
	if strings.HasPrefix(r.Topic, b.prefix) {
		b.Add(1)
	}
}

func TestKafkaRouted(t *testing.T) {
	t.Parallel()
	broker := brokers.StartKafka(t)
	// The client's own waits are left as they are, and no flush may last until its timeout.
	route := func(t *testing.T, opts ...kgo.Opt) *kafka.Flusher {
		client := must(kgo.NewClient(append(opts, kgo.SeedBrokers(broker.Addr()))...))(t)
		t.Cleanup(client.Close)
		return must(kafka.NewRouted(client, byHeader, kafka.WithTimeout(time.Hour)))(t)
	}

	t.Run("a topic with no leader holds back only its own", func(t *testing.T) {
		down := declared(t, broker)
		wantIsolated(t, broker, route(t), down, declared(t, broker), "LEADER_NOT_AVAILABLE", takeLeader(broker, down, 0, 1, 2).Remove)
	})

	t.Run("a topic with too few replicas holds back only its own", func(t *testing.T) {
		down := limitedTopic(t, broker, 1, brokers.MaxMessageSize)
		fault := refuseProduce(broker, down, kerr.NotEnoughReplicas)
		wantIsolated(t, broker, route(t), down, declared(t, broker), silence, fault.Remove)
	})

	t.Run("a partition with no leader holds back only its keys", func(t *testing.T) {
		name, all := declared(t, broker), labels(26, strings.Split("abcdefghijklmnopqrstuvwxyz", "")...)
		var pairs []string
		for _, label := range all {
			pairs = append(pairs, label, name)
		}
		f, fault := route(t), takeLeader(broker, name, 1)
		o := newOutbox(t, f, 1)
		o.add(t, addressed(pairs...))
		_, err := o.ProcessMessages(t.Context(), topic)
		wantError(t, err, "partition 1")
		pgtest.Eventually(t, "the other partitions to get theirs", func() bool {
			_, _ = o.ProcessMessages(t.Context(), topic)
			infos := broker.Cluster.PartitionInfos(name)
			return infos[0].HighWatermark > 0 && infos[2].HighWatermark > 0 &&
				infos[0].HighWatermark+infos[2].HighWatermark+o.pending(t) == int64(len(all))
		})
		held := o.pending(t)

		fault.Remove()
		o.drainConcurrently(t, topic)
		wantStoredOnce(t, broker.Read(t, name), all...)
		if got := broker.Cluster.PartitionInfos(name)[1].HighWatermark; got != held {
			t.Errorf("%d messages were held back, and the partition got %d", held, got)
		}
	})

	// The client would wait for each of them, and go on asking for its metadata for ever.
	t.Run("the client never hears of topics that do not exist", func(t *testing.T) {
		well, missing := declared(t, broker), &bufferedTopics{prefix: "missing"}
		f, pairs := route(t, kgo.WithHooks(missing)), []string{"a1", well}
		for _, label := range labels(500, "") {
			pairs = append(pairs, label, missing.prefix+label)
		}
		msgs := addressed(pairs...)
		deliverTheRest(t, f, msgs[:1])
		wantVerdicts(t, flush(t.Context(), f, msgs[1:]), strings.Repeat("S", 500))
		if n := missing.Load(); n > 0 {
			t.Errorf("the client was given %d records for them", n)
		}
	})

	t.Run("each topic's own limit blames one record", func(t *testing.T) {
		small, large := limitedTopic(t, broker, 1, 2000), limitedTopic(t, broker, 1, 100_000)
		o := newOutbox(t, route(t), 1)
		msgs := padded(addressed("a1", small, "b1", small, "c1", small, "d1", large, "d2", large), 1200)
		padded(msgs[1:2], 3000)
		padded(msgs[3:4], 3000)
		o.add(t, msgs)
		o.drain(t)
		wantStoredOnce(t, unpadded(broker.Read(t, small)), "a1", "c1")
		wantStoredOnce(t, unpadded(broker.Read(t, large)), "d1", "d2")
	})
}

func TestKafkaRoutedTopicWithNoACL(t *testing.T) {
	t.Parallel()
	for name, may := range map[string]kmsg.ACLOperation{"hidden": kmsg.ACLOperationCreate, "visible": kmsg.ACLOperationDescribe} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGuardedTopic(t)
			down := declared(t, g.broker)
			g.grant(t, kmsg.ACLOperationWrite)
			g.grantOn(t, down, may)
			wantIsolated(t, g.broker, must(kafka.NewRouted(g.client, byHeader))(t), down, topic, "TOPIC_AUTHORIZATION_FAILED",
				func() { g.grantOn(t, down, kmsg.ACLOperationWrite) })
		})
	}
}

// The relay's client asks for topics to be created, and the broker has the last word.
func TestKafkaRoutedClientThatAsksForTopics(t *testing.T) {
	t.Parallel()
	route := func(t *testing.T, broker *brokers.Kafka) *kafka.Flusher {
		return must(kafka.NewRouted(kafkaClient(t, broker.Addr(), kgo.AllowAutoTopicCreation()), byHeader))(t)
	}

	t.Run("no flush waits for a topic that the broker will not create", func(t *testing.T) {
		broker, missing := brokers.StartKafka(t), newName()
		var lookUps atomic.Int64
		broker.Cluster.ControlKey(int16(kmsg.Metadata), func(request kmsg.Request) (kmsg.Response, error, bool) {
			for _, asked := range request.(*kmsg.MetadataRequest).Topics {
				if asked.Topic != nil && *asked.Topic == missing {
					lookUps.Add(1)
				}
			}
			return nil, nil, false
		})
		errs := flushPatiently(t, route(t, broker), addressed("a1", missing))
		wantVerdicts(t, errs, "S")
		wantError(t, errs[0], "UNKNOWN_TOPIC")
		// On a busy machine the first answer may come late, and a probe may follow it.
		if n := lookUps.Load(); n > 2 {
			t.Errorf("the topic was looked up %d times before its message had an answer", n)
		}
	})

	t.Run("a topic that it does create gets its messages", func(t *testing.T) {
		broker, name := brokers.StartKafka(t, kfake.AllowAutoTopicCreation()), newName()
		deliverTheRest(t, route(t, broker), addressed("a1", name, "a2", name))
		wantStoredOnce(t, broker.Read(t, name), "a1", "a2")
	})
}
