package main_test

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestOnlyMigrateRestoresTheRowsOfAnEmptiedSchema(t *testing.T) {
	t.Parallel()
	for name, empty := range map[string]func(*site){
		"every table truncated": func(s *site) {
			s.exec(`DO $$ BEGIN
				EXECUTE (SELECT 'TRUNCATE ' || string_agg('{schema}.' || tablename, ', ') FROM pg_tables WHERE schemaname = '{schema}');
			END $$`)
		},
		"only the settings":   func(s *site) { s.exec("TRUNCATE {schema}.settings") },
		"only the migrations": func(s *site) { s.exec("TRUNCATE {schema}.pgoutbox_migrations") },
		"a schema-only dump": func(s *site) {
			dump := clitest.StartProgram(s.t, pgtest.Bin(s.t, "pg_dump"), "", nil, "--schema-only", "--schema", s.schema, s.url).Wait()
			wantResult(s.t, dump, 0, "CREATE TABLE")
			s.exec("DROP SCHEMA {schema} CASCADE")
			wantResult(s.t, clitest.StartProgram(s.t, pgtest.Bin(s.t, "psql"), dump.Stdout, nil, "-X", "-v", "ON_ERROR_STOP=1", s.url).Wait(), 0, "CREATE TABLE")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pgoutbox.WithMaintenance(false))
			empty(s)
			s.refuses("stats").says("lacks the rows", "pgoutbox migrate")
			s.doctor().finds("schema", "failure", "lacks the rows", "pgoutbox migrate --schema "+s.schema)
			s.refuses("migrate", "status", "--check").says("lacks the rows")
			s.run("migrate", "status", "--json").says(`"rows_missing":true`)

			s.run("migrate").says("Restored the rows")
			s.doctor().finds("schema", "ok")
			s.run("migrate", "status", "--check").says("is up to date")
		})
	}
}
