// The shop takes orders over HTTP, and sends a receipt for each.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pgoutbox/pgoutbox"
	"golang.org/x/sync/errgroup"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
	slog.Info("stopped")
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, createOrders); err != nil {
		return err
	}

	wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool)
	if err != nil {
		return err
	}
	outbox, err := pgoutbox.New(ctx, pool,
		pgoutbox.WithPubSub(wakeUps),
		pgoutbox.WithRetry(pgoutbox.RetryPolicy{}),
		pgoutbox.WithSlog(slog.Default()))
	if err != nil {
		return err
	}
	sendReceipts(outbox, "receipts")

	// Both stop at a signal, or when the other fails.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return outbox.Run(ctx) })
	group.Go(func() error { return serve(ctx, outbox) })
	err = group.Wait()
	return errors.Join(err, outbox.Close(context.Background()))
}

// serve takes orders until ctx ends, and then lets the requests under way finish.
func serve(ctx context.Context, outbox *pgoutbox.Client) error {
	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	slog.Info("listening", "addr", listener.Addr())

	mux := http.NewServeMux()
	mux.Handle("POST /orders", postOrder(outbox))
	server := &http.Server{Handler: mux}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
