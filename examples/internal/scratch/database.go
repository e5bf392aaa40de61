// Package scratch gives the examples servers to run on, and cleans up after them. None of it is needed to use the
// library.
package scratch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg/download"
)

// WithDatabase calls fn with a pool and an unused schema name, and cleans up after it.
func WithDatabase(ctx context.Context, fn func(context.Context, *pgxpool.Pool, string) error) (err error) {
	databaseURL := os.Getenv("DATABASE_URL")
	if databaseURL == "" {
		var server *localpg.Server
		if server, err = startServer(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		databaseURL = server.URL()
	}
	pool, err := connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()

	// A schema of its own, so the example never consumes a real outbox's messages.
	schema := "pgoutbox_example_" + strings.ToLower(rand.Text()[:8])
	err = fn(ctx, pool, schema)
	_, dropErr := pool.Exec(context.WithoutCancel(ctx), "DROP SCHEMA IF EXISTS "+schema+" CASCADE")
	return errors.Join(err, dropErr)
}

func startServer(ctx context.Context) (*localpg.Server, error) {
	server, err := localpg.Start(ctx, localpg.Config{Password: rand.Text(), Download: download.Postgres})
	if errors.Is(err, localpg.ErrNotInstalled) {
		return nil, fmt.Errorf("%w\nor set DATABASE_URL to a PostgreSQL 14 or later that you already run", err)
	}
	if err != nil {
		return nil, fmt.Errorf("start a throwaway PostgreSQL: %w", err)
	}
	fmt.Println("started a throwaway PostgreSQL; set DATABASE_URL to use your own")
	return server, nil
}

func connect(ctx context.Context, databaseURL string) (*pgxpool.Pool, error) {
	config, err := dburl.Parse(databaseURL)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL is not a valid connection string: %w", err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("connect to DATABASE_URL: %w", err)
	}
	return pool, nil
}
