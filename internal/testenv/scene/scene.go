// Package scene puts an outbox into the states that an operator looks at: stuck keys,
// dead letters, an archive, thousands of topics. The dashboard's tests share it, those
// of the handler and those in a browser. Every method fails the test on an error.
package scene

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Outbox is a schema of one test's own, and a client of it.
type Outbox struct {
	*testing.T
	Pool   *pgxpool.Pool
	Schema string
	Client *pgoutbox.Client
}

// New makes an empty outbox on the shared server.
func New(t *testing.T, opts ...pgoutbox.OutboxOpt) *Outbox {
	return At(t, pgtest.Pool(t), migrated.Schema(t), opts...)
}

// At opens the outbox in a schema, and makes it if it is not there.
func At(t *testing.T, pool *pgxpool.Pool, schema string, opts ...pgoutbox.OutboxOpt) *Outbox {
	o := &Outbox{T: t, Pool: pool, Schema: schema}
	var err error
	o.Client, err = pgoutbox.New(context.Background(), pool, append(opts, pgoutbox.WithSchema(schema))...)
	o.Must(err)
	t.Cleanup(o.Close)
	return o
}

// Another returns the same outbox with another client, as a second process would have.
func (o *Outbox) Another(opts ...pgoutbox.OutboxOpt) *Outbox {
	return At(o.T, o.Pool, o.Schema, opts...)
}

// Close stops the client.
func (o *Outbox) Close() { o.Must(o.Client.Close(context.Background())) }

// Must fails the test if there is an error.
func (o *Outbox) Must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

func (o *Outbox) inSchema(sql string) string { return strings.ReplaceAll(sql, "outbox.", o.Schema+".") }

// Exec runs SQL in which "outbox." stands for the schema.
func (o *Outbox) Exec(sql string, args ...any) {
	o.Helper()
	_, err := o.Pool.Exec(o.Context(), o.inSchema(sql), args...)
	o.Must(err)
}

// Hold runs SQL as Exec does, in a transaction that keeps its locks until release is called.
// blocks reports whether some statement is waiting for them.
func (o *Outbox) Hold(sql string) (blocks func() bool, release func()) {
	o.Helper()
	tx, err := o.Pool.Begin(o.Context())
	o.Must(err)
	release = func() { tx.Rollback(context.Background()) }
	o.Cleanup(release)
	_, err = tx.Exec(o.Context(), o.inSchema(sql))
	o.Must(err)
	return func() (waiting bool) {
		const query = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))"
		o.Must(tx.QueryRow(o.Context(), query).Scan(&waiting))
		return waiting
	}, release
}

// StallArchive makes every reading of the archive's rows wait until release is called, as one
// of a vast archive would. A lock on the table would also stop the statements that only mention it.
func (o *Outbox) StallArchive() (release func()) {
	o.Helper()
	o.Exec(`ALTER TABLE outbox.archive RENAME TO archived;
		CREATE VIEW outbox.archive AS SELECT * FROM outbox.archived
		WHERE pg_advisory_xact_lock_shared(hashtext('outbox.archive') + 0 * id)::text = ''`)
	_, release = o.Hold("SELECT pg_advisory_xact_lock(hashtext('outbox.archive'))")
	return release
}

// Stats returns one topic's statistics.
func (o *Outbox) Stats(topic string) pgoutbox.TopicStats {
	o.Helper()
	stats, err := o.Client.Stats(o.Context(), topic)
	o.Must(err)
	return stats[0]
}

// AddMessages commits messages, and returns their ids.
func (o *Outbox) AddMessages(topic string, msgs ...pgoutbox.MessageOpts) (ids []int64) {
	o.Helper()
	o.Must(pgx.BeginFunc(o.Context(), o.Pool, func(tx pgx.Tx) error {
		return o.Client.AddMessages(o.Context(), tx, topic, msgs, pgoutbox.WithAddedIDs(&ids))
	}))
	return ids
}

// Add commits a message of one key for each payload.
func (o *Outbox) Add(topic, key string, payloads ...string) []int64 {
	o.Helper()
	var msgs []pgoutbox.MessageOpts
	for _, payload := range payloads {
		msgs = append(msgs, pgoutbox.MessageOpts{Key: key, Payload: []byte(payload)})
	}
	return o.AddMessages(topic, msgs...)
}

