package redis_test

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
	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
)

// This program adds a message, and delivers it to the stream order-events.
// Set DATABASE_URL and REDIS_URL. It runs until you press Ctrl-C.
func Example() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	options, err := goredis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	client := goredis.NewClient(options)
	defer func() { err = errors.Join(err, client.Close()) }()
	flusher, err := redis.New(client, "order-events")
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
