package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// Messages with the same key stay in order. While one of them fails, the later ones wait, and other keys go on.
func ExampleMessageOpts_key() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "accounts", []pgoutbox.MessageOpts{
			{Key: "ada", Payload: []byte("opened")},
			{Key: "bob", Payload: []byte("opened")},
			{Key: "ada", Payload: []byte("closed")},
			{Key: "bob", Payload: []byte("closed")},
		})
	}))

	failed := false
	outbox.AddFlusher("accounts", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if !failed {
			failed = true
			return errors.New("timeout")
		}
		fmt.Printf("%s %s\n", msg.Key, msg.Payload)
		return nil
	}))
	if _, err := outbox.ProcessMessages(ctx, "accounts"); err != nil {
		fmt.Println("ada's first message has failed")
	}

	_, err := outbox.RetryNow(ctx, "accounts", "ada") // The retry would otherwise be due in a second.
	check(err)
	_, err = outbox.ProcessMessages(ctx, "accounts")
	check(err)
	// Output:
	// bob opened
	// bob closed
	// ada's first message has failed
	// ada opened
	// ada closed
}

// One client at a time delivers an exclusive topic, in order across all keys. Others that subscribe stand by.
func ExampleWithExclusive() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "ledger", []pgoutbox.MessageOpts{
			{Key: "ada", Payload: []byte("debit 5")},
			{Key: "bob", Payload: []byte("credit 5")},
		})
	}))
	outbox.AddFlusher("ledger", pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		// The token grows at each takeover, so the destination can refuse a former holder's writes.
		if token, ok := pgoutbox.FencingToken(ctx); ok {
			fmt.Println("fencing token", token)
		}
		for _, msg := range msgs {
			fmt.Printf("%s: %s\n", msg.Key, msg.Payload)
		}
		stop() // Ends the example.
		return nil
	}))
	check(outbox.Run(ctx, pgoutbox.WithExclusive()))
	// Output:
	// fencing token 1
	// ada: debit 5
	// bob: credit 5
}
