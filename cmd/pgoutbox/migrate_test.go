package main_test

import (
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func wantResult(t *testing.T, got clitest.Result, code int, text string) {
	t.Helper()
	if got.Code != code || !strings.Contains(got.Stdout+got.Stderr, text) {
		t.Fatalf("want exit %d and %q, got exit %d:\n%s%s", code, text, got.Code, got.Stdout, got.Stderr)
	}
}

func TestMigrate(t *testing.T) {
	t.Parallel()
	schema := pgtest.Schema(t)
	env := []string{"DATABASE_URL=" + pgtest.URL(t), "PGOUTBOX_SCHEMA=" + schema}

	wantResult(t, clitest.Run(t, "", env, "migrate", "status"), 0, "is not installed")
	wantResult(t, clitest.Run(t, "", env, "migrate", "status", "--check", "--json"), 1, `"current":0`)
	wantResult(t, clitest.Run(t, "", env, "migrate"), 0, `Installed schema "`+schema)
	wantResult(t, clitest.Run(t, "", env, "migrate"), 0, "is up to date")
	wantResult(t, clitest.Run(t, "", env, "migrate", "status", "--check"), 0, "is up to date")
	wantResult(t, clitest.Run(t, "", env, "migrate", "status", "--schema", "Other"), 0, `"Other" is not installed`)

	if _, err := pgtest.Pool(t).Exec(t.Context(),
		`INSERT INTO "`+schema+`".pgoutbox_migrations (version_id, is_applied) VALUES (9999, true)`); err != nil {
		t.Fatal(err)
	}
	wantResult(t, clitest.Run(t, "", env, "migrate", "status", "--check"), 1, "9999")
	wantResult(t, clitest.Run(t, "", env, "migrate"), 1, "9999")
	wantResult(t, clitest.Run(t, "", env, "relay", "--route", "a=stdout"), 1, "9999")
	wantResult(t, clitest.Run(t, "", env, "pause", "a"), 1, "9999")

	// A newer schema that vouches for this version can still be operated.
	if _, err := pgtest.Pool(t).Exec(t.Context(), `UPDATE "`+schema+`".settings SET schema_version = 9999`); err != nil {
		t.Fatal(err)
	}
	wantResult(t, clitest.Run(t, "", env, "pause", "a"), 0, "Paused")
}

func TestMigrateSQLInstallsThroughPsql(t *testing.T) {
	t.Parallel()
	url, schema := pgtest.URL(t), pgtest.Schema(t)
	script := clitest.Run(t, "", nil, "migrate", "sql", "--schema", schema)
	wantResult(t, script, 0, "CREATE TABLE")
	psql := clitest.StartProgram(t, pgtest.Bin(t, "psql"), script.Stdout, nil, "-X", "-v", "ON_ERROR_STOP=1", "-d", url)
	wantResult(t, psql.Wait(), 0, "CREATE TABLE")
	wantResult(t, clitest.Run(t, "", nil, "migrate", "status", "--check", "--database-url", url, "--schema", schema), 0, "is up to date")
}

// The tests with goose and golang-migrate are in e2e/migrations.
func TestMigrateSQLWithoutATransactionNeedsTheCallers(t *testing.T) {
	t.Parallel()
	url, schema := pgtest.URL(t), pgtest.Schema(t)
	script := clitest.Run(t, "", nil, "migrate", "sql", "--no-transaction", "--schema", schema).Stdout
	psql := func(input string) clitest.Result {
		return clitest.StartProgram(t, pgtest.Bin(t, "psql"), input, nil, "-XAt", "-v", "ON_ERROR_STOP=1", "-d", url).Wait()
	}
	status := func() clitest.Result {
		return clitest.Run(t, "", nil, "migrate", "status", "--database-url", url, "--schema", schema)
	}

	wantResult(t, psql(script), 3, "must run inside one transaction")
	wantResult(t, status(), 0, "is not installed")

	wantResult(t, psql("BEGIN;\n"+script+"ROLLBACK;"), 0, "CREATE TABLE")
	wantResult(t, status(), 0, "is not installed")

	// What follows the script in the transaction has the caller's own timeout.
	wantResult(t, psql("BEGIN; SET LOCAL lock_timeout = '77s';\n"+script+"SELECT 'then ' || current_setting('lock_timeout'); COMMIT;"), 0, "then 77s")
	wantResult(t, status(), 0, "is up to date")
}

func TestMigrateWaitsForAScriptThatIsRunning(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	pool := pgtest.PoolAt(t, url)
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(t.Context())
	if _, err := tx.Exec(t.Context(), clitest.Run(t, "", nil, "migrate", "sql", "--no-transaction").Stdout); err != nil {
		t.Fatal(err)
	}

	// The command connects anew each time that it tries for the lock. Without the
	// lock it would run into the script's tables, and fail once they are committed.
	sessions := func() (n int) {
		if err := pool.QueryRow(t.Context(), "SELECT sessions FROM pg_stat_database WHERE datname = current_database()").Scan(&n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	before := sessions()
	migrate := clitest.Start(t, nil, "migrate", "--database-url", url)
	pgtest.Eventually(t, "several tries for the lock", func() bool { return sessions() > before+6 })
	if err := tx.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantResult(t, migrate.Wait(), 0, `schema "outbox"`)
}

func TestMigrateSQLRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"--format flyway":             `--format: want sql or goose, not "flyway"`,
		"--format goose --after -1":   "--after: want a version of 0 or more",
		"--no-transaction --after 99": "version 99 is not between 0 and",
		"--format goose --schema a'b": "a'b",
	} {
		got := clitest.Run(t, "", nil, append([]string{"migrate", "sql"}, strings.Fields(flags)...)...)
		if wantResult(t, got, 1, want); got.Stdout != "" {
			t.Errorf("%s printed a script:\n%s", flags, got.Stdout)
		}
	}
}
