package schema

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// Index is one that a migration makes only on a small table, since a plain build holds up
// the table's writers. On a large one it is built afterwards, concurrently. It makes
// searches fast, and nothing needs it to be right.
type Index struct {
	Name string
	// Invalid says that a build has begun and not finished. Building says that one is
	// running on its table, so it may yet. MayBuild says that this connection could do it.
	// [MissingIndexes] sets the three.
	Invalid, Building, MayBuild bool

	schema, table, columns string
}

var optionalIndex = regexp.MustCompile(`CREATE INDEX IF NOT EXISTS (\w+) ON "(\w+)"\.(\w+) (.+);`)

// Indexes returns those that a script from [Migrations.Script] makes with IF NOT EXISTS. They
// are read from the script, so that the two ways of building one cannot come to differ.
func Indexes(script string) []Index {
	var indexes []Index
	for _, match := range optionalIndex.FindAllStringSubmatch(script, -1) {
		indexes = append(indexes, Index{Name: match[1], schema: match[2], table: match[3], columns: match[4]})
	}
	return indexes
}

// Statements returns what builds the index. Each must run outside a transaction.
func (i Index) Statements() []string {
	create := fmt.Sprintf(`CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON "%s".%s %s;`, i.Name, i.schema, i.table, i.columns)
	if i.Invalid {
		return []string{fmt.Sprintf(`DROP INDEX CONCURRENTLY IF EXISTS "%s".%s;`, i.schema, i.Name), create}
	}
	return []string{create}
}

// MissingIndexes returns those of the script's [Indexes] that the database lacks, or cannot use.
func MissingIndexes(ctx context.Context, conn dbsqlc.DBTX, script string) ([]Index, error) {
	all := Indexes(script)
	if len(all) == 0 {
		return nil, nil
	}
	var names, tables []string
	for _, index := range all {
		names, tables = append(names, index.Name), append(tables, index.table)
	}
	rows, err := dbsqlc.New(conn).MissingIndexes(ctx, names, tables, all[0].schema)
	missing := make([]Index, len(rows))
	for i, r := range rows {
		missing[i] = all[slices.Index(names, r.Name)]
		missing[i].Invalid, missing[i].Building, missing[i].MayBuild = r.Invalid, r.TableBusy, r.MayBuild
	}
	return missing, err
}

// indexesToBuild returns the missing indexes that this client may build. There are none
// in a later version's schema, which may have replaced them.
func (m *Migrations) indexesToBuild(ctx context.Context, db *dbwrap.DB) ([]Index, error) {
	missing, err := MissingIndexes(ctx, db.Pool, m.Script(0))
	missing = slices.DeleteFunc(missing, func(i Index) bool { return !i.MayBuild })
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	if state, err := m.Inspect(ctx, db); err != nil || state.Version != m.Latest() {
		return nil, err
	}
	return missing, nil
}

// BuildIndexes builds the missing [Indexes], or waits for whoever is building them. It follows
// [Migrations.Apply]. On a standby, or under a role that does not own the tables, it does nothing.
func (m *Migrations) BuildIndexes(ctx context.Context, db *dbwrap.DB) error {
	for tries := 1; ; tries++ {
		missing, err := m.indexesToBuild(ctx, db)
		if err == nil && len(missing) == 0 {
			return nil
		}
		if err == nil && !anyBuilding(missing) {
			var done bool
			if done, err = m.tryBuild(ctx, db); done {
				return nil
			}
		}
		if err == nil && !backoff.Sleep(ctx, backoff.Standard(tries)) {
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("it is migrated and works, but the indexes that make searches fast are not built: %w", err)
		}
	}
}

func anyBuilding(indexes []Index) bool {
	return slices.ContainsFunc(indexes, func(i Index) bool { return i.Building })
}

// tryBuild builds the missing indexes unless someone else is doing so.
func (m *Migrations) tryBuild(ctx context.Context, db *dbwrap.DB) (done bool, err error) {
	release, locked, err := m.tryGuard(ctx, db, "index")
	if !locked {
		return false, err
	}
	defer release()
	// A build goes on when its client dies, and a person's takes no lock of ours.
	missing, err := m.indexesToBuild(ctx, db)
	if err != nil || anyBuilding(missing) {
		return false, err
	}
	conn, err := dbwrap.Connect(ctx, db.Pool)
	if err != nil {
		return false, err
	}
	defer dbwrap.Disconnect(conn)
	if err := execute(ctx, conn, fmt.Sprintf(noSessionTimeouts, conn.PgConn().PID())); err != nil {
		return false, err
	}
	for _, index := range missing {
		db.Log.Info().Msgf("pgoutbox: building the index %s, which first waits for the transactions that are open", index.Name)
		for _, statement := range index.Statements() {
			if err := execute(ctx, conn, statement); err != nil {
				return false, fmt.Errorf("%s: %w", index.Name, err)
			}
		}
	}
	return true, nil
}

// noSessionTimeouts is noTimeouts for statements that cannot be in a transaction. Behind a pooler
// the client is told a pid that is not the backend's. There the timeouts stay, since others use that backend.
const noSessionTimeouts = `SELECT set_config(name, '0', false)
FROM unnest('{statement_timeout,transaction_timeout,lock_timeout}'::text[]) AS name
WHERE current_setting(name, true) <> '0' AND pg_backend_pid() = %d`

// execute sends a statement as plain text, whatever the connection's query mode.
func execute(ctx context.Context, conn *pgx.Conn, statement string) error {
	return conn.PgConn().Exec(ctx, statement).Close()
}
