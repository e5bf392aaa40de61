package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const (
	// usersTimeout is long enough for a quick statement on a loaded machine. A test that
	// sets it has the library take overTimeout.
	usersTimeout = "2s"
	overTimeout  = 2200 * time.Millisecond
)

func queryMode(mode pgx.QueryExecMode) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode }
}

// slowOnce makes the next INSERT statement on a table take overTimeout, unless it is rolled back.
func (f *fixture) slowOnce(table string) {
	f.t.Helper()
	f.exec(fmt.Sprintf(`CREATE TABLE {schema}.slow AS SELECT;
		CREATE FUNCTION {schema}.slow() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN DELETE FROM {schema}.slow; IF FOUND THEN PERFORM pg_sleep(%f); END IF; RETURN NULL; END $$;
		CREATE TRIGGER slow AFTER INSERT ON {schema}.%s EXECUTE FUNCTION {schema}.slow()`, overTimeout.Seconds(), table))
}

// lockBriefly locks a table in the given mode for overTimeout.
func (f *fixture) lockBriefly(table, mode string) {
	f.t.Helper()
	tx := f.begin()
	_, err := tx.Exec(f.ctx, f.sql("LOCK {schema}."+table+" IN "+mode+" MODE"))
	noError(f.t, err)
	unlocked := async(func() error {
		time.Sleep(overTimeout)
		return tx.Rollback(f.ctx)
	})
	f.t.Cleanup(func() { noError(f.t, await(f.t, "the lock to end", unlocked)) })
}

func TestEverythingWorksUnderEachSetting(t *testing.T) {
	t.Parallel()
	slowFlush := func(*fixture) { time.Sleep(overTimeout) }
	for _, c := range []struct {
		setting, value string
		since          int // the first version of PostgreSQL that has it
		// inFlush runs in the first flush, so that a timeout would strike.
		inFlush func(*fixture)
	}{
		{setting: "statement_timeout", value: usersTimeout},
		{setting: "lock_timeout", value: usersTimeout, inFlush: func(f *fixture) { f.lockBriefly("archive", "SHARE") }},
		{setting: "idle_in_transaction_session_timeout", value: usersTimeout, inFlush: slowFlush},
		{setting: "idle_session_timeout", value: usersTimeout, inFlush: slowFlush},
		{setting: "transaction_timeout", value: usersTimeout, since: 17, inFlush: slowFlush},
		{setting: "bytea_output", value: "escape"},
		{setting: "DateStyle", value: "German"},
		{setting: "DateStyle", value: "SQL, DMY"},
		{setting: "DateStyle", value: "Postgres, MDY"},
		{setting: "IntervalStyle", value: "iso_8601"},
		{setting: "IntervalStyle", value: "sql_standard"},
		{setting: "IntervalStyle", value: "postgres_verbose"},
		{setting: "TimeZone", value: "Pacific/Kiritimati"},
		{setting: "TimeZone", value: "America/St_Johns"},
		{setting: "extra_float_digits", value: "-15"},
		{setting: "array_nulls", value: "off"},
		{setting: "standard_conforming_strings", value: "off"},
		{setting: "quote_all_identifiers", value: "on"},
		{setting: "search_path", value: ""},
		{setting: "default_transaction_isolation", value: "serializable"},
		{setting: "client_encoding", value: "LATIN1"},
		{setting: "client_encoding", value: "SJIS"},
	} {
		for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec} {
			t.Run(fmt.Sprint(c.setting, "=", c.value, ", ", mode), func(t *testing.T) {
				long.Cases(t, "statement_timeout=2s, cache statement", "transaction_timeout=2s, cache statement", "bytea_output=escape, exec", "DateStyle=German, exec", "default_transaction_isolation=serializable, cache statement", "client_encoding=LATIN1, exec")
				pgtest.SkipBefore(t, c.since)
				admin := withoutClient(t) // The test's own queries run with the usual settings.
				var log syncBuffer
				f := admin.withPool(queryMode(mode), runtimeParam(c.setting, c.value)).start(
					pgoutbox.WithLogger(zerolog.New(&log).Level(zerolog.WarnLevel)), pgoutbox.WithRetry(retryLater), oftenMaintained,
					pgoutbox.WithTopicArchive(topic, 36*time.Hour), pgoutbox.WithTopicExpiration(topic, 49*time.Hour+time.Microsecond))
				if c.setting == "statement_timeout" {
					admin.slowOnce("archive")
				}
				f.tour(func() {
					if c.inFlush != nil {
						c.inFlush(admin)
					}
				})

				noError(t, f.Health().Err())
				for line := range strings.Lines(log.String()) {
					if !strings.Contains(line, "will be retried") && !strings.Contains(line, "messages expired") && !strings.Contains(line, "client_encoding") {
						t.Errorf("logged: %s", line)
					}
				}
			})
		}
	}
}

