package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const (
	// topic is the topic of every test that needs only one.
	topic = "orders"
	// patience bounds a wait for something that must happen. Only a failing test uses it up.
	patience = 60 * time.Second
	// never is an interval or delay that no test outlives.
	never = time.Hour
	// tick is an interval for things that a test wants to happen promptly.
	tick = 20 * time.Millisecond
	// lull is time for something to happen that must not. Load can hide a fault, but fails no test.
	lull = 250 * time.Millisecond
)

var errBoom = errors.New("boom")

// fixture is a schema of the test's own, with a pool and a client on it.
type fixture struct {
	*pgoutbox.Client

	t      *testing.T
	ctx    context.Context
	pool   *pgxpool.Pool
	url    string
	schema string
}

// setup marks the test as parallel and returns a migrated fixture.
func setup(t *testing.T, opts ...pgoutbox.OutboxOpt) *fixture {
	t.Helper()
	return withoutClient(t).start(opts...)
}

// setupForManyRuns is setup for a property test. Beside the other tests, its runs together can
// outlast the usual context, though none of its waits does.
func setupForManyRuns(t *testing.T) *fixture {
	t.Helper()
	f := withoutClient(t)
	ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
	t.Cleanup(cancel)
	f.ctx = ctx
	return f.start()
}

// withoutClient is setup with no client yet.
func withoutClient(t *testing.T, tune ...func(*pgxpool.Config)) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, pgtest.URL(t), migrated.Schema(t), tune...)
}

// bare is setup with no client and no tables yet.
func bare(t *testing.T, tune ...func(*pgxpool.Config)) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, pgtest.URL(t), pgtest.Schema(t), tune...)
}

// inOwnDatabase is bare for a test that depends on vacuum, or holds it back.
func inOwnDatabase(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, pgtest.Database(t), "outbox")
}

func newFixture(t *testing.T, url, schema string, tune ...func(*pgxpool.Config)) *fixture {
	t.Helper()
	f := &fixture{t: t, url: url, schema: schema}
	f.pool = pgtest.PoolAt(t, url, append([]func(*pgxpool.Config){poolSize(16)}, tune...)...)
	// Not t.Context: it ends before the cleanups, and Close should be what stops a client.
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	f.ctx = ctx
	return f
}

func poolSize(n int32) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) { c.MaxConns = n }
}

func runtimeParam(name, value string) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams[name] = value }
}

// refusing makes new connections fail while refuse is set.
func refusing(refuse *atomic.Bool) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) {
		dial := c.ConnConfig.DialFunc
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if refuse.Load() {
				return nil, errBoom
			}
			return dial(ctx, network, addr)
		}
	}
}

// start returns a fixture with a new client on the same schema and pool: another instance of the service.
func (f *fixture) start(opts ...pgoutbox.OutboxOpt) *fixture {
	f.t.Helper()
	client, err := pgoutbox.New(f.ctx, f.pool, append([]pgoutbox.OutboxOpt{pgoutbox.WithSchema(f.schema)}, opts...)...)
	noError(f.t, err)
	next := *f
	next.Client = client
	f.t.Cleanup(func() {
		if err := client.Close(f.ctx); err != nil {
			f.t.Errorf("Close: %v", err)
		}
	})
	return &next
}

// withPool returns the fixture on a new pool, for start.
func (f *fixture) withPool(tune ...func(*pgxpool.Config)) *fixture {
	next := *f
	next.pool = pgtest.PoolAt(f.t, f.url, tune...)
	return &next
}

// begin opens a transaction, which is rolled back at cleanup if it is still open.
func (f *fixture) begin() pgx.Tx {
	f.t.Helper()
	tx, err := f.pool.Begin(f.ctx)
	noError(f.t, err)
	f.t.Cleanup(func() { _ = tx.Rollback(f.ctx) })
	return tx
}

// tryAdd commits msgs in one transaction. Unlike add, any goroutine may call it.
func (f *fixture) tryAdd(topic string, msgs []pgoutbox.MessageOpts, opts ...pgoutbox.AddOpt) error {
	return pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
		return f.AddMessages(f.ctx, tx, topic, msgs, opts...)
	})
}

// add commits msgs in one transaction and returns their ids.
func (f *fixture) add(topic string, msgs ...pgoutbox.MessageOpts) []int64 {
	f.t.Helper()
	var ids []int64
	noError(f.t, f.tryAdd(topic, msgs, pgoutbox.WithAddedIDs(&ids)))
	return ids
}

// fill commits n messages of one key, or of none, far faster than add could: it copies one in the database.
func (f *fixture) fill(topic, key string, n int) {
	f.t.Helper()
	f.clone(f.add(topic, keyed(key, "filler")...)[0], n-1)
}

// clone adds n copies of a ready message.
func (f *fixture) clone(id int64, n int) {
	f.t.Helper()
	columns := scalar[string](f, `SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
		WHERE attrelid = '{schema}.messages'::regclass AND attnum > 0 AND NOT attisdropped AND attname <> 'id'`)
	f.exec("INSERT INTO {schema}.messages ("+columns+") SELECT "+columns+" FROM {schema}.messages, generate_series(1, $2) WHERE id = $1", id, n)
}

