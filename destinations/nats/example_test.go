package nats_test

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
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
)

// This program adds a message, and delivers it to the subject order-events, which a stream must
// capture. Set DATABASE_URL and NATS_URL. It runs until you press Ctrl-C.
func Example() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// By default a connection gives up for good after about two minutes without a server.
	conn, err := natsgo.Connect(os.Getenv("NATS_URL"), natsgo.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	flusher, err := nats.New(js, "order-events")
	if err != nil {
		return err
	}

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
