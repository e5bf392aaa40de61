package conformance_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

func redisClient(t *testing.T, addr string) *goredis.Client {
	client := goredis.NewClient(&goredis.Options{Addr: addr, ReadTimeout: patience})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestRedis(t *testing.T) {
	t.Parallel()
	broker := brokers.StartRedis(t)
	admin := redisClient(t, broker.Addr())

	t.Run("a full server is an outage, and stores no part of the batch", func(t *testing.T) {
		name := newName()
		f := must(redis.New(admin, name))(t)
		check(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		errs := flush(t.Context(), f, messages("a1", "a2", "b1"))
		check(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
		wantVerdicts(t, errs, "UUU")
		wantError(t, errs[0], "OOM")
		wantStored(t, broker.Read(t, name))
	})

	t.Run("a user who may not use MULTI does not fill the stream with repeats", func(t *testing.T) {
		name := newName()
		broker.Do(t, "ACL", "SETUSER", name, "on", ">secret", "~*", "+xadd", "+exec")
		client := goredis.NewClient(&goredis.Options{Addr: broker.Addr(), Username: name, Password: "secret", ReadTimeout: patience})
		defer func() { _ = client.Close() }()
		f, msgs := must(redis.New(client, name))(t), messages("a1", "a2", "b1")
		for range 10 {
			errs := flush(t.Context(), f, msgs)
			wantVerdicts(t, errs, "UUU")
			wantError(t, errs[0], "NOPERM")
		}
		if n := len(broker.Read(t, name)); n > len(msgs) {
			t.Errorf("the stream holds %d entries after 10 tries of %d messages", n, len(msgs))
		}
		broker.Do(t, "ACL", "SETUSER", name, "+multi")
		deliver(t, f, msgs)
		wantStored(t, broker.Read(t, name), "a1", "a2", "b1")
	})

	t.Run("after a failover, the name of the primary is looked up again", func(t *testing.T) {
		name, old := newName(), brokers.StartRedis(t)
		var primary atomic.Pointer[brokers.Redis]
		primary.Store(old)
		client := goredis.NewClient(&goredis.Options{
			Addr: old.Addr(), ReadTimeout: patience, MaxRetries: -1,
			Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, primary.Load().Addr())
			},
		})
		defer func() { _ = client.Close() }()
		f, msgs := must(redis.New(client, name))(t), messages("a1", "a2", "a3")
		deliver(t, f, msgs[:1])

		primary.Store(broker)
		host, port, _ := net.SplitHostPort(broker.Addr())
		old.Do(t, "REPLICAOF", host, port)
		wantError(t, flush(t.Context(), f, msgs[1:])[0], "READONLY")
		deliver(t, f, msgs[1:])
		wantStoredOnce(t, broker.Read(t, name), "a2", "a3")
	})

	t.Run("WithMaxLen trims", func(t *testing.T) {
		name := newName()
		deliver(t, must(redis.New(admin, name, redis.WithMaxLen(100)))(t), messages(labels(1500, "a")...))
		records := broker.Read(t, name)
		if n := len(records); n < 100 || n > 300 || string(records[n-1].Payload) != "a1499" {
			t.Errorf("%d entries, want about the last 100", n)
		}
	})

	t.Run("bad arguments are refused", func(t *testing.T) {
		_, err := redis.New(admin, "")
		wantError(t, err, "stream name")
		_, err = redis.New(admin, "orders", redis.WithMaxLen(-1))
		wantError(t, err, "WithMaxLen")
		_, err = redis.New(nil, "orders")
		wantError(t, err, "nil")
		_, err = redis.NewRouted(admin, nil)
		wantError(t, err, "function is nil")
	})

	destination{
		Broker: broker,
		connect: func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher {
			return must(redis.New(redisClient(t, addr), name, redis.WithTimeout(timeout)))(t)
		},
		route: func(t *testing.T, addr string, timeout time.Duration) pgoutbox.Flusher {
			return must(redis.NewRouted(redisClient(t, addr), byHeader, redis.WithTimeout(timeout)))(t)
		},
		badNames: map[string]string{"": "empty"},
		unroutable: func(t *testing.T) (string, func()) {
			name := newName()
			check(t, admin.Set(t.Context(), name, "not a stream", 0).Err())
			return name, func() { check(t, admin.Del(t.Context(), name).Err()) }
		},
		pipelinesKey:  true,
		hasNoLimit:    true,
		takesAnyBytes: true,
	}.conform(t)
}
