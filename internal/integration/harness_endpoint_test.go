package integration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// endpoint is a destination that answers for one message at a time. Its recorder has what it accepted.
type endpoint struct {
	recorder
	// calls has every message that it was asked about, whatever the answer.
	calls  recorder
	answer func(context.Context, *pgoutbox.Message) error
}

// rejecting returns an endpoint that fails the messages whose payload starts with "bad".
func rejecting(cause error) *endpoint {
	return &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
		if startsWith(m, "bad") {
			return cause
		}
		return nil
	}}
}

func (e *endpoint) send(ctx context.Context, m *pgoutbox.Message) error {
	e.calls.note(m)
	err := e.answer(ctx, m)
	if err == nil {
		e.note(m)
	}
	return err
}

// oneByOne is the endpoint behind a flusher that names its failures.
func (e *endpoint) oneByOne() pgoutbox.Flusher { return pgoutbox.EachMessage(e.send) }

// allOrNothing is the endpoint behind a flusher of whole batches, whose errors name no message.
func (e *endpoint) allOrNothing() pgoutbox.Flusher {
	return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		e.calls.note(msgs...)
		for _, m := range msgs {
			if err := e.answer(ctx, m); err != nil {
				return err
			}
		}
		e.note(msgs...)
		return nil
	})
}

// flusherKinds are the two ways to put an endpoint behind a flusher.
var flusherKinds = map[string]func(*endpoint) pgoutbox.Flusher{
	"EachMessage": (*endpoint).oneByOne,
	"whole batch": (*endpoint).allOrNothing,
}

// callsBefore waits until the payload is accepted, and returns the calls that came before its first.
func (e *endpoint) callsBefore(t testing.TB, payload string) []string {
	t.Helper()
	e.waitFor(t, payload)
	calls := e.calls.payloads()
	return calls[:slices.Index(calls, payload)]
}

func (e *endpoint) waitFor(t testing.TB, payload string) {
	t.Helper()
	pgtest.Eventually(t, payload+" to arrive", func() bool { return holds(e.messages(), payload) })
}

// batchLog remembers the size of each batch that a flusher is given.
type batchLog struct {
	mu   sync.Mutex
	seen []int
}

// logBatches makes next the topic's flusher, and logs its batches.
func (f *fixture) logBatches(next pgoutbox.Flusher) *batchLog {
	l := &batchLog{}
	f.AddFlusher(topic, l.around(next))
	return l
}

func (l *batchLog) around(next pgoutbox.Flusher) pgoutbox.FlusherFunc {
	return func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		l.mu.Lock()
		l.seen = append(l.seen, len(msgs))
		l.mu.Unlock()
		return next.Flush(ctx, msgs)
	}
}

func (l *batchLog) sizes() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.seen)
}

// waitMore returns once n more flushes have begun.
func (l *batchLog) waitMore(t testing.TB, n int) {
	t.Helper()
	want := len(l.sizes()) + n
	pgtest.Eventually(t, fmt.Sprint(want, " flushes"), func() bool { return len(l.sizes()) >= want })
}

// ownKeys makes messages that each have their payload as their key.
func ownKeys(payloads ...string) []pgoutbox.MessageOpts {
	msgs := plain(payloads...)
	for i, p := range payloads {
		msgs[i].Key = p
	}
	return msgs
}

// oneKey makes messages that all have the key "k".
func oneKey(payloads ...string) []pgoutbox.MessageOpts { return keyed("k", payloads...) }

// maker makes a message of each payload.
type maker func(payloads ...string) []pgoutbox.MessageOpts

var (
	// unrelated are the ways to make messages of which none waits for another.
	unrelated = map[string]maker{"unkeyed": plain, "own keys": ownKeys}
	// keyings adds the way in which each waits for the one before.
	keyings = map[string]maker{"unkeyed": plain, "own keys": ownKeys, "one key": oneKey}
)

func startsWith(m *pgoutbox.Message, prefix string) bool {
	return bytes.HasPrefix(m.Payload, []byte(prefix))
}

// withPrefix returns the payloads that start with prefix.
func withPrefix(payloads []string, prefix string) []string {
	return slices.DeleteFunc(slices.Clone(payloads), func(p string) bool { return !strings.HasPrefix(p, prefix) })
}

func batchesOf(n int) pgoutbox.SubscribeOpt {
	return pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(n))
}

func flushTimeout(d time.Duration) pgoutbox.SubscribeOpt {
	return pgoutbox.WithProcessOpts(pgoutbox.WithFlushTimeout(d))
}

func atMost[T cmp.Ordered](t testing.TB, what string, got, limit T) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %v, want at most %v", what, got, limit)
	}
}

func atLeast[T cmp.Ordered](t testing.TB, what string, got, limit T) {
	t.Helper()
	if got < limit {
		t.Fatalf("%s: got %v, want at least %v", what, got, limit)
	}
}

func (f *fixture) waitPending(n int) {
	f.t.Helper()
	pgtest.Eventually(f.t, fmt.Sprint(n, " pending messages"), func() bool { return f.pending() == n })
}

// watchedConsumer starts a client on a pool of its own. Its waitIdle returns once
// that client has no connection from the pool, and no transaction open.
func (f *fixture) watchedConsumer(opts ...pgoutbox.OutboxOpt) (consumer *fixture, waitIdle func()) {
	f.t.Helper()
	consumer = f.withPool(poolSize(4), runtimeParam("application_name", f.schema)).start(opts...)
	return consumer, func() {
		f.t.Helper()
		pgtest.Eventually(f.t, "the consumer to hold no connection and no transaction", func() bool {
			return consumer.pool.Stat().AcquiredConns() == 0 &&
				scalar[int](f, "SELECT count(xact_start) FROM pg_stat_activity WHERE application_name = $1::name", f.schema) == 0
		})
	}
}
