package integration

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var retained = []string{"dead", "archive", "dedup", "inbox"}

// retainOne puts one row in each of the retained tables.
func (f *fixture) retainOne() {
	f.t.Helper()
	f.bury(topic, plain("dead")...)
	f.add(topic, unique(uuid.NewString())...)
	f.drain(topic)
	_, err := f.handle("billing", uuid.New(), doNothing)
	noError(f.t, err)
}

// age moves every time in a table back.
func (f *fixture) age(table string, by time.Duration) {
	f.t.Helper()
	changes := scalar[string](f, `SELECT string_agg(format('%1$I = %1$I - $1::interval', attname), ', ') FROM pg_attribute
		WHERE attrelid = ('{schema}.' || $1)::regclass AND atttypid = 'timestamptz'::regtype`, table)
	f.exec("UPDATE {schema}."+table+" SET "+changes, by)
}

func TestRetentionClearsOnlyWhatIsOldEnough(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		opts []pgoutbox.OutboxOpt
		kept map[string]time.Duration
	}{
		"defaults": {nil, map[string]time.Duration{"dead": 30 * day, "archive": 2 * day, "dedup": day, "inbox": 7 * day}},
		"adjusted": {
			[]pgoutbox.OutboxOpt{pgoutbox.WithDeadRetention(90 * day), pgoutbox.WithDedupWindow(3 * day), pgoutbox.WithInboxRetention(day)},
			map[string]time.Duration{"dead": 90 * day, "archive": 2 * day, "dedup": 3 * day, "inbox": day},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, append(c.opts, pgoutbox.WithTopicArchive(topic, 2*day), pgoutbox.WithMaintenance(false))...)
			f.retainOne()
			for _, table := range retained {
				f.age(table, 2*time.Hour)
			}
			f.retainOne()
			for _, table := range retained {
				equal(t, "rows in "+table, f.rows(table), 2)
				f.age(table, c.kept[table]-time.Hour)
			}

			// It sets no retention of its own, so the stored ones apply.
			f.start(oftenMaintained, pgoutbox.WithDefaultExpiration(tick)).waitSwept()
			for _, table := range retained {
				pgtest.Eventually(t, "the old row to leave "+table, func() bool { return f.rows(table) < 2 })
				equal(t, "rows in "+table, f.rows(table), 1)
			}
		})
	}
}

func TestRetentionWorksThroughABacklogAndAroundLockedRows(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, unique(numbered("m", 12_000)...)...)
	f.age("dedup", 48*time.Hour)
	_, err := f.begin().Exec(f.ctx, f.sql("SELECT FROM {schema}.dedup LIMIT 1 FOR UPDATE"))
	noError(t, err)
	f.start(pgoutbox.WithMaintenanceInterval(never))
	pgtest.Eventually(t, "all but the locked row to go", func() bool { return f.rows("dedup") == 1 })
}

func TestEndedSessionsAreCleared(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, plain("poison")...)
	_, code := f.runChild("crash on poison")
	equal(t, "exit code", code, crashed)
	ended := scalar[string](f, "SELECT session_id::text FROM {schema}.consumers")
	f.age("sessions", 30*24*time.Hour)

	f.start(oftenMaintained)
	pgtest.Eventually(t, "the session to be cleared", func() bool {
		return !scalar[bool](f, `SELECT EXISTS (SELECT FROM {schema}.sessions WHERE id::text = $1)
			OR EXISTS (SELECT FROM {schema}.consumers WHERE session_id::text = $1)`, ended)
	})
}

func TestRecordsOfCrashesAreClearedOnceTheyNoLongerCount(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec(`INSERT INTO {schema}.crash_counts (topic, id, in_flight, counted_at)
			VALUES ('t', 1, true, now() - interval '25 hours'), ('t', 2, true, now() - interval '23 hours');
		INSERT INTO {schema}.troubles (topic, crashes, grace_used) VALUES ('over', 0, false), ('crashed', 1, false), ('grace used', 0, true)`)
	f.start(oftenMaintained)
	pgtest.Eventually(t, "a row to leave each table", func() bool { return f.rows("crash_counts") < 2 && f.rows("troubles") < 3 })
	sequence(t, "counts kept", column[int](f, "SELECT id FROM {schema}.crash_counts"), 2)
	sameSet(t, "troubles kept", column[string](f, "SELECT topic FROM {schema}.troubles"), "crashed", "grace used")
}

func TestOldDeparturesAreCleared(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec(`INSERT INTO {schema}.departures (is_pattern, name, left_at)
		VALUES (false, 'old', now() - interval '31 days'), (true, 'old', now() - interval '31 days'), (false, 'recent', now() - interval '29 days')`)
	f.start(oftenMaintained)
	pgtest.Eventually(t, "rows to leave", func() bool { return f.rows("departures") < 3 })
	sequence(t, "departures kept", column[string](f, "SELECT name FROM {schema}.departures"), "recent")
}
