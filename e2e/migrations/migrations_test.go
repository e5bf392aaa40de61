// Package migrations_test gives what "pgoutbox migrate sql" prints to real migration
// tools, unchanged, as one file among a user's own.
package migrations_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/golang-migrate/migrate/v4/database"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestNewInstall(t *testing.T) {
	// In public, the outbox's table of versions lies beside the tool's own.
	for _, schema := range []string{"outbox", "public", "Events"} {
		t.Run(schema, func(t *testing.T) {
			withEachTool(t, func(p *project) {
				p.schema = schema
				p.addOutbox()
				p.addOwn("CREATE TABLE invoices (id bigint);")
				must(p.t, p.up())
				p.wantWorking()
			})
		})
	}
}

func TestUpgradeFromVersion1(t *testing.T) {
	withEachTool(t, func(p *project) {
		p.restoreVersion1()
		// The upgrade carries this over in a setting that lasts only for its transaction.
		const wake = "outbox.wake(text, text, bigint)"
		p.exec("ALTER FUNCTION " + wake + " SECURITY DEFINER")
		p.exec("SELECT outbox.add_message('orders', 'from before'::text)")
		p.addOutbox("--after", "1")
		must(p.t, p.up())
		p.wantWorking("from before")
		if p.number("SELECT prosecdef::int FROM pg_proc WHERE oid = '"+wake+"'::regprocedure") != 1 {
			p.t.Error("the function lost SECURITY DEFINER")
		}
	})
}

func TestUpgradeOfASchemaWithNoRows(t *testing.T) {
	withEachTool(t, func(p *project) {
		p.restoreVersion1()
		p.exec("TRUNCATE outbox.pgoutbox_migrations, outbox.settings")
		p.addOutbox("--after", "1")
		must(p.t, p.up())
		if got := p.pgoutbox("migrate"); !strings.Contains(got, "Restored the rows") {
			p.t.Errorf("pgoutbox migrate printed %q", got)
		}
		p.wantWorking()
	})
}

func TestNothingToUpgrade(t *testing.T) {
	withEachTool(t, func(p *project) {
		p.addOutbox()
		p.addOutbox("--after", strconv.FormatInt(p.status().Latest, 10))
		must(p.t, p.up())
		p.wantWorking()
	})
}

func TestAFailureRollsBack(t *testing.T) {
	for _, from := range []int64{0, 1} {
		t.Run(fmt.Sprint("from version ", from), func(t *testing.T) {
			withEachTool(t, func(p *project) {
				if from == 1 {
					p.restoreVersion1()
				}
				// One of the last statements of version 2 creates a view of this name.
				p.exec("CREATE SCHEMA IF NOT EXISTS outbox; CREATE TYPE outbox.installed_version AS ENUM ()")
				const objects = `SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = 'outbox'::regnamespace)
					+ (SELECT count(*) FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace)`
				before := p.number(objects)
				p.addOutbox("--after", strconv.FormatInt(from, 10))

				wantError(p.t, p.up(), `"installed_version" already exists`)
				if after, version := p.number(objects), p.status().Current; after != before || version != from {
					p.t.Fatalf("the schema went from %d objects to %d, and to version %d", before, after, version)
				}

				p.exec("DROP TYPE outbox.installed_version")
				must(p.t, p.up())
				p.wantWorking()
			})
		})
	}
}

func TestAnUpgradeGivesWayToAnOpenTransaction(t *testing.T) {
	withEachTool(t, func(p *project) {
		p.restoreVersion1()
		p.addOutbox("--after", "1")
		tx, err := p.pool.Begin(p.t.Context())
		must(p.t, err)
		defer tx.Rollback(p.t.Context())
		_, err = tx.Exec(p.t.Context(), "LOCK outbox.sessions IN ROW EXCLUSIVE MODE")
		must(p.t, err)

		wantError(p.t, p.up(), "lock timeout")
		must(p.t, tx.Commit(p.t.Context()))
		must(p.t, p.up())
		p.wantWorking()
	})
}

func TestAScriptForAnotherVersionSaysSo(t *testing.T) {
	withEachTool(t, func(p *project) {
		p.addOutbox("--after", "1")
		wantError(p.t, p.up(), `schema "outbox" is at version 0, but this script starts from version 1`)
		p.pgoutbox("migrate")
		wantError(p.t, p.up(), fmt.Sprintf("is at version %d, but this script starts from version 1", p.status().Latest))
	})
}

