package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pgoutbox/pgoutbox"
)

// The client's own transaction sends its messages together with COMMIT.
func ExampleClient_Begin() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()
	add := func(tx pgx.Tx, text string) error {
		return outbox.AddMessages(ctx, tx, "parcels", []pgoutbox.MessageOpts{{Key: "parcel-1", Payload: []byte(text)}})
	}

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		// Your own writes go in tx too. A nested transaction takes its messages with it.
		fmt.Println(pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			check(add(nested, "sent by air"))
			return errors.New("no flight today")
		}))
		return errors.Join(add(tx, "packed"), add(tx, "sent by road"))
	}))

	outbox.AddFlusher("parcels", pgoutbox.EachMessage(printPayload))
	_, err := outbox.ProcessMessages(ctx, "parcels")
	check(err)
	// Output:
	// no flight today
	// packed
	// sent by road
}

// Code that uses database/sql, or a library built on it, adds in its own kind of transaction.
func ExampleClient_AddMessagesSQL() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
	db := stdlib.OpenDBFromPool(pool) // Any *sql.DB on the same database will do.
	defer func() { check(db.Close()) }()

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(outbox.AddMessagesSQL(ctx, tx, "invoices", []pgoutbox.MessageOpts{{Payload: []byte("invoice 7")}}))
	check(tx.Commit())

	outbox.AddFlusher("invoices", pgoutbox.EachMessage(printPayload))
	_, err = outbox.ProcessMessages(ctx, "invoices")
	check(err)
	// Output: invoice 7
}

// A client repeats its request, and the same message is added twice. The second is dropped.
func ExampleMessageOpts_dedupKey() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	for _, text := range []string{"the first try", "the second try"} {
		check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
			return outbox.AddMessages(ctx, tx, "receipts", []pgoutbox.MessageOpts{{DedupKey: "request-42", Payload: []byte(text)}})
		}))
	}

	outbox.AddFlusher("receipts", pgoutbox.EachMessage(printPayload))
	_, err := outbox.ProcessMessages(ctx, "receipts")
	check(err)
	// Output: the first try
}

// A delayed message stays in the database until it is due, and holds up no other.
func ExampleMessageOpts_delay() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "onboarding", []pgoutbox.MessageOpts{
			{Payload: []byte("how was your first day?"), Delay: 24 * time.Hour},
			{Payload: []byte("welcome")},
		})
	}))
	outbox.AddFlusher("onboarding", pgoutbox.EachMessage(printPayload))
	_, err := outbox.ProcessMessages(ctx, "onboarding")
	check(err)

	waiting, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: "onboarding"})
	check(err)
	fmt.Printf("%s: %s\n", waiting[0].State, waiting[0].Payload)
	// Output:
	// welcome
	// delayed: how was your first day?
}

// A reminder has a name, by which it is moved or cancelled together with your own writes.
func ExampleClient_Cancel() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()
	remind := func(booking, text string, at time.Time) {
		check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
			return outbox.AddMessages(ctx, tx, "reminders", []pgoutbox.MessageOpts{{ReplaceKey: booking, DeliverAt: at, Payload: []byte(text)}})
		}))
	}

	remind("booking-1", "your table is for tomorrow", time.Now().Add(24*time.Hour))
	remind("booking-2", "your room is for next week", time.Now().Add(7*24*time.Hour))

	// The first booking is brought forward, and the second is called off.
	remind("booking-1", "your table is for today", time.Now().Add(-time.Minute))
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		found, err := outbox.Cancel(ctx, tx, "reminders", "booking-2")
		fmt.Println("cancelled:", found)
		return err
	}))

	waiting, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: "reminders"})
	check(err)
	for _, msg := range waiting {
		fmt.Printf("%s\n", msg.Payload)
	}
	// Output:
	// cancelled: true
	// your table is for today
}

// A hook sees every message that the client adds. This one sets a header, and drops test traffic.
func ExampleWithAddHook() {
	ctx := context.Background()
	hook := func(_ context.Context, _ string, msg *pgoutbox.MessageOpts) (keep bool, err error) {
		msg.Headers["region"] = "eu"
		return msg.Key != "test-account", nil
	}
	outbox, done := exampleOutbox(ctx, pgoutbox.WithAddHook(hook))
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "logins", []pgoutbox.MessageOpts{
			{Key: "test-account", Payload: []byte("logged in")},
			{Key: "ada", Payload: []byte("logged in")},
		})
	}))

	added, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: "logins"})
	check(err)
	for _, msg := range added {
		fmt.Println(msg.Key, msg.Headers)
	}
	// Output: ada map[region:eu]
}
