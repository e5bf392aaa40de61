// Quickstart is the program in the README. It needs DATABASE_URL, and runs until Ctrl-C.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pgoutbox/pgoutbox"
)

type orderPaid struct {
	Cents int `json:"cents"`
}

const orders pgoutbox.JSONTopic[orderPaid] = "orders"

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool) // Deliver on commit, not at the next poll.
	if err != nil {
		return err
	}
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithPubSub(wakeUps), // This creates the tables.
		pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), pgoutbox.WithSlog(slog.Default()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, outbox.Close(ctx)) }()

	// Begin a transaction on the outbox. The message commits or rolls back with your own writes in it.
	err = pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return orders.Add(ctx, outbox, tx, orderPaid{Cents: 1250}, pgoutbox.MessageOpts{Key: "order-1"})
	})
	if err != nil {
		return err
	}

	// If this returns an error, the message is retried. Only the messages with its key wait for it.
	orders.Handle(outbox, func(_ context.Context, paid orderPaid, msg *pgoutbox.Message) error {
		_, err := fmt.Printf("%s: paid %d cents\n", msg.Key, paid.Cents)
		return err
	})

	// Run delivers until Ctrl-C or SIGTERM, and then finishes what it has begun.
	untilSignal, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return outbox.Run(untilSignal)
}
