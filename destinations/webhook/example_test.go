package webhook_test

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

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
)

// This program adds a message, and posts it with a signature. Set DATABASE_URL, WEBHOOK_URL, and
// WEBHOOK_SECRET to "whsec_" followed by what "openssl rand -base64 32" prints. It runs until you press Ctrl-C.
func Example() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	flusher, err := webhook.New(nil, os.Getenv("WEBHOOK_URL"), webhook.WithSecret(os.Getenv("WEBHOOK_SECRET")))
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