func TestGooseDownIsRefused(t *testing.T) {
	t.Parallel()
	p := newProject(t, gooseWith("pgx"))
	p.addOutbox()
	must(t, p.up())
	_, err := newGoose(t, "pgx", p.url, p.files).Down(t.Context())
	wantError(t, err, "cannot be undone")
	p.wantWorking()
}

// project is a user's database, and their directory of migrations.
type project struct {
	t           *testing.T
	tool        tool
	url, schema string
	pool        *pgxpool.Pool
	files       []string
}

func withEachTool(t *testing.T, test func(*project)) {
	t.Parallel()
	// Under -short each tool runs over only one of its drivers.
	for _, tool := range long.Size(tools, []tool{gooseWith("pgx"), golangMigrateWith("postgres")}) {
		t.Run(tool.name, func(t *testing.T) { test(newProject(t, tool)) })
	}
}

func newProject(t *testing.T, tool tool) *project {
	url := pgtest.Database(t)
	p := &project{t: t, tool: tool, url: url, schema: "outbox", pool: pgtest.PoolAt(t, url)}
	p.addOwn("CREATE TABLE orders (id bigint);")
	return p
}

func (p *project) addOwn(statement string) { p.files = append(p.files, p.tool.header+statement+"\n") }

func (p *project) addOutbox(flags ...string) {
	p.t.Helper()
	p.files = append(p.files, p.pgoutbox(slices.Concat([]string{"migrate", "sql"}, p.tool.flags, flags)...))
}

func (p *project) up() error { return p.tool.up(p.t, p.url, p.files) }

// restoreVersion1 loads a dump of the outbox as its first release left it.
func (p *project) restoreVersion1() {
	p.t.Helper()
	dump, err := os.ReadFile(filepath.Join(clitest.Root(p.t), "internal/integration/testdata/schema-1.sql"))
	must(p.t, err)
	got := clitest.StartProgram(p.t, pgtest.Bin(p.t, "psql"), string(dump), nil, "-X1", "-v", "ON_ERROR_STOP=1", "-f", "-", "-d", p.url).Wait()
	if got.Code != 0 {
		p.t.Fatalf("psql: %s", got.Stderr)
	}
}

// wantWorking checks that the tool and the outbox both see themselves as up to date, and that
// a relay which may not migrate delivers a new message, and those that were waiting.
func (p *project) wantWorking(waiting ...string) {
	p.t.Helper()
	if got := p.number(p.tool.versionQuery); got != int64(len(p.files)) {
		p.t.Errorf("the tool is at version %d of %d", got, len(p.files))
	}
	p.pgoutbox("migrate", "status", "--check")
	p.exec(fmt.Sprintf("SELECT %q.add_message('orders', 'a new one'::text)", p.schema))
	relay := clitest.Start(p.t, nil, "relay", "--migrate=false", "--route", "orders=stdout", "--database-url", p.url, "--schema", p.schema)
	for _, payload := range append(waiting, "a new one") {
		relay.WaitFor(fmt.Sprintf(`"payload":%q`, payload))
	}
}

// pgoutbox runs the command, which must succeed, and returns what it printed.
func (p *project) pgoutbox(args ...string) string {
	p.t.Helper()
	got := clitest.Run(p.t, "", nil, append(args, "--database-url", p.url, "--schema", p.schema)...)
	if got.Code != 0 {
		p.t.Fatalf("pgoutbox %v: %+v", args, got)
	}
	return got.Stdout
}

func (p *project) status() pgoutbox.SchemaStatus {
	p.t.Helper()
	status, err := pgoutbox.MigrationStatus(p.t.Context(), p.pool, pgoutbox.WithSchema(p.schema))
	must(p.t, err)
	return status
}

func (p *project) exec(sql string) {
	p.t.Helper()
	_, err := p.pool.Exec(p.t.Context(), sql)
	must(p.t, err)
}

func (p *project) number(query string) (n int64) {
	p.t.Helper()
	must(p.t, p.pool.QueryRow(p.t.Context(), query).Scan(&n))
	return n
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %q", text)
	}
	// Some tools quote the whole script, and with it every message that it could raise.
	var quoting database.Error
	if errors.As(err, &quoting) {
		err = quoting.OrigErr
	}
	if !strings.Contains(err.Error(), text) {
		t.Fatalf("want %q, got: %v", text, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
