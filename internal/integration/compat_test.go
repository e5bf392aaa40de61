package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var writeDump = flag.Bool("write-dump", false, "write testdata/schema-N.sql for the latest schema version")

// century outlasts the dumps, so that nothing in them comes due or expires.
const century = 100 * 365 * 24 * time.Hour

var dumpedEvent = uuid.MustParse("0190a000-0000-7000-8000-000000000001")

// fillEveryTable leaves messages in every state, and a consumer that crashed.
func (f *fixture) fillEveryTable() {
	f = f.start(pgoutbox.WithTopicArchive("events", century), pgoutbox.WithTopicExpiration("events", century),
		pgoutbox.WithDeadRetention(century), pgoutbox.WithDedupWindow(century), pgoutbox.WithInboxRetention(century),
		pgoutbox.WithTopicRetry("events", pgoutbox.RetryPolicy{BaseDelay: century, MaxDelay: century}))
	f.bury("events", plain("dead")...)
	f.add("events", append(keyed("stuck", "retrying", "held back"), unique("archived")...)...)
	f.failOnce("events", errBoom, "retrying")
	f.add("events",
		pgoutbox.MessageOpts{Payload: []byte("\x00\xff"), EventID: dumpedEvent, Key: "k", Headers: map[string]string{"h": "é"}},
		pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 3},
		pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: century, ReplaceKey: "reminder"})
	_, err := f.handle("billing", dumpedEvent, doNothing)
	noError(f.t, err)
	noError(f.t, f.AcquireTopic(f.ctx, "ledger"))
	f.add("ledger", plain("first", "second")...)
	noError(f.t, f.Close(f.ctx))

	f.add(topic, plain("poison")...)
	for f.rows("suspects") == 0 {
		_, code := f.runChild("crash on poison")
		equal(f.t, "exit code", code, crashed)
	}
	// What is left of a detached call whose client died, once its time is up.
	f.exec("INSERT INTO {schema}.calls SELECT message_id, 1, 1, now(), lane, topic, key FROM {schema}.holds")
	f.exec("INSERT INTO {schema}.pattern_consumers SELECT id, 'tenant.*', 'tenant.%', 1, 100 FROM {schema}.sessions")
	f.exec("INSERT INTO {schema}.pauses VALUES ('ledger', now()) ON CONFLICT DO NOTHING")
	f.exec("INSERT INTO {schema}.departures VALUES (true, 'tenant.%', now()) ON CONFLICT DO NOTHING")
}

// TestLatestSchemaHasADump keeps a dump of each schema version in testdata, for later migrations to be tested on.
// After adding a migration, run:
//
//	go test -run TestLatestSchemaHasADump ./internal/integration -write-dump
//
// Never rewrite the dump of a version that has been released.
func TestLatestSchemaHasADump(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	file := fmt.Sprintf("testdata/schema-%d.sql", f.status().Latest)
	if !*writeDump {
		if _, err := os.Stat(file); err != nil {
			t.Fatalf("%v; run: go test -run %s ./internal/integration -write-dump", err, t.Name())
		}
		return
	}
	f.fillEveryTable()
	for _, table := range column[string](f, "SELECT tablename FROM pg_tables WHERE schemaname = $1", f.schema) {
		equal(t, table+" has rows", f.rows(table) > 0, true)
	}
	// Newer servers add settings that older ones do not know.
	lines := slices.DeleteFunc(f.dump("--column-inserts"), func(line string) bool { return strings.HasPrefix(line, "SET transaction_timeout") })
	header := "-- Written by: go test -run " + t.Name() + " ./internal/integration -write-dump\n"
	noError(t, os.MkdirAll("testdata", 0o755))
	noError(t, os.WriteFile(file, []byte(header+strings.Join(lines, "")), 0o644))
}

