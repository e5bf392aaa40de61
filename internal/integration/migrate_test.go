package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func (f *fixture) migrate() error {
	return pgoutbox.Migrate(f.ctx, f.pool, pgoutbox.WithSchema(f.schema))
}

func (f *fixture) status() pgoutbox.SchemaStatus {
	f.t.Helper()
	status, err := pgoutbox.MigrationStatus(f.ctx, f.pool, pgoutbox.WithSchema(f.schema))
	noError(f.t, err)
	return status
}

// psql runs a script on the fixture's database.
func (f *fixture) psql(script string) {
	f.t.Helper()
	cmd := exec.CommandContext(f.ctx, pgtest.Bin(f.t, "psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", f.url)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		f.t.Fatalf("psql: %v\n%s", err, output)
	}
}

// dump returns the lines of pg_dump's script for the schema, less comments and psql commands, which vary.
func (f *fixture) dump(args ...string) []string {
	f.t.Helper()
	args = append(args, "--no-owner", f.sql("--schema={schema}"), f.url)
	output, err := exec.CommandContext(f.ctx, pgtest.Bin(f.t, "pg_dump"), args...).Output()
	noError(f.t, err)
	var lines []string
	for line := range strings.Lines(string(output)) {
		if line != "\n" && !strings.HasPrefix(line, "--") && !strings.HasPrefix(line, `\`) {
			lines = append(lines, line)
		}
	}
	return lines
}

// roundTrip checks that the fixture's schema works.
func (f *fixture) roundTrip() {
	f.t.Helper()
	noError(f.t, f.AcquireTopic(f.ctx, "round trip"))
	f.add("round trip", everyKind("d")...)
	f.addInSQL("'round trip', 'from SQL'")
	equal(f.t, "deliveries", len(f.drain("round trip")), 5)
}

func TestManyClientsMigrateAnEmptyDatabaseAtOnce(t *testing.T) {
	f := inOwnDatabase(t)
	start := make(chan struct{})
	var starts []<-chan error
	for range 16 {
		pool := f.withPool(poolSize(1)).pool
		noError(t, pool.Ping(f.ctx))
		starts = append(starts, async(func() error {
			<-start
			client, err := pgoutbox.New(f.ctx, pool)
			if err != nil {
				return err
			}
			return client.Close(f.ctx)
		}))
	}
	close(start)
	for _, done := range starts {
		noError(t, await(t, "a client", done))
	}
	equal(t, "most runs of one migration", scalar[int](f, "SELECT count(*) FROM outbox.pgoutbox_migrations GROUP BY version_id ORDER BY 1 DESC"), 1)
	equal(t, "tables outside the default schema", scalar[int](f, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), 0)
	f.start().roundTrip()
}

func TestSchemaNamesKeepTheirCaseAndMayBeKeywords(t *testing.T) {
	f := inOwnDatabase(t)
	for _, name := range []string{"MyOutbox", "myoutbox", "order", "public", "messages", "_" + strings.Repeat("s", 62)} {
		instance := *f
		instance.schema = name
		instance.start().roundTrip()
		equal(t, "pending in "+name, instance.pending(), 1)
	}
}

func TestAnotherLibrarysTableIsRefusedAndLeftAlone(t *testing.T) {
	f := bare(t)
	f.exec("CREATE SCHEMA {schema}; CREATE TABLE {schema}.messages (id int); INSERT INTO {schema}.messages VALUES (1)")
	before := f.dump()
	_, err := pgoutbox.New(f.ctx, f.pool, pgoutbox.WithSchema(f.schema))
	isError(t, err, pgoutbox.ErrForeignSchema)
	mentions(t, err, f.schema, "messages")
	isError(t, f.migrate(), pgoutbox.ErrForeignSchema)
	sequence(t, "the schema", f.dump(), before...)
}

func TestMigrateSharesASchemaWithOtherTables(t *testing.T) {
	f := bare(t)
	f.exec("CREATE SCHEMA {schema}; CREATE TABLE {schema}.goose_db_version (version_id int); INSERT INTO {schema}.goose_db_version VALUES (99)")
	equal(t, "version before", f.status().Current, 0)
	for range 2 {
		noError(t, f.migrate())
		status := f.status()
		equal(t, "up to date", status.Current == status.Latest && status.Latest > 0, true)
	}
	noError(t, f.pool.Ping(f.ctx))
	f.start().roundTrip()
}

func TestClientWithoutAutoMigrateCatchesUp(t *testing.T) {
	f := bare(t).start(pgoutbox.WithAutoMigrate(false), pgoutbox.WithTopicExpiration("stale", tick), oftenMaintained)
	flusher := f.record(topic)
	f.subscribe(topic)
	_, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "igrate")
	equal(t, "version", f.status().Current, 0)
	equal(t, "schemas made", scalar[int](f, "SELECT count(*) FROM pg_namespace WHERE nspname = $1", f.schema), 0)

	noError(t, f.migrate())
	f.add(topic, plain("a")...)
	f.add("stale", plain("b")...)
	f.waitDrained()
	sequence(t, "deliveries", flusher.payloads(), "a")
	f.roundTrip()
}

func TestMigrationSQLGivesTheSameSchemaAsMigrate(t *testing.T) {
	migrated := inOwnDatabase(t)
	scripted := newFixture(t, pgtest.Database(t), "Order")
	migrated.schema = scripted.schema
	noError(t, migrated.migrate())
	script, err := pgoutbox.MigrationSQL(0, pgoutbox.WithSchema(scripted.schema))
	noError(t, err)
	scripted.psql(script)

	sequence(t, "the schema", scripted.dump("--schema-only"), migrated.dump("--schema-only")...)
	equal(t, "status", scripted.status(), migrated.status())
	scripted.start().roundTrip()

	rest, err := pgoutbox.MigrationSQL(migrated.status().Latest, pgoutbox.WithSchema(scripted.schema))
	noError(t, err)
	scripted.psql(rest)
	equal(t, "status after an empty script", scripted.status(), migrated.status())
}

// nextMigration returns the real migrations and one more, which has their lock timeout and then runs statement.
func (f *fixture) nextMigration(statement string) func() error {
	f.t.Helper()
	entries, err := os.ReadDir("../../migrations")
	noError(f.t, err)
	files := fstest.MapFS{}
	var timeout []byte
	for _, entry := range entries {
		text, err := os.ReadFile("../../migrations/" + entry.Name())
		noError(f.t, err)
		files[entry.Name()] = &fstest.MapFile{Data: text}
		timeout = regexp.MustCompile(`(?m)^SET LOCAL lock_timeout.*\n`).Find(text)
		equal(f.t, entry.Name()+" sets a lock timeout", timeout != nil, true)
	}
	files[fmt.Sprintf("%05d_next.sql", len(entries)+1)] = &fstest.MapFile{Data: fmt.Appendf(nil, "-- +goose Up\n%s%s\n", timeout, statement)}

	name, _ := dbwrap.NewSchema(f.schema)
	migrations, err := schema.Load(files, name)
	noError(f.t, err)
	return func() error { return migrations.Apply(f.ctx, dbwrap.New(f.pool, name)) }
}

func TestProducersKeepCommittingWhileAMigrationMeetsASlowFlush(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("slow")...)
	flush := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", flush.entered)
	noError(t, f.migrate())

	migrated := async(f.nextMigration("ALTER TABLE outbox.messages ADD COLUMN extra int;"))
	for range 2 {
		f.waitBlocked()
		noError(t, await(t, "an add", async(func() error { return f.tryAdd(topic, plain("x")) })))
	}
	flush.open()
	noError(t, await(t, "the pass", done))
	noError(t, await(t, "the migration", migrated))
	status := f.status()
	equal(t, "version", status.Current, status.Latest+1)
	sequence(t, "deliveries", payloads(f.drain(topic)), "x", "x")
}

// The check for another library's tables, and the doctor, go by this list.
func TestRelationsAreAllThatTheMigrationsCreate(t *testing.T) {
	f := setup(t)
	script, err := pgoutbox.MigrationSQL(0, pgoutbox.WithSchema(f.schema))
	noError(t, err)
	sameSet(t, "relations", schema.Relations(script), column[string](f, `SELECT relname::text FROM pg_class
		WHERE relnamespace = '{schema}'::regnamespace AND relkind NOT IN ('i', 'c') AND relname <> 'pgoutbox_migrations_id_seq'`)...)
}
