package integration

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// These tests have databases of their own, since a build waits for every transaction in its database.

const searchIndexes = "{schema}.dead_by_event, {schema}.dead_by_key, {schema}.archive_by_event, {schema}.archive_by_key"

// validSearchIndexes counts them.
func (f *fixture) validSearchIndexes() int {
	f.t.Helper()
	return scalar[int](f, `SELECT count(*) FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
		WHERE i.indisvalid AND c.relname ~ '^(dead|archive)_by_(event|key)$'`)
}

// holdUpBuilds opens a transaction with a snapshot, which a build waits for before it ends.
func (f *fixture) holdUpBuilds() pgx.Tx {
	f.t.Helper()
	tx := f.begin()
	_, err := tx.Exec(f.ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	noError(f.t, err)
	return tx
}

func (f *fixture) waitBuilds(n int) {
	f.t.Helper()
	pgtest.Eventually(f.t, "the builds of indexes", func() bool {
		return n == scalar[int](f, "SELECT count(*) FROM pg_stat_progress_create_index WHERE datname = current_database() AND phase LIKE 'waiting for old%'")
	})
}

func TestUpgradeOfLargeTablesIsIndexedOnceByManyMigrators(t *testing.T) {
	t.Parallel()
	for _, through := range []string{"direct", "PgBouncer"} {
		t.Run(through, func(t *testing.T) {
			long.Cases(t, "direct")
			f := inOwnDatabase(t)
			script, err := pgoutbox.MigrationSQL(0)
			noError(t, err)
			second, err := pgoutbox.MigrationSQL(1)
			noError(t, err)
			f.psql(script[:len(script)-len(second)])
			f.exec(`INSERT INTO outbox.archive (id, inserted_at, event_id, lane, topic, key, payload)
				SELECT n, now(), gen_random_uuid(), 4, 'orders', 'k', convert_to(repeat('x', 1500), 'UTF8') FROM generate_series(1, 6000) n`)

			migrator := f.withPool(runtimeParam("statement_timeout", "200"), runtimeParam("lock_timeout", "50"))
			if through == "PgBouncer" {
				migrator = newFixture(t, pgtest.PgBouncer(t, f.url), f.schema, queryMode(pgx.QueryExecModeExec))
			}
			old := f.holdUpBuilds()
			migrations := []<-chan error{async(migrator.migrate), async(migrator.migrate), async(migrator.migrate)}
			f.waitBuilds(1)
			quiet(t, "end of a migration", migrations[0])
			noError(t, old.Rollback(f.ctx))
			for _, done := range migrations {
				noError(t, await(t, "a migration", done))
			}
			equal(t, "valid indexes", f.validSearchIndexes(), 4)
		})
	}
}

func TestClientWorksAndClosesWhileItBuildsIndexes(t *testing.T) {
	f := inOwnDatabase(t)
	noError(t, f.migrate())
	f.exec("DROP INDEX " + searchIndexes)
	old := f.holdUpBuilds()

	first, places := f.scattered()
	f.waitBuilds(1)
	first.roundTrip()
	for name, filter := range byContent {
		sequence(t, "with no index, by "+name, whereabouts(first.find(filter)), places...)
	}
	noError(t, first.Close(f.ctx))
	f.waitBuilds(0)
	equal(t, "invalid leftovers", scalar[int](f, "SELECT count(*) FROM pg_index WHERE NOT indisvalid"), 1)

	noError(t, old.Rollback(f.ctx))
	f.start()
	pgtest.Eventually(t, "the next client to build them", func() bool { return f.validSearchIndexes() == 4 })
}

func TestMigrateLeavesAPersonsBuildOfAnIndexAlone(t *testing.T) {
	f := inOwnDatabase(t)
	noError(t, f.migrate())
	f.exec("DROP INDEX outbox.dead_by_event")
	old := f.holdUpBuilds()
	built := async(func() error {
		_, err := f.pool.Exec(f.ctx, "CREATE INDEX CONCURRENTLY dead_by_event ON outbox.dead (event_id)")
		return err
	})
	f.waitBuilds(1)
	const oid = "SELECT 'outbox.dead_by_event'::regclass::oid"
	theirs := scalar[uint32](f, oid)

	migrated := async(f.migrate)
	quiet(t, "end of the migration", migrated)
	noError(t, old.Rollback(f.ctx))
	noError(t, await(t, "their build", built))
	noError(t, await(t, "the migration", migrated))
	equal(t, "the index", scalar[uint32](f, oid), theirs)
}

func TestWhoeverMayNotBuildIndexesStillMigratesAndFinds(t *testing.T) {
	t.Parallel()
	primary := pgtest.Server(t, localpg.Config{})
	f := newFixture(t, primary.URL(), "outbox").start()
	f.deadWith(topic, "refused", wanted("it"))
	f.exec("DROP INDEX " + searchIndexes + "; CREATE ROLE reader; GRANT USAGE ON SCHEMA outbox TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA outbox TO reader")
	standby, err := primary.StartStandby(context.Background(), "standby")
	noError(t, err)
	t.Cleanup(func() { noError(t, standby.Stop()) })

	for name, other := range map[string]*fixture{"a reader": f.withPool(runtimeParam("role", "reader")), "a standby": newFixture(t, standby.URL(), "outbox")} {
		noError(t, other.migrate())
		sequence(t, name, whereabouts(other.start(pgoutbox.WithMaintenance(false)).find(byContent["event id"])), "orders dead it")
	}
	equal(t, "valid indexes", f.validSearchIndexes(), 0)
}
