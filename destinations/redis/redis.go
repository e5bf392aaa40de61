// Package redis delivers outbox messages to Redis streams, through your own go-redis
// client. [New] returns a flusher for one stream, and [NewRouted] one that chooses a
// stream for each message. Give it to the outbox:
//
//	flusher, err := redis.New(redisClient, "order-events")
//	if err != nil {
//		return err
//	}
//	outbox.AddFlusher("orders", flusher)
//
// # What a receiver gets
//
// Each message is one entry, with the fields event_id, topic and payload. It also has key
// if the message has one, and a field "header:NAME" for each header. An entry can be
// appended twice, so use event_id to recognize a repeat.
//
// # Order
//
// A batch is appended in order, in a MULTI transaction. So the messages of a key need not
// wait for each other, and one busy key is as fast as many.
//
// # Failure
//
// Every error from Redis is [pgoutbox.Unavailable]. The outbox then waits and tries
// again, and no message uses up an attempt.
//
// A message counts as delivered once Redis has answered, and is then only as safe as
// Redis keeps it. Turn on appendonly, and use no allkeys eviction policy, under which
// Redis may delete a whole stream.
package redis

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher appends messages to one stream, or to a stream chosen for each. It is safe
// for concurrent use.
type Flusher struct {
	client  goredis.UniversalClient
	streams send.Targets
	maxLen  int64
	timeout time.Duration
	// denied is set while the server's access rules refuse the flusher's transactions.
	denied atomic.Bool
	// sharded says that streams cannot share a transaction. The client's type shows that, or
	// behind a proxy, the refusal of a transaction that spans the slots of a cluster.
	sharded atomic.Bool
}

// Option adjusts a [Flusher].
type Option func(*Flusher)

// WithTimeout sets how long a flush waits for Redis to answer. The default is 30 seconds,
// and the client's own read and write timeouts apply too. Lower it to notice an outage
// sooner. A message whose answer comes too late is sent again, and may then be stored
// twice.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// WithMaxLen trims the stream to about n entries. The default, 0, never trims, so the
// stream grows until your readers trim it. Set it to bound Redis's memory. The oldest
// entries are dropped whether or not they have been read, so a reader that falls further
// behind than n loses messages.
func WithMaxLen(n int64) Option { return func(f *Flusher) { f.maxLen = n } }

// New returns a flusher that appends to stream. It does not contact the server,
// and never closes client.
func New(client goredis.UniversalClient, stream string, opts ...Option) (*Flusher, error) {
	if err := checkStream(stream); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return newFlusher(client, send.Fixed(stream), opts)
}

// NewRouted is [New] with a stream for each message, which the function chooses. The
// function may be called from several goroutines at once, and again for each retry. Redis
// creates a stream at its first entry, so the function decides how many there are. A
// key's order holds across its streams.
//
// If the function returns an error or panics, only that message fails. The error may be
// wrapped, as by [pgoutbox.Permanent]. If it returns an empty name, the message becomes a
// dead letter. If Redis has something other than a stream under that name, or the user
// may not write to it, its messages wait until that is repaired, as after
// [pgoutbox.Snooze], and those for other streams go on.
func NewRouted(client goredis.UniversalClient, stream func(*pgoutbox.Message) (string, error), opts ...Option) (*Flusher, error) {
	if stream == nil {
		return nil, errors.New("redis: the stream function is nil")
	}
	return newFlusher(client, send.Routed("redis stream", stream, checkStream), opts)
}

func newFlusher(client goredis.UniversalClient, streams send.Targets, opts []Option) (*Flusher, error) {
	f := &Flusher{client: client, streams: streams, timeout: send.DefaultTimeout}
	for _, opt := range opts {
		opt(f)
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	_, sharded := client.(shardedClient)
	f.sharded.Store(sharded)
	return f, nil
}

func checkStream(stream string) error {
	if stream == "" {
		return errors.New("the stream name is empty")
	}
	return nil
}

func (f *Flusher) check() error {
	switch {
	case f.client == nil:
		return errors.New("the client is nil")
	case f.maxLen < 0:
		return fmt.Errorf("%w: WithMaxLen needs 0 or more, got %d", pgoutbox.ErrInvalidOption, f.maxLen)
	}
	return send.CheckTimeout(f.timeout)
}

// Flush implements [pgoutbox.Flusher]. Its error says which messages Redis did not
// acknowledge.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Targets: f.streams,
		Name:    func(stream string) string { return "redis stream " + stream },
		Timeout: f.timeout,
		Round:   f.append,
		Ping:    f.pingShards,
		// Redis refuses a whole transaction for one command it cannot queue, and
		// what fails an XADD later lies in the stream, so it fails the rest too.
		Pipelines: func(*send.Parcel) bool { return true },
	}.Flush(ctx, msgs)
}
