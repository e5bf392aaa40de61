package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// The flusher's writes commit together with the removal of the message. A failure undoes them, so each counts once.
func ExampleTxFromContext() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
	_, err = pool.Exec(ctx, "CREATE TABLE votes (voter text)")
	check(err)

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "votes", []pgoutbox.MessageOpts{{Key: "ada", Payload: []byte("yes")}})
	}))
	outbox.AddFlusher("votes", pgoutbox.EachMessage(func(ctx context.Context, msg *pgoutbox.Message) error {
		tx, err := pgoutbox.TxFromContext(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "INSERT INTO votes VALUES ($1)", msg.Key); err != nil {
			return err
		}
		if msg.Attempts == 0 {
			return errors.New("something goes wrong after the write")
		}
		return nil
	}))

	if _, err := outbox.ProcessMessages(ctx, "votes"); err != nil {
		fmt.Println("the first attempt has failed")
	}
	_, err = outbox.RetryNow(ctx, "votes", "ada") // The retry would otherwise be due in a second.
	check(err)
	_, err = outbox.ProcessMessages(ctx, "votes")
	check(err)

	var votes int
	check(pool.QueryRow(ctx, "SELECT count(*) FROM votes").Scan(&votes))
	fmt.Println("votes:", votes)
	// Output:
	// the first attempt has failed
	// votes: 1
}

// A receiver may get an event twice. The inbox lets it act once.
func ExampleClient_HandleOnce() {
	ctx := context.Background()
	inbox, done := exampleOutbox(ctx)
	defer done()

	eventID := uuid.New()
	for range 2 {
		check(pgx.BeginFunc(ctx, inbox, func(tx pgx.Tx) error {
			ran, err := inbox.HandleOnce(ctx, tx, "billing", eventID, func(context.Context) error {
				fmt.Println("recording the payment") // Write in tx here.
				return nil
			})
			fmt.Println("ran:", ran)
			return err
		}))
	}
	// Output:
	// recording the payment
	// ran: true
	// ran: false
}
