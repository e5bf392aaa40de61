package integration

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// storePatternSession writes what a client with these patterns has stored. With a negative
// lifetime, that client has died.
func (f *fixture) storePatternSession(lifetime time.Duration, probation int, patterns ...string) {
	f.t.Helper()
	var likes []string
	for _, text := range patterns {
		p, err := pattern.Parse(text)
		noError(f.t, err)
		likes = append(likes, p.Like())
	}
	// One statement, since any of the test's clients may remove a dead session at any time.
	f.exec(`WITH s AS (INSERT INTO {schema}.sessions (id, host, pid, expires_at, locked, maintains, default_ttl)
			VALUES (pg_current_xact_id()::text::bigint, 'elsewhere', 1, now() + $1, false, false, '0') RETURNING id)
		INSERT INTO {schema}.pattern_consumers SELECT s.id, unnest($2::text[]), unnest($3::text[]), 1, $4 FROM s`,
		lifetime, patterns, likes, probation)
}

// reap has a new client clear up after the dead ones, as it does before its first pass.
func (f *fixture) reap() {
	f.t.Helper()
	f.start(pgoutbox.WithMaintenance(false)).drain("unrelated")
	pgtest.Eventually(f.t, "the dead clients' patterns to go", func() bool { return f.rows("pattern_consumers") == 0 })
}

func TestCrashUnderAPatternCountsForTheTopicsThatWereClaimed(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithRetry(retryLater))
	for _, name := range []string{"t.held.eu", "t.held too.eu", "t.unclaimed.eu"} {
		f.add(name, keyed("k", name)...)
		f.failOnce(name, errBoom, name)
	}
	for _, name := range []string{"t.due.eu", "t.due.us", "t.unclaimed.eu"} {
		f.add(name, pgoutbox.MessageOpts{Payload: []byte(name), Delay: time.Microsecond})
	}
	f.exec("UPDATE {schema}.holds SET due_at = now()")
	for _, name := range []string{"a.before.eu", "t.ready.eu", "t.ready.us", "t.exclusive.eu", "u.after.eu", "whole"} {
		f.add(name, plain(name)...)
	}
	f.add("t.keyed.eu", append(plain("unclaimed"), keyed("k", "t.keyed.eu", "second")...)...)
	f.add("t.unclaimed.eu", plain("unclaimed")...)
	noError(t, f.AcquireTopic(f.ctx, "t.exclusive.eu"))
	f.exec(`BEGIN; DELETE FROM {schema}.messages WHERE payload <> 'unclaimed';
		DELETE FROM {schema}.waiting WHERE topic <> 't.unclaimed.eu'; ROLLBACK`)
	want := []string{"t.due.eu", "t.held too.eu", "t.held.eu", "t.keyed.eu", "t.ready.eu", "whole"}
	onProbation := func() []string { return column[string](f, "SELECT name FROM {schema}.topics WHERE probation = 7") }

	f.storePatternSession(-time.Second, 0, "*") // It had no retry policy.
	f.reap()
	equal(t, "topics that crashed with no policy", f.rows("troubles"), 0)

	f.storePatternSession(-time.Second, 7, "t.*.eu", "t.r*.eu", "whole")
	f.reap()
	sameSet(t, "topics that crashed once", column[string](f, "SELECT topic FROM {schema}.troubles WHERE crashes = 1"), want...)
	sameSet(t, "on probation after one crash", onProbation())

	f.storePatternSession(-time.Second, 7, "t.*.eu", "whole")
	f.reap()
	sameSet(t, "on probation after two", onProbation(), want...)
	sameSet(t, "first messages of a batch, by their payloads", column[string](f, `SELECT convert_from(payload, 'UTF8')
		FROM (SELECT id, payload FROM {schema}.messages UNION ALL SELECT id, payload FROM {schema}.waiting) m
		JOIN {schema}.crash_counts USING (id)`), want...)
}

func TestStatsListTheSubscriberOfAPatternOncePerTopic(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	noError(t, f.AcquireTopic(f.ctx, "t_exclusive"))
	f.storePatternSession(-time.Second, 0, "*")
	f.storePatternSession(never, 0, "t_*", "t_a*")
	f.add("t_a failing", plain("waiting")...)
	f.exec(`INSERT INTO {schema}.consumers (topic, session_id, workers, probation, last_error, failing_since)
		SELECT 't_a failing', session_id, 0, 0, 'boom', now() FROM {schema}.pattern_consumers WHERE pattern = 't_*'`)

	for name, want := range map[string][]string{"t_a": {""}, "t_a failing": {"boom"}, "t_exclusive": nil, "tx": nil} {
		var lastErrors []string
		for _, c := range f.statsOf(name).Consumers {
			lastErrors = append(lastErrors, c.LastError)
		}
		sequence(t, "the errors of the consumers of "+name, lastErrors, want...)
	}
}
