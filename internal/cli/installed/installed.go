// Package installed tells a command what a schema holds, before it makes a client.
//
// A client that finds the outbox's tables emptied writes their first rows again.
// A command that only looks must not do that: the tables may be waiting for a
// restore or for logical replication, whose own copies of those rows would then be refused.
package installed

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// Status is a schema's version, and whether it is whole.
type Status struct {
	pgoutbox.SchemaStatus
	// RowsMissing says that the tables are there without the rows that the
	// migrations wrote, as after a TRUNCATE or a restore of a schema-only dump.
	RowsMissing bool
}

// Read changes nothing.
func Read(ctx context.Context, pool *pgxpool.Pool, schemaName string) (Status, error) {
	versions, err := pgoutbox.MigrationStatus(ctx, pool, pgoutbox.WithSchema(schemaName))
	status := Status{SchemaStatus: versions}
	if err != nil || status.Current == 0 {
		return status, err
	}
	schema, _ := dbwrap.NewSchema(schemaName) // MigrationStatus has checked the name.
	queries := schema.On(pool)
	recorded, err := queries.RecordedVersion(ctx)
	if err != nil {
		return status, err
	}
	if _, err = queries.StoredVersion(ctx); recorded == 0 || errors.Is(err, pgx.ErrNoRows) {
		status.RowsMissing = true
		return status, nil
	}
	return status, err
}