// Kill makes dead letters of pending messages, and returns their ids.
func (o *Outbox) Kill(topic, reason string, ids []int64) []int64 {
	o.Helper()
	for _, id := range ids {
		o.Must(o.Client.DeadLetter(o.Context(), topic, id, reason))
	}
	return ids
}

// AddDead makes a dead letter with no key for each payload.
func (o *Outbox) AddDead(topic, reason string, payloads ...string) []int64 {
	o.Helper()
	return o.Kill(topic, reason, o.Add(topic, "", payloads...))
}

const insertDead = `INSERT INTO outbox.dead (id, inserted_at, event_id, attempts, lane, topic, key, last_error, payload)
	SELECT nextval('outbox.message_ids'), now(), gen_random_uuid(), 1, 0, topic, '', 'POST /hooks: 410 Gone', '{"order":1}' FROM `

// AddManyDead makes n dead letters in one statement.
func (o *Outbox) AddManyDead(topic string, n int) {
	o.Helper()
	o.Exec(insertDead+"(SELECT $1::text AS topic FROM generate_series(1, $2::integer)) t", topic, n)
}

// AddTenants makes the topics tenant.00001 and so on, each with a delayed message.
// The first withDead of them have a dead letter too.
func (o *Outbox) AddTenants(topics, withDead int) {
	o.Helper()
	const tenants = "(SELECT 'tenant.' || lpad(n::text, 5, '0') AS topic FROM generate_series(1, $1::integer) n) t"
	o.Exec("SELECT count(outbox.add_message(topic, 'x'::text, delay => interval '1 day')) FROM "+tenants, topics)
	o.Exec(insertDead+tenants, withDead)
}

// Archive gives the topic an archive, and delivers what it has.
func (o *Outbox) Archive(topic string) {
	o.Helper()
	consumer := o.Another(pgoutbox.WithTopicArchive(topic, time.Hour))
	defer consumer.Close()
	consumer.ProcessUntil(topic, func(*pgoutbox.Message) error { return nil }, func(s pgoutbox.TopicStats) bool { return s.Ready.N == 0 })
}

// AddArchived makes an archived message of one key for each payload.
func (o *Outbox) AddArchived(topic, key string, payloads ...string) {
	o.Helper()
	o.Add(topic, key, payloads...)
	o.Archive(topic)
}

// ProcessUntil gives the topic's messages to send, whose errors it expects, until the statistics are as wanted.
func (o *Outbox) ProcessUntil(topic string, send func(*pgoutbox.Message) error, wanted func(pgoutbox.TopicStats) bool) {
	o.Helper()
	o.Client.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error { return send(msg) }))
	pgtest.Eventually(o, topic+" is in the wanted state", func() bool {
		_, _ = o.Client.ProcessMessages(o.Context(), topic) // Any other error keeps the state from coming.
		return wanted(o.Stats(topic))
	})
}

// AddStuck leaves key with a message that failed and is due in an hour.
func (o *Outbox) AddStuck(topic, key, reason string) {
	o.Helper()
	o.AddStuckKeys(topic, reason, key)
}

// AddStuckKeys is AddStuck for several keys. A message is delivered after them, so the topic is not failing.
func (o *Outbox) AddStuckKeys(topic, reason string, keys ...string) {
	o.Helper()
	var msgs []pgoutbox.MessageOpts
	for _, key := range keys {
		msgs = append(msgs, pgoutbox.MessageOpts{Key: key, Payload: []byte("poison")})
	}
	send := func(msg *pgoutbox.Message) error {
		if string(msg.Payload) == "poison" {
			return pgoutbox.RetryAfter(errors.New(reason), time.Hour)
		}
		return nil
	}
	drained := func(s pgoutbox.TopicStats) bool { return s.Ready.N == 0 }
	o.AddMessages(topic, msgs...)
	o.ProcessUntil(topic, send, drained)
	o.Add(topic, "", "fine")
	o.ProcessUntil(topic, send, drained)
}

// Subscribe delivers the topic to flusher until the client is closed.
func (o *Outbox) Subscribe(topic string, flusher pgoutbox.Flusher) {
	o.Client.AddFlusher(topic, flusher)
	var running sync.WaitGroup
	running.Go(func() {
		// It ends only with the client or the test.
		_ = o.Client.Subscribe(o.Context(), topic, pgoutbox.WithPollInterval(50*time.Millisecond))
	})
	o.Cleanup(running.Wait)
}

// Log keeps what a logger writes, for a test to read meanwhile.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
