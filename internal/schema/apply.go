package schema

import (
	"bytes"
	"context"
	"database/sql"
	"io/fs"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// noTimeouts keeps the timeouts of the user's database or role from ending a migration.
// Not every version of PostgreSQL has all three.
const noTimeouts = `SELECT set_config(name, '0', true)
FROM unnest('{statement_timeout,transaction_timeout,idle_in_transaction_session_timeout}'::text[]) AS name
WHERE current_setting(name, true) <> '0';`

// Apply runs the pending migrations, and restores the rows of earlier ones if they are gone.
// With neither to do it only reads.
func (m *Migrations) Apply(ctx context.Context, db *dbwrap.DB) error {
	for tries := 1; ; tries++ {
		state, err := m.inspectAndRestore(ctx, db)
		if err != nil {
			return err
		}
		if state.Refusal != nil || state.Version >= m.Latest() {
			return state.Refusal
		}
		done, err := m.tryApply(ctx, db)
		if done || err != nil && dbwrap.Code(err) != dbwrap.LockNotAvailable {
			return err
		}
		// Another client is migrating, or a long transaction is in the way.
		if !backoff.Sleep(ctx, backoff.Delay(tries, 25*time.Millisecond, time.Second)) {
			return ctx.Err()
		}
	}
}

// tryGuard takes the lock for a purpose, unless another client has it. The lock belongs to
// a transaction on a connection of its own, which also works behind a pooler.
//
// That transaction is left with no snapshot, which a concurrent build of an index would wait
// for. A statement with arguments keeps its own until the next one, so such a one is not last.
func (m *Migrations) tryGuard(ctx context.Context, db *dbwrap.DB, purpose string) (release func(), locked bool, err error) {
	guard, err := dbwrap.Connect(ctx, db.Pool)
	if err != nil {
		return nil, false, err
	}
	release = func() {
		dbwrap.Rollback(ctx, guard)
		dbwrap.Disconnect(guard)
	}
	if err = execute(ctx, guard, dbwrap.Begin+"; "+noTimeouts); err == nil {
		locked, err = m.schema.On(guard).TryLock(ctx, m.schema.LockKey(purpose, ""))
	}
	if locked {
		err = execute(ctx, guard, "SELECT")
	}
	if !locked || err != nil {
		release()
		return nil, false, err
	}
	return release, true, nil
}

// tryApply migrates unless another client is doing so.
func (m *Migrations) tryApply(ctx context.Context, db *dbwrap.DB) (done bool, err error) {
	release, locked, err := m.tryGuard(ctx, db, "migrate")
	if !locked {
		return false, err
	}
	defer release()
	state, err := m.Inspect(ctx, db)
	if err != nil {
		return false, err
	}
	if state.Refusal != nil || state.Version >= m.Latest() {
		return true, state.Refusal
	}

	sqlDB := openSQL(db)
	defer func() { _ = sqlDB.Close() }()
	if !state.present {
		if _, err := sqlDB.ExecContext(ctx, "CREATE SCHEMA IF NOT EXISTS "+m.schema.Quoted()); err != nil {
			return false, err
		}
	}
	store, err := database.NewStore(database.DialectPostgres, m.schema.Quoted()+"."+versionTable)
	if err != nil {
		return false, err
	}
	provider, err := goose.NewProvider(goose.DialectCustom, sqlDB, m.withNoTimeouts(),
		goose.WithStore(plainStore{store}), goose.WithDisableGlobalRegistry(true), goose.WithLogger(goose.NopLogger()))
	if err != nil {
		return false, err
	}
	_, err = provider.Up(ctx)
	return err == nil, err
}

// withNoTimeouts returns the files, with noTimeouts as the first statement of each.
func (m *Migrations) withNoTimeouts() fs.FS {
	const up = "-- +goose Up\n"
	files := fstest.MapFS{}
	for name, file := range m.files {
		files[name] = &fstest.MapFile{Data: bytes.Replace(file.Data, []byte(up), []byte(up+noTimeouts+"\n"), 1)}
	}
	return files
}

// plainStore hides the store's own check for its table, which misreads a quoted schema.
type plainStore struct{ database.Store }

// openSQL connects as the pool does, through database/sql, which goose needs.
func openSQL(db *dbwrap.DB) *sql.DB {
	config := db.Pool.Config()
	var opts []stdlib.OptionOpenDB
	if config.BeforeConnect != nil {
		opts = append(opts, stdlib.OptionBeforeConnect(config.BeforeConnect))
	}
	if config.AfterConnect != nil { // It was written for the pool's query mode, so that stays.
		opts = append(opts, stdlib.OptionAfterConnect(config.AfterConnect))
	} else {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // leaves nothing prepared on a pooler's connections
	}
	return stdlib.OpenDB(*config.ConnConfig, opts...)
}
