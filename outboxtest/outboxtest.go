// Package outboxtest helps you test code that uses pgoutbox. It works against a real
// PostgreSQL, and needs no running subscriber and no sleeps. Each helper fails the test
// itself if something goes wrong.
//
// # Testing code that adds
//
// [Added] returns the messages that an open transaction has added, and [RequirePayloads]
// compares them with what you expect:
//
//	outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, "mail"), "welcome")
//
// # Testing code that delivers
//
// [Drain] runs a topic's flusher until no message is ready, and returns what was
// delivered. Messages that are delayed, or wait for a retry, stay until [MakeDue] ends
// their wait:
//
//	outboxtest.MakeDue(t, pool, "mail")
//	outboxtest.RequirePayloads(t, outboxtest.Drain(t, outbox, "mail"), "reminder")
//
// A [Recorder] is a flusher that keeps what it is given. Use it in place of a real
// destination, or around your own flusher.
//
// Tests that run in parallel should each have their own outbox. Give each a schema with
// [pgoutbox.WithSchema], and pass the same name to [WithSchema] here.
package outboxtest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// patience bounds every wait, so that a stuck helper fails its own test and not the whole run.
const patience = time.Minute

// Option configures [Added], [AddedSQL] and [MakeDue].
type Option func(*config)

type config struct{ schema string }

// WithSchema names the outbox's schema, if it is not "outbox".
func WithSchema(name string) Option { return func(c *config) { c.schema = name } }

func schemaOf(t testing.TB, opts []Option) *dbwrap.Schema {
	t.Helper()
	c := config{schema: "outbox"}
	for _, apply := range opts {
		apply(&c)
	}
	schema, ok := dbwrap.NewSchema(c.schema)
	if !ok {
		t.Fatalf("outboxtest: WithSchema: invalid schema name %q", c.schema)
	}
	return schema
}

// operationContext is not derived from t.Context, which has already ended when a cleanup function runs.
func operationContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

// Drain calls the topic's flusher until no message is ready, and returns what was delivered, in order. Messages that
// are delayed or await a retry stay, unless you call [MakeDue] first. A failed flush fails the test, and so does a drain of over a minute.
// To test failures, call ProcessMessages.
func Drain(t testing.TB, outbox pgoutbox.Outbox, topic string, opts ...pgoutbox.ProcessOpt) []*pgoutbox.Message {
	t.Helper()
	ctx, cancel := operationContext()
	defer cancel()
	var delivered []*pgoutbox.Message
	for {
		batch, err := outbox.ProcessMessages(ctx, topic, opts...)
		if err != nil {
			t.Fatalf("outboxtest: drain topic %q, after %d messages: %v", topic, len(delivered), err)
		}
		if len(batch) == 0 {
			return delivered
		}
		delivered = append(delivered, batch...)
	}
}

// RequirePayloads fails the test unless msgs have exactly these payloads, in this order.
func RequirePayloads(t testing.TB, msgs []*pgoutbox.Message, want ...string) {
	t.Helper()
	got := make([]string, len(msgs))
	for i, msg := range msgs {
		got[i] = string(msg.Payload)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("outboxtest: the payloads differ\n got: %q\nwant: %q", got, want)
	}
}
