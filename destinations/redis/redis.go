// Package redis delivers outbox messages to a Redis stream.
//
// An entry has the fields event_id, topic and payload, key if the message has
// one, and a field "header:NAME" for each header. A batch is appended in a
// MULTI transaction, so one key is as fast as many.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher appends messages to one stream. It is safe for concurrent use.
type Flusher struct {
	client  goredis.UniversalClient
	stream  string
	maxLen  int64
	timeout time.Duration
	// denied is set while the server's access rules refuse the flusher's transactions.
	denied atomic.Bool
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
	f := &Flusher{client: client, stream: stream, timeout: send.DefaultTimeout}
	for _, opt := range opts {
		opt(f)
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return f, nil
}

func (f *Flusher) check() error {
	switch {
	case f.client == nil:
		return errors.New("the client is nil")
	case f.stream == "":
		return errors.New("the stream name is empty")
	case f.maxLen < 0:
		return fmt.Errorf("%w: WithMaxLen needs 0 or more, got %d", pgoutbox.ErrInvalidOption, f.maxLen)
	}
	return send.CheckTimeout(f.timeout)
}

// Flush appends msgs, and names those that Redis did not acknowledge.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Name:    "redis stream " + f.stream,
		Timeout: f.timeout,
		Round:   f.append,
		// Redis refuses a whole transaction for one command it cannot queue, and
		// what fails an XADD later lies in the stream, so it fails the rest too.
		Pipelines: func(*pgoutbox.Message) bool { return true },
	}.Flush(ctx, msgs)
}

func (f *Flusher) append(ctx context.Context, parcels []*send.Parcel) error {
	// If the user may not use MULTI, Redis runs the commands after it anyway, and the
	// client reports them all as failed. Each retry would append the batch once more.
	if f.denied.Load() {
		if err := f.appendNothing(ctx, f.client.TxPipeline()); goredis.IsPermissionError(err) {
			return pgoutbox.Unavailable(err)
		}
	}
	err := f.transact(ctx, parcels)
	f.denied.Store(goredis.IsPermissionError(err))
	if goredis.IsReadOnlyError(err) {
		// The primary has become a replica. The client drops a connection that answers
		// READONLY, and so finds the new primary, but not if that was in a transaction.
		_ = f.appendNothing(ctx, f.client.Pipeline())
	}
	// Redis does not look inside an entry, so no message is ever at fault.
	return pgoutbox.Unavailable(err)
}

// appendNothing makes a write that meets the same checks as any other, and then
// fails, because no entry may have its id. It goes through a pipeline, since the client
// keeps separate connections for those.
func (f *Flusher) appendNothing(ctx context.Context, pipe goredis.Pipeliner) error {
	pipe.XAdd(ctx, &goredis.XAddArgs{Stream: f.stream, ID: "0-0", Values: []any{"payload", ""}})
	_, err := pipe.Exec(ctx)
	return err
}

// transact appends the parcels, settles those that were stored, and returns why the others were not.
func (f *Flusher) transact(ctx context.Context, parcels []*send.Parcel) error {
	tx := f.client.TxPipeline()
	replies := make([]*goredis.StringCmd, len(parcels))
	for i, p := range parcels {
		replies[i] = tx.XAdd(ctx, &goredis.XAddArgs{
			Stream: f.stream, MaxLen: f.maxLen, Approx: true, Values: fields(p.Message),
		})
	}
	_, err := tx.Exec(ctx)
	var cause error
	for i, reply := range replies {
		if reply.Err() == nil && reply.Val() != "" {
			parcels[i].Settle(nil)
		} else if cause == nil || goredis.IsExecAbortError(cause) {
			// EXECABORT says only that some command was refused, not why.
			cause = reply.Err()
		}
	}
	return cmp.Or(cause, err)
}

// fields returns names and values in turn, in the form that go-redis takes.
func fields(msg *pgoutbox.Message) []any {
	values := make([]any, 0, 8+2*len(msg.Headers))
	values = append(values, "event_id", msg.EventID.String(), "topic", msg.Topic, "payload", msg.Payload)
	if msg.Key != "" {
		values = append(values, "key", msg.Key)
	}
	if len(msg.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(msg.Headers)) {
			values = append(values, "header:"+name, msg.Headers[name])
		}
	}
	return values
}
