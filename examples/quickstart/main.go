// Quickstart is the program in the README. It needs DATABASE_URL.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pgoutbox/pgoutbox"
)

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool := must(pgxpool.New(ctx, os.Getenv("DATABASE_URL")))
	wakeUps := must(pgoutbox.NewPGPubSub(ctx, pool))
	outbox := must(pgoutbox.New(ctx, pool, pgoutbox.WithPubSub(wakeUps), pgoutbox.WithRetry(pgoutbox.RetryPolicy{})))
	defer func() { _ = outbox.Close(context.Background()) }()

	// The message commits, or rolls back, with the rest of your transaction. Any pgx.Tx
	// will do. The outbox's own sends it together with COMMIT, and saves a round trip.
	if err := pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{{Key: "order-1", Payload: []byte("paid")}})
	}); err != nil {
		log.Fatal(err)
	}

	outbox.AddFlusher("orders", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("%s: %s\n", msg.Key, msg.Payload)
		stop()     // A real service keeps going.
		return nil // An error has the message retried, and holds back its key only.
	}))
	log.Print(outbox.Subscribe(ctx, "orders"))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
