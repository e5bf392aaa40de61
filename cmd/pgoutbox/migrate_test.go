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
