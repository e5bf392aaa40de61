package relay_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestKafkaTopicDecidesWhatIsTooLarge(t *testing.T) {
	t.Parallel()
	url, kafka := pgtest.Database(t), brokers.StartKafka(t)
	check(t, kafka.Cluster.CreateTopic("large", 1, map[string]string{"max.message.bytes": "10485760"}))
	relay := startRelay(t, url, []destination{{"large", kafka, "kafka://%s"}})
	// 65,536 hashes make 2 MiB that compression does not shrink.
	psql(t, url, `SELECT outbox.add_message('large', string_agg(sha256(int4send(i)), '')) FROM generate_series(1, 65536) i`)
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	if records := kafka.Read(t, "large"); len(records) != 1 || len(records[0].Payload) != 2<<20 {
		t.Errorf("Kafka holds %d records, want one of 2 MiB", len(records))
	}
}

func TestKafkaTopicIsCreatedIfTheBrokerAllowsIt(t *testing.T) {
	t.Parallel()
	url, kafka := pgtest.Database(t), brokers.StartKafka(t, kfake.AllowAutoTopicCreation())
	relay := startRelay(t, url, []destination{{"orders", kafka, "kafka://%s"}})
	addFromPsql(t, url, "orders")
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	wantTheMessage(t, kafka, "orders", "orders")
}

func TestNewTenantsKafkaTopicIsCreatedIfTheBrokerAllowsIt(t *testing.T) {
	t.Parallel()
	url, kafka := pgtest.Database(t), brokers.StartKafka(t, kfake.AllowAutoTopicCreation())
	relay := clitest.Start(t, nil, "relay", "--database-url", url, "--route-pattern", "tenant.*=kafka://"+kafka.Addr())
	relay.WaitFor("relaying")
	addFromPsql(t, url, "tenant.new")
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	wantTheMessage(t, kafka, "tenant.new", "tenant.new")
}

// The client does not reconnect after such a protocol error, however it is set up.
func TestNATSConnectionThatTheServerEndedIsReplaced(t *testing.T) {
	t.Parallel()
	url, nats := pgtest.Database(t), brokers.StartNATSWithConfig(t, "max_control_line: 512")
	subject := strings.Repeat("s", 600)
	relay := startRelay(t, url, []destination{{"orders", nats, "nats://%s/" + subject}})
	addFromPsql(t, url, "orders")
	pgtest.Eventually(t, "the cause in the log", func() bool { return complains(relay, "orders", "control line") })

	nats.Reconfigure(t, "max_control_line: 4096")
	_, err := nats.JetStream(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{subject}})
	check(t, err)
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	wantTheMessage(t, nats, "orders", "orders")
}

func TestRedisEvictionPolicyIsWarnedOf(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	evicting := brokers.StartRedis(t, "--maxmemory-policy", "allkeys-lru")
	for user, command := range map[string]string{"info": "+info", "config": "+config|get", "blind": "+ping"} {
		evicting.Do(t, "ACL", "SETUSER", user, "on", ">secret", "~*", "+xadd", "+multi", "+exec", command)
	}
	destinations := []destination{
		{"reads.info", evicting, "redis://info:secret@%s"},
		{"reads.config", evicting, "redis://config:secret@%s"},
		{"reads.nothing", evicting, "redis://blind:secret@%s"},
		{"keeps.streams", brokers.StartRedis(t, "--maxmemory-policy", "volatile-lru"), "redis://%s"},
	}
	relay := startRelay(t, url, destinations)
	for _, topic := range []string{"reads.info", "reads.config"} {
		pgtest.Eventually(t, "a warning before any message of "+topic, func() bool { return complains(relay, topic, "allkeys-lru") })
	}
	for _, d := range destinations {
		addFromPsql(t, url, d.topic)
	}
	waitUntilDelivered(t, url, relay)
	if log := terminate(t, relay); strings.Count(log, "maxmemory-policy") != 2 {
		t.Errorf("want one warning for each of the two routes that can see the danger:\n%s", log)
	}
	for _, d := range destinations {
		wantTheMessage(t, d.broker, d.topic, d.topic)
	}
}

func TestRedisDatabaseOtherThanZeroNeedsSelect(t *testing.T) {
	t.Parallel()
	url, redis := pgtest.Database(t), brokers.StartRedis(t)
	redis.Do(t, "ACL", "SETUSER", "relay", "on", ">secret", "~*", "+xadd", "+multi", "+exec")
	relay := startRelay(t, url, []destination{{"orders", redis, "redis://relay:secret@%s/1"}})
	addFromPsql(t, url, "orders")
	pgtest.Eventually(t, "the cause in the log", func() bool { return complains(relay, "orders", "'select'") })

	redis.Do(t, "ACL", "SETUSER", "relay", "+select")
	waitUntilDelivered(t, url, relay)
	terminate(t, relay)
	redis.Do(t, "SWAPDB", 0, 1) // Read looks in database 0.
	wantTheMessage(t, redis, "orders", "orders")
}
