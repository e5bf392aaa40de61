package migrations_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	_ "github.com/golang-migrate/migrate/v4/database/postgres"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/pressly/goose/v3"
)

// tool is a user's migration tool, with one of its drivers.
type tool struct {
	name string
	// flags make "pgoutbox migrate sql" print a file for it.
	flags []string
	// header starts a file that the user writes.
	header string
	// up applies the files that are pending. The first is the user's version 1.
	up func(t *testing.T, url string, files []string) error
	// versionQuery reads the tool's own record of the last file that it applied.
	versionQuery string
}

var tools = []tool{
	gooseWith("pgx"), gooseWith("postgres"),
	golangMigrateWith("pgx5"), golangMigrateWith("postgres"),
}

func numbered(files []string, suffix string) fstest.MapFS {
	dir := fstest.MapFS{}
	for i, text := range files {
		dir[fmt.Sprintf("%05d_step%s", i+1, suffix)] = &fstest.MapFile{Data: []byte(text)}
	}
	return dir
}

func gooseWith(driver string) tool {
	return tool{
		name: "goose over " + driver, flags: []string{"--format", "goose"}, header: "-- +goose Up\n",
		versionQuery: "SELECT max(version_id) FROM public.goose_db_version",
		up: func(t *testing.T, url string, files []string) error {
			_, err := newGoose(t, driver, url, files).Up(t.Context())
			return err
		},
	}
}

func newGoose(t *testing.T, driver, url string, files []string) *goose.Provider {
	t.Helper()
	db, err := sql.Open(driver, url)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	provider, err := goose.NewProvider(goose.DialectPostgres, db, numbered(files, ".sql"))
	must(t, err)
	return provider
}

func golangMigrateWith(scheme string) tool {
	return tool{
		name: "golang-migrate over " + scheme, flags: []string{"--no-transaction"},
		versionQuery: "SELECT CASE WHEN dirty THEN version - 1 ELSE version END FROM public.schema_migrations",
		up: func(t *testing.T, url string, files []string) error {
			source, err := iofs.New(numbered(files, ".up.sql"), ".")
			must(t, err)
			m, err := migrate.NewWithSourceInstance("iofs", source, scheme+url[strings.Index(url, "://"):])
			must(t, err)
			defer func() { must(t, errors.Join(m.Close())) }()
			// After a failure it does nothing more, until "migrate force" names the version before.
			if version, dirty, _ := m.Version(); dirty {
				must(t, m.Force(int(version)-1))
			}
			return m.Up()
		},
	}
}