// pgx prepares a statement the first time that a connection is to run it, and that too waits for locks.
func TestUsersTimeoutsSpareAStatementThatIsNewToItsConnection(t *testing.T) {
	t.Parallel()
	calls := map[string]func(*fixture) error{
		"a claim": func(f *fixture) error {
			f.AddFlusher(topic, pgoutbox.NewNopFlusher())
			_, err := f.ProcessMessages(f.ctx, topic)
			return err
		},
		"several statements": func(f *fixture) error {
			_, err := f.HasWork(f.ctx, topic)
			return err
		},
		"one statement": func(f *fixture) error { return f.Pause(f.ctx, topic) },
	}
	for _, setting := range []string{"lock_timeout", "statement_timeout"} {
		for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeDescribeExec} {
			t.Run(fmt.Sprint(setting, ", ", mode), func(t *testing.T) {
				long.Cases(t, "lock timeout, cache statement")
				admin := setup(t)
				clients, results := map[string]*fixture{}, map[string]<-chan error{}
				for name := range calls {
					clients[name] = admin.withPool(queryMode(mode), runtimeParam(setting, usersTimeout)).start(pgoutbox.WithMaintenance(false))
				}
				admin.lockBriefly("topics", "ACCESS EXCLUSIVE")
				for name, call := range calls {
					results[name] = async(func() error { return call(clients[name]) })
				}
				for name, result := range results {
					if err := await(t, name, result); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
			})
		}
	}
}

