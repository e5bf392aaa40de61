package relay

import (
	"context"
	"strings"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
)

func openRedis(d link) (pgoutbox.Flusher, func(), error) {
	eviction := &evictionCheck{log: d.log}
	client := goredis.NewClient(&goredis.Options{
		Addr: d.Addresses[0], DB: d.RedisDB, Username: d.Username, Password: d.Password, TLSConfig: d.TLS,
		// The outbox retries, and the flusher sets the deadline. The client's own
		// retries would resend what Redis may already have appended.
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: -1, WriteTimeout: -1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		OnConnect: func(ctx context.Context, conn *goredis.Conn) error {
			d.connecting()
			return eviction.onConnect(ctx, conn)
		},
	})
	// Connect now, so that a warning comes before the first message. A flush reports any failure.
	go client.Ping(context.Background())
	trim, closeClient := redis.WithMaxLen(int64(d.MaxLen)), func() { _ = client.Close() }
	if d.Template != nil {
		flusher, err := redis.NewRouted(client, d.Template.Fill, trim)
		return flusher, closeClient, err
	}
	flusher, err := redis.New(client, d.Target, trim)
	return flusher, closeClient, err
}

// evictionCheck warns of a server that may delete the whole stream, with entries that
// it has acknowledged, to free memory. It looks at each new connection, since a restart
// or a failover can bring another policy.
type evictionCheck struct {
	log zerolog.Logger
	// evicts is what the last look found, so that the warning is not repeated.
	evicts atomic.Bool
}

func (c *evictionCheck) onConnect(ctx context.Context, conn *goredis.Conn) error {
	// Hosted servers often forbid CONFIG, and a user may be denied either command.
	policy := conn.InfoMap(ctx, "memory").Item("Memory", "maxmemory_policy")
	if policy == "" {
		policy = conn.ConfigGet(ctx, "maxmemory-policy").Val()["maxmemory-policy"]
	}
	// The volatile policies evict only keys that expire, which the stream does not.
	evicts := strings.HasPrefix(policy, "allkeys-")
	if policy != "" && !c.evicts.Swap(evicts) && evicts {
		c.log.Warn().Str("policy", policy).
			Msg("Redis may evict the stream, and lose its messages, when memory is short; set maxmemory-policy to noeviction")
	}
	return nil
}
