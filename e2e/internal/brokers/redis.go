package brokers

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Redis is a real redis-server with an append-only file.
type Redis struct{ *server }

// StartRedis starts a server. The args are added to its command line.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	r := newRedis(t, args)
	r.Start(t)
	return r
}

// StartRedisCluster starts a cluster of one node, which has all the slots.
func StartRedisCluster(t testing.TB) *Redis {
	t.Helper()
	r := newRedis(t, []string{"--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-port", strconv.Itoa(freePort(t))})
	servesKeys := r.ready
	r.ready = func() bool {
		client := r.client()
		defer func() { _ = client.Close() }()
		_ = client.ClusterAddSlotsRange(context.Background(), 0, 16383) // It fails once the node has them.
		return servesKeys()
	}
	r.Start(t)
	return r
}

func newRedis(t testing.TB, args []string) *Redis {
	t.Helper()
	r := &Redis{newServer(t, "redis-server")}
	r.spec.Args = append([]string{
		"--bind", "127.0.0.1", "--port", strconv.Itoa(r.port), "--dir", r.dir.Path,
		"--save", "", "--appendonly", "yes", "--appendfsync", "no",
	}, args...)
	r.ready = func() bool {
		client := r.client()
		defer func() { _ = client.Close() }()
		err := client.Exists(context.Background(), "ready").Err()
		return err == nil || redis.IsAuthError(err)
	}
	return r
}

func (r *Redis) client() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: r.Addr(), ReadTimeout: patience})
}

// Declare does nothing: the first entry creates a stream.
func (*Redis) Declare(testing.TB, string) {}

// Delete removes a stream.
func (r *Redis) Delete(t testing.TB, name string) {
	t.Helper()
	r.Do(t, "DEL", name)
}

// Do runs a command as the default user.
func (r *Redis) Do(t testing.TB, command ...any) {
	t.Helper()
	client := r.client()
	defer func() { _ = client.Close() }()
	check(t, client.Do(deadline(t), command...).Err())
}

// Read returns the entries of a stream.
func (r *Redis) Read(t testing.TB, name string) []Record {
	t.Helper()
	client := r.client()
	defer func() { _ = client.Close() }()
	entries, err := client.XRange(deadline(t), name, "-", "+").Result()
	check(t, err)
	records := make([]Record, len(entries))
	for i, entry := range entries {
		fields, headers := map[string]string{}, map[string]string{}
		for field, value := range entry.Values {
			if name, ok := strings.CutPrefix(field, "header:"); ok {
				headers[name] = fmt.Sprint(value)
			} else {
				fields[field] = fmt.Sprint(value)
			}
		}
		records[i] = Record{
			EventID: fields["event_id"], Topic: fields["topic"], Key: fields["key"],
			Payload: []byte(fields["payload"]), Headers: headers,
		}
	}
	return records
}
