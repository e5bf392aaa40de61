package integration

import (
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// truncate empties every table of the outbox but one, as a test suite does between its tests.
func (f *fixture) truncate(except string) {
	f.t.Helper()
	tables := column[string](f, "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname = $1 AND tablename <> $2", f.schema, except)
	// It may deadlock with a running client, and then the server picks one of them to fail.
	pgtest.Eventually(f.t, "the truncation", func() bool {
		_, err := f.pool.Exec(f.ctx, "TRUNCATE "+strings.Join(tables, ", ")+" RESTART IDENTITY CASCADE")
		return err == nil
	})
}

// hasItsRows fails unless the schema has just the rows that its migrations write, and works.
func (f *fixture) hasItsRows() {
	f.t.Helper()
	latest := f.status().Latest
	equal(f.t, "versions on record", int64(f.rows("pgoutbox_migrations")), latest+1)
	equal(f.t, "the newest of them", scalar[int64](f, "SELECT max(version_id) FROM {schema}.pgoutbox_migrations"), latest)
	equal(f.t, "the version in the settings", scalar[int64](f, "SELECT schema_version FROM {schema}.settings"), latest)
	f.exec("SELECT {schema}.add_message('from sql', 'x', dedup_key => 'once')")
	sequence(f.t, "deliveries", payloads(f.drain("from sql")), "x")
	f.roundTrip()
}

func TestEmptiedTablesAreRestored(t *testing.T) {
	for name, kept := range map[string]string{"all": "", "all but the versions": "pgoutbox_migrations", "all but the settings": "settings"} {
		for by, restore := range map[string]func(*fixture){
			"New":                func(f *fixture) { f.start() },
			"New, not migrating": func(f *fixture) { f.start(pgoutbox.WithAutoMigrate(false)) },
			"many at once": func(f *fixture) {
				var all sync.WaitGroup
				for range 6 {
					all.Go(func() {
						if err := f.migrate(); err != nil {
							f.t.Error(err)
						}
					})
				}
				all.Wait()
			},
		} {
			t.Run(name+"/"+by, func(t *testing.T) {
				long.Cases(t, "all/New", "all/many at once")
				f := setup(t, pgoutbox.WithMaintenance(false))
				f.roundTrip()
				f.truncate(kept)
				restore(f)
				f.hasItsRows()
			})
		}
	}
}

func TestRunningClientOutlivesATruncation(t *testing.T) {
	f := setup(t, oftenMaintained, pgoutbox.WithTopicArchive(topic, time.Hour), pgoutbox.WithLeaseDuration(3*time.Second))
	shared, exclusive := f.record(topic), f.record("ledger")
	f.subscribe(topic)
	f.subscribe("ledger", pgoutbox.WithExclusive())
	for n := 1; n <= 2; n++ {
		f.exec("SELECT {schema}.add_message($1, 'x'), {schema}.add_message('ledger', 'x')", topic)
		shared.wait(t, n)
		exclusive.wait(t, n)
		f.waitDrained()
		f.truncate("")
	}
	pgtest.Eventually(t, "the client's settings to be back", func() bool {
		return f.rows("settings") == 1 && f.rows("topics WHERE archive_for = '1 hour'") == 1
	})
}

func TestSQLAddNeedsNoRowOfSettings(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.truncate("")
	f.exec("SELECT {schema}.add_message($1, 'x', dedup_key => 'once') FROM generate_series(1, 2)", topic)
	sequence(t, "deliveries", payloads(f.drain(topic)), "x")
}

func TestSchemaOnlyDumpsAreRestored(t *testing.T) {
	for _, file := range []string{"testdata/schema-1.sql", "testdata/schema-2.sql"} {
		t.Run(file, func(t *testing.T) {
			script, err := os.ReadFile(file)
			noError(t, err)
			source := inOwnDatabase(t)
			source.psql(string(script))
			f := newFixture(t, pgtest.Database(t), source.schema)
			f.psql(strings.Join(source.dump("--schema-only"), ""))

			equal(t, "status", f.status(), source.status())
			f.start().hasItsRows()
		})
	}
}

func TestEmptiedSchemaThatIsTooNewIsLeftAlone(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec("CREATE OR REPLACE VIEW {schema}.installed_version AS SELECT 99::bigint AS schema_version, 99::bigint AS oldest_client")
	f.truncate("")
	isError(t, f.migrate(), pgoutbox.ErrSchemaTooNew)
	equal(t, "rows written", f.rows("settings")+f.rows("pgoutbox_migrations"), 0)
}
