// Package redis delivers outbox messages to Redis: to one stream with [New], or to a
// stream chosen for each message with [NewRouted].
//
// An entry has the fields event_id, topic and payload, key if the message has
// one, and a field "header:NAME" for each header. A batch is appended in a
// MULTI transaction, so one key is as fast as many.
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

// WithTimeout sets how long to wait for Redis to answer: 30 s by default. The
// client's own read and write timeouts apply too.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// WithMaxLen trims the stream to about n entries, whether or not they have been
// read. The default, 0, never trims.
func WithMaxLen(n int64) Option { return func(f *Flusher) { f.maxLen = n } }

// New returns a flusher that appends to stream. It does not contact the server,
// and never closes client.
func New(client goredis.UniversalClient, stream string, opts ...Option) (*Flusher, error) {
	if err := checkStream(stream); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return newFlusher(client, send.Fixed(stream), opts)
}

// NewRouted is [New] with a stream for each message, which the function chooses. It
// may be called from several goroutines at once, and again for each retry. Redis
// creates a stream at its first entry, so the function decides how many there are.
//
// A key's order holds across its streams. An error or a panic of the function fails
// that message alone, and may be marked, as by [pgoutbox.Permanent]. An empty name makes
// a dead letter. A name that holds another type, or that the user may not write to,
// snoozes only its own messages, until it is repaired.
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

// Flush appends msgs, and names those that Redis did not acknowledge.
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
