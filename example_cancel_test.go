package pgoutbox_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// A reminder has a name, by which it is moved or cancelled together with your own writes.
func ExampleClient_Cancel() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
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
