package redis

import (
	"context"
	"errors"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// shardedClient spreads keys over several servers, as a cluster client and a ring do.
type shardedClient interface {
	ForEachShard(ctx context.Context, fn func(context.Context, *goredis.Client) error) error
}

// appendApart sends a round in one transaction for each stream. A server that cannot be
// reached while another can is an outage of its own streams only.
func (f *Flusher) appendApart(ctx context.Context, parcels []*send.Parcel) error {
	othersAnswer := sync.OnceValue(func() bool { return f.streams.IsRouted() && f.pingShards(ctx) == nil })
	return send.SideBySide(ctx, send.ByTarget(parcels), func(group []*send.Parcel) error {
		_, err := f.appendTogether(ctx, group)
		if _, isReply := errors.AsType[goredis.Error](err); err != nil && !isReply && othersAnswer() {
			return send.TargetDown(err)
		}
		return pgoutbox.Unavailable(err)
	})
}

var errNoShard = errors.New("no shard answers")

// pingShards returns nil as soon as one of several servers answers. A client with a single
// server gets an error: that answers for all its streams or for none.
func (f *Flusher) pingShards(ctx context.Context) error {
	client, ok := f.client.(shardedClient)
	if !ok {
		return errNoShard
	}
	pinging, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	answered := errors.New("a shard has answered")
	go func() {
		_ = client.ForEachShard(pinging, func(ctx context.Context, shard *goredis.Client) error {
			// The user may not be allowed PING, but a refusal is an answer too.
			if err := shard.Ping(ctx).Err(); err == nil || goredis.IsPermissionError(err) {
				stop(answered)
			}
			return nil
		})
		stop(errNoShard)
	}()
	<-pinging.Done()
	if err := context.Cause(pinging); !errors.Is(err, answered) {
		return err
	}
	return nil
}
