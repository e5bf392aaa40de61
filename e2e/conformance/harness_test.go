// Package conformance_test holds every destination to the same promises, on real servers.
package conformance_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

func TestMain(m *testing.M) {
	// toxiproxy can strand a goroutine when it closes a connection with data under way.
	pgtest.Main(m, goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2/toxics.(*ToxicStub).Run"))
}

const (
	topic    = "orders"
	patience = time.Minute
)

// destination is one kind of destination, with a running broker.
type destination struct {
	brokers.Broker
	// connect returns a flusher for the place name, on a new client of the broker at addr.
	connect func(t *testing.T, addr, name string, timeout time.Duration) pgoutbox.Flusher
	// route is connect with a place for each message, which [byHeader] chooses. Brokers have it.
	route func(t *testing.T, addr string, timeout time.Duration) pgoutbox.Flusher
	// badNames has names that no place can have, each with a part of its error's text.
	badNames map[string]string
	// unroutable returns a place that takes no message, and a function that repairs it.
	// Nil means a place that has not been declared.
	unroutable func(t *testing.T) (name string, repair func())
	// pipelinesKey is true if a key's messages do not wait for each other's acknowledgement.
	pipelinesKey bool
	// hasNoLimit is true if no payload is too large.
	hasNoLimit bool
	// partitioned is true if different keys may be stored apart.
	partitioned bool
	// takesAnyBytes is true if header values need no escaping.
	takesAnyBytes bool
}

var places atomic.Int64

func newName() string { return fmt.Sprint("place", places.Add(1)) }

// open declares a new place, and returns its name and a flusher for it.
func (d destination) open(t *testing.T) (string, pgoutbox.Flusher) {
	name := newName()
	d.Declare(t, name)
	return name, d.connect(t, d.Addr(), name, patience)
}

// missing returns a place that takes no message, and a function that repairs it.
func (d destination) missing(t *testing.T) (name string, repair func()) {
	if d.unroutable != nil {
		return d.unroutable(t)
	}
	name = newName()
	return name, func() { d.Declare(t, name) }
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// messages makes a message for each label. The label is its payload, and all
// but the label's digits is its key.
func messages(labels ...string) []*pgoutbox.Message {
	msgs := make([]*pgoutbox.Message, len(labels))
	for i, label := range labels {
		msgs[i] = &pgoutbox.Message{
			ID: int64(i), Topic: topic, EventID: uuid.New(), Key: strings.TrimRight(label, "0123456789"),
			Payload: []byte(label), InsertedAt: pgtype.Timestamptz{Time: time.Now(), Valid: true},
		}
	}
	return msgs
}

// labels numbers n messages, giving them the keys in turn.
func labels(n int, keys ...string) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(keys[i%len(keys)], i)
	}
	return all
}

type flushContext struct{ context.Context }

func (flushContext) Tx() pgx.Tx { panic("a destination has no use for the transaction") }

// flush calls a flusher with no outbox, and returns the error of each message.
func flush(ctx context.Context, f pgoutbox.Flusher, msgs []*pgoutbox.Message) []error {
	err := f.Flush(flushContext{ctx}, msgs)
	failed, partial := verdict.Failed(err)
	errs := make([]error, len(msgs))
	stopped := map[[2]string]error{}
	for i, msg := range msgs {
		key := [2]string{msg.Topic, msg.Key}
		switch {
		case !partial:
			errs[i] = err
		case failed[msg.ID] != nil:
			errs[i] = failed[msg.ID]
		case stopped[key] != nil:
			errs[i] = stopped[key]
		}
		if errs[i] != nil && msg.Key != "" {
			stopped[key] = errs[i]
			if !verdict.Of(errs[i]).Unavailable {
				stopped[key] = fmt.Errorf("behind message %d", msg.ID)
			}
		}
	}
	return errs
}

func deliver(t *testing.T, f pgoutbox.Flusher, msgs []*pgoutbox.Message) {
	t.Helper()
	check(t, f.Flush(flushContext{t.Context()}, msgs))
}

// deliverInTheEnd repeats a flush, as the outbox would, until it succeeds.
func deliverInTheEnd(t *testing.T, f pgoutbox.Flusher, msgs []*pgoutbox.Message) {
	t.Helper()
	pgtest.Eventually(t, "a flush to succeed", func() bool { return f.Flush(flushContext{t.Context()}, msgs) == nil })
}

