package pgoutbox

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// WithAutoMigrate says whether [New] creates and upgrades the outbox's tables. By
// default it does. Turn it off if your service's role may not run DDL, or if
// migrations are a step of your deploy: see [Migrate] and [MigrationSQL].
//
// New then succeeds even before the tables exist, and the client starts to work
// once they do.
func WithAutoMigrate(on bool) OutboxOpt {
	return func(c *config) error { c.autoMigrate = on; return nil }
}

// Migrate creates or upgrades the outbox's tables, in the schema of [WithSchema].
// [New] does the same, so call this only to do it separately, as under another role.
//
// Many processes may call it at once: one migrates, and the others wait. If it needs a
// lock that is taken, it gives up after 100 ms and tries again, so that your transactions
// do not queue behind it. With nothing to do it runs no DDL. It returns
// [ErrForeignSchema] or [ErrSchemaTooNew] for a schema that it must leave alone.
//
// The outbox keeps a few rows of its own, such as its settings. Migrate puts those back
// if the tables were truncated, or came from a schema-only dump.
//
// An upgrade may add indexes for [Client.Find]. If there are many dead letters or
// archived messages, Migrate builds those last, with CREATE INDEX CONCURRENTLY. That
// holds up no add or flush, but it does wait for the database's open transactions. New
// builds them in the background.
func Migrate(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) error {
	config, migrations, err := configureOn(pool, opts)
	if err != nil {
		return err
	}
	db := dbwrap.New(pool, config.schema)
	db.Log = config.log
	if err = migrations.Apply(ctx, db); err == nil {
		err = migrations.BuildIndexes(ctx, db)
	}
	return errs.Schema(config.schema.Name(), err)
}

// SchemaStatus compares a database with this version of the library. A migration
// is needed if Current is below Latest.
type SchemaStatus struct {
	// Current is the version in the database, or 0 if the outbox is not installed.
	// It is above Latest if a newer version of the library has migrated it.
	Current int64
	// Latest is the version that [Migrate] leads to.
	Latest int64
}

// MigrationStatus reads the version of the outbox's tables, and changes nothing.
// Use it to check, in a deploy, whether [Migrate] has work to do.
func MigrationStatus(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) (SchemaStatus, error) {
	config, migrations, err := configureOn(pool, opts)
	if err != nil {
		return SchemaStatus{}, err
	}
	state, err := migrations.Inspect(ctx, dbwrap.New(pool, config.schema))
	return SchemaStatus{Current: state.Version, Latest: migrations.Latest()}, errs.Schema(config.schema.Name(), err)
}

// MigrationSQL returns the migrations as a script, for psql or for your own migration
// tool. after is the version that the database has now, or 0 for a new one, and the
// script takes it to the latest. It records each version as [Migrate] does, so you can
// use the script for one upgrade and Migrate for the next.
//
// Each version has its own BEGIN and COMMIT. For a tool that wraps the script in a
// transaction, use "pgoutbox migrate sql" with --no-transaction or --format goose.
//
// On large tables the script leaves out the indexes for [Client.Find], which cannot be built
// concurrently in a transaction. Call Migrate afterwards, or see "pgoutbox migrate sql --indexes".
func MigrationSQL(after int64, opts ...OutboxOpt) (string, error) {
	_, migrations, err := configure(opts)
	if err != nil {
		return "", err
	}
	if after < 0 || after > migrations.Latest() {
		return "", errs.Option("MigrationSQL", fmt.Sprintf("version %d is not between 0 and %d", after, migrations.Latest()))
	}
	return migrations.Script(after), nil
}

//go:embed migrations/*.sql
var migrationFiles embed.FS

// configure applies the options, and loads the migrations for the schema that they name.
func configure(opts []OutboxOpt) (config, *schema.Migrations, error) {
	config, err := newConfig(opts)
	if err != nil {
		return config, nil, err
	}
	files, err := fs.Sub(migrationFiles, "migrations")
	if err != nil {
		return config, nil, err
	}
	migrations, err := schema.Load(files, config.schema)
	return config, migrations, err
}

// configureOn is configure for a function that also needs a pool.
func configureOn(pool *pgxpool.Pool, opts []OutboxOpt) (config, *schema.Migrations, error) {
	config, migrations, err := configure(opts)
	if err == nil && pool == nil {
		err = errNilPool
	}
	return config, migrations, err
}