func TestDumpedSchemasAreMigratedAndDrained(t *testing.T) {
	files, err := filepath.Glob("testdata/schema-*.sql")
	noError(t, err)
	equal(t, "there are dumps", len(files) > 0, true)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			script, err := os.ReadFile(file)
			noError(t, err)
			f := inOwnDatabase(t)
			f.psql(string(script))
			f = f.start()

			// A schema changed in place, with no new migration, shows here.
			fresh := newFixture(t, pgtest.Database(t), f.schema)
			noError(t, fresh.migrate())
			sequence(t, "the schema, beside a fresh one", f.dump("--schema-only"), fresh.dump("--schema-only")...)

			equal(t, "ids of a repeat", len(f.add("events", unique("archived")...)), 0)
			ran, err := f.handle("billing", dumpedEvent, doNothing)
			noError(t, err)
			equal(t, "the inbox ran a repeat", ran, false)
			equal(t, "replayed", f.replay(pgoutbox.ReplayFilter{Topic: "events"}), 1)
			equal(t, "redriven", f.redrive(pgoutbox.DeadFilter{Topic: "events"}), 1)
			f.add("events", keyed("stuck", "new")...)

			got := f.drain("events")
			sameSet(t, "deliveries", payloads(got), "urgent", "\x00\xff", "archived", "dead")
			keyed := got[slices.Index(payloads(got), "\x00\xff")]
			equal(t, "fields", fmt.Sprint(keyed.EventID, keyed.Key, keyed.Headers), fmt.Sprint(dumpedEvent, "k", map[string]string{"h": "é"}))
			_, err = f.RetryNow(f.ctx, "events", "stuck")
			noError(t, err)
			sequence(t, "the stuck key", payloads(f.drain("events")), "retrying", "held back", "new")
			sequence(t, "the crashed consumer's topic", payloads(f.drain(topic)), "poison")

			f.record("ledger")
			_, err = f.ProcessMessages(f.ctx, "ledger")
			isError(t, err, pgoutbox.ErrExclusiveLeaseRequired)
			noError(t, f.AcquireTopic(f.ctx, "ledger"))
			sequence(t, "the exclusive topic", payloads(f.drain("ledger")), "first", "second")
			equal(t, "pending, since it is delayed", f.pending(), 1)
		})
	}
}

func TestRoleKeepsWorkingAfterAnUpgrade(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	noError(t, err)
	f := inOwnDatabase(t)
	f.psql(string(script))
	role := pgtest.Schema(t) // a name that no other test has
	f.exec(strings.ReplaceAll(`CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role};
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role};
		GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA {schema} TO {role}`, "{role}", role))
	t.Cleanup(func() { f.exec("DROP OWNED BY " + role + "; DROP ROLE " + role) })
	noError(t, f.migrate())

	worker := f.withPool(runtimeParam("role", role)).start()
	worker.roundTrip()
	_, err = worker.RetryNow(f.ctx, "events", "stuck")
	noError(t, err)
	worker.add(topic, reminder("a", "a1"))
	equal(t, "found", worker.cancel("a"), true)
}

func TestGrantsOnFunctionsSurviveAnUpgrade(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	noError(t, err)
	f := inOwnDatabase(t)
	f.psql(string(script))
	role := pgtest.Schema(t)
	f.exec(`CREATE ROLE ` + role + `; REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {schema} FROM PUBLIC;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO ` + role + `; GRANT USAGE ON SCHEMA {schema} TO ` + role + `;
		ALTER FUNCTION {schema}.add_message(text, bytea, text, jsonb, uuid, interval, timestamptz, integer, text, text)
		SECURITY DEFINER SET search_path = pg_catalog, "a=b", pg_temp SET lock_timeout = '1min';
		CREATE FUNCTION {schema}.wake(own text) RETURNS void LANGUAGE sql AS ''; REVOKE ALL ON FUNCTION {schema}.wake(text) FROM PUBLIC`)
	const altered = `SELECT concat(prosecdef, proconfig) FROM pg_proc
		WHERE pronamespace = '{schema}'::regnamespace AND (prosecdef OR proconfig IS NOT NULL) AND proname <> 'move_replace_key'`
	before := scalar[string](f, altered)
	t.Cleanup(func() { f.exec("DROP OWNED BY " + role + "; DROP ROLE " + role) })
	noError(t, f.migrate())

	callable := func(role string) []string {
		return column[string](f, `SELECT proname::text FROM pg_proc
			WHERE pronamespace = '{schema}'::regnamespace AND has_function_privilege($1, oid, 'EXECUTE')`, role)
	}
	everyones := []string{"move_replace_key", "set_local", "try_remove"}
	sameSet(t, "the role's functions", callable(role),
		slices.Concat(everyones, slices.Repeat([]string{"add_message"}, 8), []string{"cancel_message", "check_token", "wake"})...)
	sameSet(t, "everyone's", callable("public"), everyones...)
	sequence(t, "what ALTER FUNCTION had set, on both forms for bytea and on cancel_message", column[string](f, altered), before, before, before)

	producer := f.withPool(runtimeParam("role", role)) // It has no right to any table.
	producer.addInSQL(`'orders', '{}'::json`)
	producer.addInSQL(`'orders', '{}'::json, delay => '1h', replace_key => 'a'`)
	equal(t, "found", scalar[bool](producer, "SELECT {schema}.cancel_message('orders', 'a')"), true)
}

