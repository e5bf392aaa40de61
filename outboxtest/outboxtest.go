// Package outboxtest helps to test code that uses pgoutbox, against a real PostgreSQL.
//
// [Added] shows what a transaction added, [Drain] delivers a topic without a subscriber, and a [Recorder] keeps what a
// flusher got. Each yields messages that [RequirePayloads] can check.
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