// wantVerdicts takes a letter per message: delivered (.), Permanent, Unavailable, Snoozed, or a plain error (e).
func wantVerdicts(t *testing.T, errs []error, want string) {
	t.Helper()
	var got []byte
	for _, err := range errs {
		switch v := verdict.Of(err); {
		case err == nil:
			got = append(got, '.')
		case v.Permanent:
			got = append(got, 'P')
		case v.Unavailable:
			got = append(got, 'U')
		case v.Snoozed:
			got = append(got, 'S')
		default:
			got = append(got, 'e')
		}
	}
	if string(got) != want {
		t.Fatalf("verdicts = %s, want %s\n%v", got, want, errs)
	}
}

func payloads(records []brokers.Record) []string {
	all := make([]string, len(records))
	for i, r := range records {
		all[i] = string(r.Payload)
	}
	return all
}

// wantStored checks that exactly the labels arrived, and that their first
// arrivals are in order within each key. Repeats are allowed.
func wantStored(t *testing.T, records []brokers.Record, want ...string) {
	t.Helper()
	var got []string
	for _, r := range records {
		if !slices.Contains(got, string(r.Payload)) {
			got = append(got, string(r.Payload))
		}
	}
	byKey := func(a, b string) int {
		return strings.Compare(strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789"))
	}
	got, want = slices.SortedStableFunc(slices.Values(got), byKey), slices.SortedStableFunc(slices.Values(want), byKey)
	if !slices.Equal(got, want) {
		t.Fatalf("stored %.20q, want %q", got, want)
	}
}

// wantStoredOnce is wantStored with no repeats allowed.
func wantStoredOnce(t *testing.T, records []brokers.Record, want ...string) {
	t.Helper()
	if len(records) != len(want) {
		t.Fatalf("the broker holds %d messages, want %d", len(records), len(want))
	}
	wantStored(t, records, want...)
}

// outbox is a real outbox, with a flusher for the topic "orders".
type outbox struct {
	*pgoutbox.Client
	pool *pgxpool.Pool
}

func newOutbox(t *testing.T, f pgoutbox.Flusher, maxAttempts int, opts ...pgoutbox.OutboxOpt) outbox {
	pool := pgtest.Pool(t, func(c *pgxpool.Config) { c.MaxConns = 12 })
	opts = append(opts, pgoutbox.WithSchema(migrated.Schema(t)),
		pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: maxAttempts, BaseDelay: 10 * time.Millisecond, MaxDelay: 100 * time.Millisecond}))
	client := must(pgoutbox.New(t.Context(), pool, opts...))(t)
	t.Cleanup(func() { check(t, client.Close(context.Background())) })
	client.AddFlusher(topic, f)
	return outbox{client, pool}
}

func (o outbox) add(t *testing.T, msgs []*pgoutbox.Message) {
	t.Helper()
	o.addTo(t, topic, msgs)
}

func (o outbox) addTo(t *testing.T, topic string, msgs []*pgoutbox.Message) {
	t.Helper()
	opts := make([]pgoutbox.MessageOpts, len(msgs))
	for i, msg := range msgs {
		opts[i] = pgoutbox.MessageOpts{Payload: msg.Payload, Key: msg.Key, Headers: msg.Headers}
	}
	check(t, pgx.BeginFunc(t.Context(), o.pool, func(tx pgx.Tx) error { return o.AddMessages(t.Context(), tx, topic, opts) }))
}

func (o outbox) pending(t *testing.T) int64 { return must(o.CountPending(t.Context(), topic))(t) }

func (o outbox) dead(t *testing.T) []*pgoutbox.DeadMessage {
	return must(o.ListDead(t.Context(), pgoutbox.DeadFilter{Topic: topic}))(t)
}

// drain processes the topic until nothing is pending.
func (o outbox) drain(t *testing.T) {
	t.Helper()
	var last string
	pgtest.Eventually(t, "the topic to drain", func() bool {
		if _, err := o.ProcessMessages(t.Context(), topic); err != nil && err.Error() != last {
			last = err.Error()
			t.Log(last)
		}
		return o.pending(t) == 0
	})
}

// drainConcurrently delivers the topics, with four flushes at a time each, until nothing is pending.
func (o outbox) drainConcurrently(t *testing.T, topics ...string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var subscribers sync.WaitGroup
	defer subscribers.Wait()
	defer cancel()
	for _, topic := range topics {
		subscribers.Go(func() {
			_ = o.Subscribe(ctx, topic, pgoutbox.WithConcurrency(4), pgoutbox.WithPollInterval(20*time.Millisecond),
				pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(20)))
		})
	}
	for _, topic := range topics {
		pgtest.Eventually(t, topic+" to drain", func() bool { return must(o.CountPending(t.Context(), topic))(t) == 0 })
		if dead := must(o.CountDead(t.Context(), pgoutbox.DeadFilter{Topic: topic}))(t); dead > 0 {
			t.Fatalf("%s has %d dead letters", topic, dead)
		}
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one that mentions %q", err, text)
	}
}
