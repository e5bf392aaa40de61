package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// versionView says which version is installed, from version 2 on.
const versionView = "installed_version"

// State is what a database holds.
type State struct {
	// Version is 0 if the outbox is not installed.
	Version int64
	// Refusal is set if this library must leave the schema alone.
	Refusal error
	// RowsMissing says that the tables are there, but not the rows that the migrations wrote.
	// That is how a TRUNCATE of every table leaves them, and a schema-only dump.
	RowsMissing bool

	oldestClient int64 // the oldest version whose clients work with this one
	present      bool  // the PostgreSQL schema exists, with or without an outbox in it
}

// Inspect reads the state, and changes nothing.
func (m *Migrations) Inspect(ctx context.Context, db *dbwrap.DB) (state State, err error) {
	conn, giveBack, err := db.Lend(ctx)
	if err != nil {
		return State{}, err
	}
	defer func() { giveBack(err) }()
	// Not the queries of db, which call a function that may not be installed yet.
	if state, err = m.read(ctx, m.schema.On(conn)); err != nil {
		return State{}, err
	}
	// A newer schema says for itself how old a client may be.
	if state.oldestClient > m.Latest() {
		state.Refusal = fmt.Errorf("%w (version %d; this one knows %d): upgrade pgoutbox", errs.ErrSchemaTooNew, state.Version, m.Latest())
	}
	return state, nil
}

func (m *Migrations) read(ctx context.Context, q *dbsqlc.Queries) (State, error) {
	contents, err := q.SchemaContents(ctx, m.schema.Name(), m.relations)
	if err != nil {
		return State{}, err
	}
	state := State{present: contents.Present}
	lacks := func(relation string) bool { return !slices.Contains(contents.Relations, relation) }
	if !lacks(versionTable) {
		if state.Version, err = q.RecordedVersion(ctx); err != nil {
			return State{}, err
		}
	}

	if state.Version > 0 {
		stored, err := q.StoredVersion(ctx)
		if !errors.Is(err, pgx.ErrNoRows) {
			if state.oldestClient = stored.OldestClient; stored.SchemaVersion != state.Version {
				state.oldestClient = state.Version // Its migration did not say, so assume the worst.
			}
			return state, err
		}
	} else if slices.ContainsFunc(m.firstRelations, lacks) {
		if others := slices.DeleteFunc(contents.Relations, func(name string) bool { return name == versionTable }); len(others) > 0 {
			state.Refusal = fmt.Errorf("%w (%s): choose another schema with WithSchema", errs.ErrForeignSchema, strings.Join(others, ", "))
		}
		return state, nil
	}

	// The tables are ours, and rows are gone. So only the schema itself can tell its version.
	installed := dbsqlc.InstalledVersionRow{SchemaVersion: 1, OldestClient: 1}
	if !lacks(versionView) {
		installed, err = q.InstalledVersion(ctx)
	}
	state.RowsMissing, state.Version, state.oldestClient = true, installed.SchemaVersion, installed.OldestClient
	return state, err
}

// inspectAndRestore is Inspect, and then writes any missing rows again. That takes no DDL.
func (m *Migrations) inspectAndRestore(ctx context.Context, db *dbwrap.DB) (State, error) {
	state, err := m.Inspect(ctx, db)
	if err != nil || state.Refusal != nil || !state.RowsMissing {
		return state, err
	}
	conn, giveBack, err := db.Lend(ctx)
	if err != nil {
		return state, err
	}
	err = m.schema.Pipeline(ctx, conn, dbwrap.Step{SQL: dbwrap.Begin},
		dbwrap.Step{Call: func(q *dbsqlc.Queries) error { return q.Lock(ctx, m.schema.LockKey("restore", "")) }},
		dbwrap.Step{Call: func(q *dbsqlc.Queries) error { return q.RestoreRows(ctx, state.Version, state.oldestClient) }},
		dbwrap.Step{SQL: "COMMIT"})
	dbwrap.Rollback(ctx, conn)
	if giveBack(err); err != nil {
		return state, fmt.Errorf(`its tables were emptied, and "pgoutbox migrate" must restore their rows: %w`, err)
	}
	return state, nil
}