func TestNewerSchemaWorksOrIsRefusedClearly(t *testing.T) {
	f := setup(t)
	latest := f.status().Latest
	f.exec("INSERT INTO {schema}.pgoutbox_migrations (version_id, is_applied) VALUES ($1, true)", latest+1)
	f.exec("UPDATE {schema}.settings SET schema_version = $1", latest+1)
	equal(t, "status", f.status(), pgoutbox.SchemaStatus{Current: latest + 1, Latest: latest})
	f.start().roundTrip()

	f.exec("UPDATE {schema}.settings SET oldest_client = schema_version")
	isError(t, f.migrate(), pgoutbox.ErrSchemaTooNew)
	for _, migrate := range []bool{true, false} {
		_, err := pgoutbox.New(f.ctx, f.pool, pgoutbox.WithSchema(f.schema), pgoutbox.WithAutoMigrate(migrate))
		isError(t, err, pgoutbox.ErrSchemaTooNew)
		mentions(t, err, f.schema, fmt.Sprint(latest+1))
	}
}

func TestFunctionKeepsItsRoleThroughAnUpgradeByItsOwner(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	noError(t, err)
	f, owner := inOwnDatabase(t), pgtest.Schema(t)
	database := scalar[string](f, "SELECT current_database()")
	f.exec(fmt.Sprintf("CREATE ROLE %[1]s; CREATE ROLE %[1]s_writer ROLE %[1]s; GRANT CREATE ON DATABASE %s TO %[1]s", owner, database))
	f.psql("SET ROLE " + owner + ";\n" + string(script))
	f.exec("ALTER FUNCTION {schema}.wake SET role = " + owner + "_writer")

	noError(t, f.withPool(runtimeParam("role", owner)).migrate())
	sequence(t, "the function's settings", column[string](f, "SELECT unnest(proconfig) FROM pg_proc WHERE oid = '{schema}.wake'::regproc"), "role="+owner+"_writer")
}

func TestNewFunctionsGetNoMoreRightsThanTheirModels(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	noError(t, err)
	f, role := inOwnDatabase(t), pgtest.Schema(t)
	f.psql(string(script))
	f.exec(strings.NewReplacer("{role}", role,
		"{function}", "{schema}.add_message(text, text, text, jsonb, uuid, interval, timestamptz, integer, text, text)",
	).Replace(`CREATE ROLE {role}_owner; CREATE ROLE {role}_outsider;
		ALTER FUNCTION {function} SECURITY DEFINER; ALTER FUNCTION {function} OWNER TO {role}_owner;
		REVOKE ALL ON FUNCTION {function} FROM PUBLIC; ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO {role}_outsider`))
	noError(t, f.migrate())

	sameSet(t, "the functions that run as their owner, and whether an outsider may call them", column[string](f, `
		SELECT concat_ws(' ', proname, proargtypes[1]::regtype, proowner::regrole, has_function_privilege($1, oid, 'EXECUTE'))
		FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace AND prosecdef`, role+"_outsider"),
		"add_message text "+role+"_owner f", "add_message text "+role+"_owner f", "cancel_message text "+role+"_owner f")
}