// tour adds, drains, retries, holds a lease, expires and reads statistics, and checks each value that comes back.
func (f *fixture) tour(inFirstFlush func()) {
	t := f.t
	const binary = "\x00\xff'\\x41"
	headers, began := map[string]string{"h": `"\`}, time.Now().Add(-time.Minute)
	lastDay := time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte(binary), Headers: headers})
	f.add(topic, append(keyed("NULL", "fails", "behind"), plain("plain")...)...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("last day"), DeliverAt: lastDay}, unique("once")[0])
	noError(t, f.AcquireTopic(f.ctx, topic))

	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		if _, err := ctx.Tx().Exec(ctx, "SELECT"); err != nil { // The user's settings are back from here on.
			return err
		}
		inFirstFlush()
		return nil
	})
	_, err := f.ProcessMessages(f.ctx, topic, pgoutbox.WithBatchSize(1))
	noError(t, err)
	f.failOnce(topic, fmt.Errorf("%w: 5 €", errBoom), "fails")

	stats := f.statsOf(topic)
	equal(t, "ttl", stats.TTL, 49*time.Hour+time.Microsecond)
	equal(t, "delayed, retrying and held back", fmt.Sprint(stats.Delayed.N, stats.Retrying.N, stats.HeldBack.N), "1 1 1")
	equal(t, "there is a holder", stats.Holder != nil, true)
	timeBetween(t, "the first failure", stats.StuckKeys[0].Since, began, time.Now().Add(time.Minute))
	equal(t, "the error is kept", strings.HasPrefix(stats.StuckKeys[0].LastError, "boom: 5 "), true)
	pending := f.peekAt(pgoutbox.PeekFilter{Topic: topic})
	equal(t, "the last day", pending[len(pending)-1].DueAt.UTC(), lastDay)

	f.retryNow("NULL")
	sequence(t, "after the retry", payloads(f.drain(topic)), "fails", "behind")
	equal(t, "replayed", f.replay(pgoutbox.ReplayFilter{Topic: topic, From: began}), 5)
	replayed := f.drain(topic)
	sameSet(t, "the archive", payloads(replayed), binary, "plain", "once", "fails", "behind")
	equal(t, "headers", maps.Equal(replayed[0].Headers, headers) && replayed[1].Headers == nil, true)
	timeBetween(t, "the time of adding", replayed[0].InsertedAt.Time, began, time.Now().Add(time.Minute))
	noError(t, f.ReleaseTopic(f.ctx, topic))

	f.add("stale", plain("old")...)
	noError(t, f.SetExpiration(f.ctx, "stale", time.Millisecond))
	pgtest.Eventually(t, "the expiry", func() bool { return f.countExpired("stale") == 1 })
}

func TestFlusherAndItsDeferredTriggersSeeTheUsersSettings(t *testing.T) {
	f := withoutClient(t, runtimeParam("statement_timeout", "7min"), runtimeParam("DateStyle", "German"), runtimeParam("bytea_output", "escape")).
		start(pgoutbox.WithTopicArchive(topic, never))
	const settings = "concat_ws(' ', current_setting('statement_timeout'), current_setting('DateStyle'), current_setting('bytea_output'), current_setting('enable_sort'))"
	f.exec(`CREATE TABLE {schema}.effects (seen text); CREATE TABLE {schema}.at_commit (seen text);
		CREATE FUNCTION {schema}.note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO {schema}.at_commit SELECT ` + settings + `; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON {schema}.effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {schema}.note()`)
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		_, err := ctx.Tx().Exec(ctx, f.sql("INSERT INTO {schema}.effects SELECT "+settings))
		return err
	})
	f.process(topic)
	for _, table := range []string{"effects", "at_commit"} {
		sequence(t, table, column[string](f, "SELECT seen FROM {schema}."+table), "7min German, DMY escape on")
	}
}

func TestMigrationOutlastsTheUsersTimeout(t *testing.T) {
	f := inOwnDatabase(t)
	f.exec(fmt.Sprintf(`CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(%f); END $$;
		CREATE EVENT TRIGGER slow ON ddl_command_end WHEN TAG IN ('CREATE SEQUENCE') EXECUTE FUNCTION slow()`, overTimeout.Seconds()))
	f.exec(`DO $$ BEGIN
		IF current_setting('transaction_timeout', true) IS NOT NULL THEN
			EXECUTE format('ALTER DATABASE %I SET transaction_timeout = ''` + usersTimeout + `''', current_database());
		END IF; END $$`)
	f.withPool(runtimeParam("statement_timeout", usersTimeout), runtimeParam("idle_in_transaction_session_timeout", usersTimeout)).start().roundTrip()
}

// The server refuses to write the batch to a temporary file, and only a superuser may change that.
// work_mem is not tiny, since a claim reads pg_locks, which the other tests on this server fill.
func TestBatchThatCanNeverCommitGetsSmaller(t *testing.T) {
	const messages = 64
	f := withoutClient(t, runtimeParam("work_mem", "4MB"), runtimeParam("temp_file_limit", "0")).start(pgoutbox.WithTopicArchive(topic, never))
	f.clone(f.add(topic, plain(strings.Repeat("x", 250_000))...)[0], messages-1)
	flushed, failures := f.record(topic), 0
	for f.pending() > 0 {
		if _, err := f.ProcessMessages(f.ctx, topic); err != nil {
			mentions(t, err, "temp_file_limit")
			failures++
			atMost(t, "batches that were lost", failures, 8)
		}
	}
	atLeast(t, "batches that were lost", failures, 2)
	equal(t, "archived", f.rows("archive"), messages)
	atMost(t, "deliveries", len(flushed.messages()), 4*messages)
}

func TestAddInAReadOnlyTransactionOnlyFails(t *testing.T) {
	f := withoutClient(t, poolSize(1)).start(pgoutbox.WithMaintenance(false))
	replica := f.withPool(func(c *pgxpool.Config) {
		readOnly, err := pgxpool.ParseConfig(f.url + "&default_transaction_read_only=on")
		noError(t, err)
		*c = *readOnly
	})
	opened := f.pool.Stat().NewConnsCount()
	for pool, mode := range map[*pgxpool.Pool]pgx.TxAccessMode{f.pool: pgx.ReadOnly, replica.pool: ""} {
		mentions(t, pgx.BeginTxFunc(f.ctx, pool, pgx.TxOptions{AccessMode: mode}, func(tx pgx.Tx) error {
			return f.AddMessages(f.ctx, tx, topic, plain("a"))
		}), "read-only")
	}
	f.roundTrip()
	equal(t, "connections opened since", f.pool.Stat().NewConnsCount()-opened, 0)
}

func TestAddOnAConnectionThatIsReadOnlyInItselfDiscardsIt(t *testing.T) {
	f := withoutClient(t, poolSize(1)).start(pgoutbox.WithMaintenance(false))
	f.exec("SET default_transaction_read_only = on")
	mentions(t, f.tryAdd(topic, plain("a")), "read-only")
	f.roundTrip()
}
