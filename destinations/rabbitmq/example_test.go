package rabbitmq_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
)

// This program adds a message, and delivers it to the queue order-events, which must exist.
// Set DATABASE_URL and AMQP_URL. It runs until you press Ctrl-C.
func Example() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	dial := func(context.Context) (*amqp.Connection, error) { return amqp.Dial(os.Getenv("AMQP_URL")) }
	// With no exchange named, the routing key is the name of a queue.
	flusher, err := rabbitmq.New(dial, "", "order-events")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, flusher.Close()) }()

	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), pgoutbox.WithSlog(slog.Default()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, outbox.Close(context.Background())) }()
	outbox.AddFlusher("orders", flusher)

	err = pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		// Your own writes go in tx too.
		return outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{
			{Key: "order-1", Payload: []byte(`{"paid":true}`)},
		})
	})
	if err != nil {
		return err
	}
	return outbox.Run(ctx)
}
