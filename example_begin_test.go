package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// The client's own transaction sends its messages together with COMMIT.
func ExampleClient_Begin() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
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

	outbox.AddFlusher("parcels", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("%s\n", msg.Payload)
		return nil
	}))
	_, err = outbox.ProcessMessages(ctx, "parcels")
	check(err)
	// Output:
	// no flight today
	// packed
	// sent by road
}
