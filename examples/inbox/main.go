// Command inbox follows payments from one service to another. The sender's outbox relays them to a Redis stream,
// and sends one of them twice. The receiver's inbox books each once.
//
// It uses DATABASE_URL and REDIS_URL where they are set, and removes the schema and the stream that it made.
// Otherwise it starts throwaway servers.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/examples/internal/scratch"
)

const topic pgoutbox.JSONTopic[payment] = "payments"

type payment struct {
	Account string `json:"account"`
	Cents   int    `json:"cents"`
}

type servers struct {
	pool  *pgxpool.Pool
	redis *goredis.Client
	name  string // of both the schema and the stream
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := scratch.WithDatabase(ctx, func(ctx context.Context, pool *pgxpool.Pool, name string) error {
		return scratch.WithRedis(ctx, name, func(redis *goredis.Client) error { return run(ctx, &servers{pool, redis, name}) })
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "inbox:", err)
		os.Exit(1)
	}
}

// run plays both services. Real ones would each have a database and a client of their own.
func run(ctx context.Context, s *servers) (err error) {
	client, err := pgoutbox.New(ctx, s.pool, pgoutbox.WithSchema(s.name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close(context.WithoutCancel(ctx))) }()

	books, err := openLedger(ctx, s, client)
	if err != nil {
		return err
	}
	payments := []payment{{"ada", 1000}, {"ada", 250}, {"ada", 40}}
	for _, p := range payments {
		if err := pay(ctx, client, p); err != nil {
			return err
		}
	}

	both, running := errgroup.WithContext(ctx)
	relaying, stopRelaying := context.WithCancel(running)
	both.Go(func() error { return relay(relaying, client, s.redis, s.name) })
	both.Go(func() error {
		defer stopRelaying()
		return books.follow(running, len(payments))
	})
	if err := both.Wait(); err != nil {
		return err
	}
	return books.print(ctx)
}