// process runs one pass that must succeed, and returns the payloads delivered.
func (f *fixture) process(topic string, opts ...pgoutbox.ProcessOpt) []string {
	f.t.Helper()
	msgs, err := f.ProcessMessages(f.ctx, topic, opts...)
	noError(f.t, err)
	return payloads(msgs)
}

// drain discards what the topic has ready, and returns it. It replaces the topic's flusher.
func (f *fixture) drain(topic string, opts ...pgoutbox.ProcessOpt) []*pgoutbox.Message {
	f.t.Helper()
	f.AddFlusher(topic, pgoutbox.NewNopFlusher())
	var all []*pgoutbox.Message
	for {
		msgs, err := f.ProcessMessages(f.ctx, topic, opts...)
		noError(f.t, err)
		if len(msgs) == 0 {
			return all
		}
		all = append(all, msgs...)
	}
}

// onFlush makes fn the topic's flusher.
func (f *fixture) onFlush(topic string, fn pgoutbox.FlusherFunc) { f.AddFlusher(topic, fn) }

// failOnce runs one pass in which the messages with these payloads fail with cause.
func (f *fixture) failOnce(topic string, cause error, failing ...string) {
	f.t.Helper()
	f.onFlush(topic, failNamed(cause, failing...))
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(f.t, err, cause)
}

// failNamed returns a flusher that names the messages with these payloads in Failures.
func failNamed(cause error, failing ...string) pgoutbox.FlusherFunc {
	return func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		for _, m := range msgs {
			if slices.Contains(failing, string(m.Payload)) {
				failures.Add(m, cause)
			}
		}
		return failures.Err()
	}
}

// subscribe runs Subscribe until stop is called or the test ends. It polls every tick unless opts say otherwise.
func (f *fixture) subscribe(topic string, opts ...pgoutbox.SubscribeOpt) (stop func()) {
	return f.untilStopped(func(ctx context.Context, opts ...pgoutbox.SubscribeOpt) error {
		return f.Subscribe(ctx, topic, opts...)
	}, opts)
}

// dead lists the topic's dead letters.
func (f *fixture) dead(topic string) []*pgoutbox.DeadMessage {
	f.t.Helper()
	dead, err := f.ListDead(f.ctx, pgoutbox.DeadFilter{Topic: topic, Limit: 10_000})
	noError(f.t, err)
	return dead
}

// sql puts the quoted schema in place of each "{schema}".
func (f *fixture) sql(query string) string {
	return strings.ReplaceAll(query, "{schema}", pgx.Identifier{f.schema}.Sanitize())
}

func (f *fixture) exec(query string, args ...any) {
	f.t.Helper()
	_, err := f.pool.Exec(f.ctx, f.sql(query), args...)
	noError(f.t, err)
}

// column returns the one column of a query.
func column[T any](f *fixture, query string, args ...any) []T {
	f.t.Helper()
	rows, err := f.pool.Query(f.ctx, f.sql(query), args...)
	noError(f.t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	noError(f.t, err)
	return values
}

// scalar returns the one value of a query.
func scalar[T any](f *fixture, query string, args ...any) T {
	f.t.Helper()
	var value T
	noError(f.t, f.pool.QueryRow(f.ctx, f.sql(query), args...).Scan(&value))
	return value
}

// rows counts the rows of a table in the schema.
func (f *fixture) rows(table string) int {
	f.t.Helper()
	return scalar[int](f, "SELECT count(*) FROM {schema}."+table)
}

// pending counts the messages of all topics that are neither delivered nor dead.
func (f *fixture) pending() int {
	f.t.Helper()
	return scalar[int](f, "SELECT (SELECT count(*) FROM {schema}.messages) + (SELECT count(*) FROM {schema}.waiting)")
}

func (f *fixture) waitDrained() {
	f.t.Helper()
	pgtest.Eventually(f.t, "every message to be settled", func() bool { return f.pending() == 0 })
}

// plain makes unkeyed messages with these payloads.
func plain(payloads ...string) []pgoutbox.MessageOpts { return keyed("", payloads...) }

// keyed makes messages of one key with these payloads.
func keyed(key string, payloads ...string) []pgoutbox.MessageOpts {
	msgs := make([]pgoutbox.MessageOpts, len(payloads))
	for i, p := range payloads {
		msgs[i] = pgoutbox.MessageOpts{Key: key, Payload: []byte(p)}
	}
	return msgs
}

// numbered returns n names that sort in order: m000000, m000001, ...
func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s%06d", prefix, i)
	}
	return names
}

func payloads(msgs []*pgoutbox.Message) []string {
	out := make([]string, len(msgs))
	for i, m := range msgs {
		out[i] = string(m.Payload)
	}
	return out
}

func deadPayloads(dead []*pgoutbox.DeadMessage) []string {
	out := make([]string, len(dead))
	for i, m := range dead {
		out[i] = string(m.Payload)
	}
	return out
}

// holds reports whether one of msgs has the payload.
func holds(msgs []*pgoutbox.Message, payload string) bool {
	return slices.Contains(payloads(msgs), payload)
}

// goProcess starts one pass in the background.
func (f *fixture) goProcess(topic string, opts ...pgoutbox.ProcessOpt) <-chan error {
	return async(func() error {
		_, err := f.ProcessMessages(f.ctx, topic, opts...)
		return err
	})
}
