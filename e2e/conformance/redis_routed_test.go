package conformance_test

import (
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox/destinations/redis"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

func TestRedisRouted(t *testing.T) {
	t.Parallel()
	broker := brokers.StartRedis(t)
	routeAs := func(t *testing.T, rules ...any) (user string, f *redis.Flusher) {
		user = newName()
		broker.Do(t, append([]any{"ACL", "SETUSER", user, "on", ">secret"}, rules...)...)
		client := goredis.NewClient(&goredis.Options{Addr: broker.Addr(), Username: user, Password: "secret", ReadTimeout: patience})
		t.Cleanup(func() { _ = client.Close() })
		return user, must(redis.NewRouted(client, byHeader))(t)
	}

	// Redis aborts the whole transaction for it.
	t.Run("a forbidden stream holds back only its own", func(t *testing.T) {
		down, well := newName(), newName()
		user, f := routeAs(t, "~"+well, "+xadd", "+multi", "+exec")
		wantIsolated(t, broker, f, down, well, "NOPERM", func() { broker.Do(t, "ACL", "SETUSER", user, "~"+down) })
	})

	t.Run("a forbidden command is an outage", func(t *testing.T) {
		_, f := routeAs(t, "~*", "+multi", "+exec")
		wantVerdicts(t, flush(t.Context(), f, addressed("a1", newName(), "b1", newName())), "UU")
	})

	t.Run("a stream with no ids left holds back only its own", func(t *testing.T) {
		down := newName()
		broker.Do(t, "XADD", down, "18446744073709551615-18446744073709551615", "payload", "last")
		_, f := routeAs(t, "~*", "+@all")
		wantIsolated(t, broker, f, down, newName(), "exhausted", func() { broker.Delete(t, down) })
	})
}

// A cluster refuses a transaction whose keys are in several slots, even if one node has them all.
func TestRedisRoutedOnACluster(t *testing.T) {
	t.Parallel()
	broker := brokers.StartRedisCluster(t)
	plain := redisClient(t, broker.Addr())
	cluster := goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{broker.Addr()}, ReadTimeout: patience})
	defer func() { _ = cluster.Close() }()

	for name, client := range map[string]goredis.UniversalClient{"a cluster client": cluster, "a plain client, as of a proxy": plain} {
		t.Run(name, func(t *testing.T) {
			down := newName()
			broker.Do(t, "SET", down, "not a stream")
			wantIsolated(t, broker, must(redis.NewRouted(client, byHeader))(t), down, newName(), "WRONGTYPE", func() { broker.Delete(t, down) })
		})
	}
}

// byPrefix places a key on the shard whose name it starts with.
type byPrefix struct{}

func (byPrefix) Get(key string) string {
	shard, _, _ := strings.Cut(key, ":")
	return shard
}

func TestRedisRoutedShardThatIsDown(t *testing.T) {
	t.Parallel()
	broker := brokers.StartRedis(t)
	// Both shards are one server, each behind a proxy that can be stopped.
	first, second := newGag(t, broker.Addr()), newGag(t, broker.Addr())
	ring := goredis.NewRing(&goredis.RingOptions{
		Addrs:             map[string]string{"first": first.Listen, "second": second.Listen},
		NewConsistentHash: func([]string) goredis.ConsistentHash { return byPrefix{} },
		// A ring would move the keys of a shard that misses its heartbeats.
		HeartbeatFrequency: time.Hour, ReadTimeout: patience, MaxRetries: -1, DialerRetries: 1,
	})
	defer func() { _ = ring.Close() }()
	f := must(redis.NewRouted(ring, byHeader))(t)

	first.Stop()
	wantIsolated(t, broker, f, "first:a", "second:a", "first:a", func() { check(t, first.Start()) })
	first.Stop()
	second.Stop()
	wantVerdicts(t, flush(t.Context(), f, addressed("a1", "first:b", "b1", "second:b")), "UU")
}
