package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/installed"
)

const closeTimeout = 10 * time.Second

// connection is a client of an installed outbox, with the pool under it.
type connection struct {
	client *pgoutbox.Client
	pool   *pgxpool.Pool
}

// connect opens the outbox for a command that must not change it unasked: the
// client neither migrates nor runs maintenance, unless opts say otherwise.
func (g *globals) connect(ctx context.Context, opts ...pgoutbox.OutboxOpt) (*connection, error) {
	pool, err := g.openPool(ctx)
	if err != nil {
		return nil, err
	}
	if err := g.requireCurrentSchema(ctx, pool); err != nil {
		pool.Close()
		return nil, err
	}
	opts = append([]pgoutbox.OutboxOpt{
		pgoutbox.WithSchema(g.schema), pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false),
	}, opts...)
	client, err := pgoutbox.New(ctx, pool, opts...)
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &connection{client: client, pool: pool}, nil
}

func (g *globals) requireCurrentSchema(ctx context.Context, pool *pgxpool.Pool) error {
	status, err := installed.Read(ctx, pool, g.schema)
	switch {
	case err != nil:
		return err
	case status.Current == 0:
		return fmt.Errorf(`database %q has no outbox in schema %q: run "pgoutbox migrate", or name another with --schema`,
			pool.Config().ConnConfig.Database, g.schema)
	case status.RowsMissing:
		return fmt.Errorf(`schema %q lacks the rows that its migrations wrote: run "pgoutbox migrate"`, g.schema)
	case status.Current < status.Latest:
		return fmt.Errorf(`schema %q is at version %d and this command needs %d: run "pgoutbox migrate"`,
			g.schema, status.Current, status.Latest)
	}
	return nil // A newer schema is for the client to accept or refuse.
}

func (c *connection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	// The command's work is done, and whatever Close leaves behind lapses by itself.
	_ = c.client.Close(ctx)
	c.pool.Close()
}
