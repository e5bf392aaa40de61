package outboxtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

// exampleTest stands for the argument of a test function, which an example cannot have.
var exampleTest *testing.T

// An example with no output is only compiled, so this runs it.
func TestTheExample(t *testing.T) {
	exampleTest = t
	Example()
}

// This is the body of a test. It checks what a signup adds, and when each message is delivered.
func Example() {
	t := exampleTest           // Your test's *testing.T.
	pool := pgtest.Pool(t)     // A pool on your test database.
	schema := pgtest.Schema(t) // A schema name that no other test uses.
	outbox, err := pgoutbox.New(t.Context(), pool, pgoutbox.WithSchema(schema))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := outbox.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	signUp := func(tx pgx.Tx) error { // The code under test.
		return outbox.AddMessages(t.Context(), tx, "mail", []pgoutbox.MessageOpts{
			{Payload: []byte("welcome")},
			{Payload: []byte("reminder"), Delay: 24 * time.Hour},
		})
	}

	err = pgx.BeginFunc(t.Context(), outbox, func(tx pgx.Tx) error {
		if err := signUp(tx); err != nil {
			return err
		}
		outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, "mail", outboxtest.WithSchema(schema)), "welcome", "reminder")
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}

	var sent outboxtest.Recorder
	outbox.AddFlusher("mail", &sent)
	outboxtest.Drain(t, outbox, "mail")
	outboxtest.RequirePayloads(t, sent.Messages(), "welcome")

	outboxtest.MakeDue(t, pool, "mail", outboxtest.WithSchema(schema)) // As if a day had passed.
	outboxtest.Drain(t, outbox, "mail")
	outboxtest.RequirePayloads(t, sent.Messages(), "welcome", "reminder")
}
