package main_test

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

type finding struct{ Check, Level, Summary, Fix string }

type diagnosis struct {
	t        *testing.T
	Findings []finding
}

// doctor runs the command, and checks what holds for every report.
func (s *site) doctor(args ...string) diagnosis {
	s.t.Helper()
	result := clitest.Run(s.t, "", s.env(), append([]string{"doctor", "--json"}, args...)...)
	d := fromJSON[diagnosis](printed{result, s.t})
	d.t = s.t
	status := 0
	for _, f := range d.Findings {
		if f.Level == "failure" {
			status = 1
		}
		if (f.Level == "failure" || f.Level == "warning") && f.Fix == "" || strings.Contains(f.Summary, "could not run") {
			s.t.Errorf("unhelpful finding: %+v", f)
		}
	}
	if result.Code != status {
		s.t.Errorf("status %d for %+v", result.Code, d.Findings)
	}
	return d
}

func (d diagnosis) index(check, level string, texts ...string) int {
	return slices.IndexFunc(d.Findings, func(f finding) bool {
		return f.Check == check && f.Level == level &&
			!slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(f.Summary+" "+f.Fix, text) })
	})
}

func (d diagnosis) finds(check, level string, texts ...string) finding {
	d.t.Helper()
	i := d.index(check, level, texts...)
	if i < 0 {
		d.t.Fatalf("no %s of check %s says %q in:\n%s", level, check, texts, strings.ReplaceAll(fmt.Sprint(d.Findings), "} {", "\n"))
	}
	return d.Findings[i]
}

// from returns the end of the fix, from text on, so that a test can follow the advice.
func (f finding) from(text string) string {
	_, rest, _ := strings.Cut(f.Fix, text)
	return text + rest
}

func (s *site) urlFlag(change func(*url.URL)) string {
	s.t.Helper()
	u, err := url.Parse(s.url)
	s.must(err)
	change(u)
	return "--database-url=" + u.String()
}

func TestDoctorChecksTheSchema(t *testing.T) {
	s := newSite(t)
	s.doctor("--schema=absent").finds("schema", "failure", "no outbox", "pgoutbox migrate --schema absent")
	s.doctor("--schema", s.oldSchema()).finds("schema", "failure", "something else", "pgoutbox import")
	s.exec("INSERT INTO {schema}.pgoutbox_migrations (version_id, is_applied) VALUES (9999, true)")
	s.exec("UPDATE {schema}.settings SET schema_version = 9999")
	s.doctor().finds("schema", "warning", "but compatible")
	s.exec("UPDATE {schema}.settings SET oldest_client = 9999")
	s.doctor().finds("schema", "failure", "newer pgoutbox")
}

func TestDoctorsGrantsAreEnough(t *testing.T) {
	s := newSite(t)
	role := s.schema + "_app"
	s.exec("CREATE ROLE " + role + " LOGIN PASSWORD 'app'")
	asRole := s.urlFlag(func(u *url.URL) { u.User = url.UserPassword(role, "app") })
	ids := s.addDead("orders", "", "a")
	other := s.begin()
	_, err := other.Exec(s.ctx, "SELECT pg_current_xact_id()")
	s.must(err)

	d := s.doctor(asRole)
	d.finds("transactions", "skipped", "GRANT pg_read_all_stats TO "+role)
	s.exec(d.finds("grants", "failure", "USAGE ON SCHEMA").from("GRANT"))
	s.doctor(asRole).finds("grants", "ok")
	s.run("dead", "redrive", "--id", idArg(ids[0]), "--yes", asRole).says("Redrove 1")

	s.exec("REVOKE DELETE ON {schema}.messages FROM " + role)
	s.exec(s.doctor(asRole).finds("grants", "failure", "GRANT DELETE ON TABLE "+s.schema+".messages TO "+role).from("GRANT"))
	s.doctor(asRole).finds("grants", "ok")

	s.exec("ALTER ROLE " + role + " SET default_transaction_read_only = on")
	s.doctor(asRole).finds("server", "failure", "read-only")
}

func TestDoctorSeesAPoolerSwallowWakeUps(t *testing.T) {
	s := newSite(t)
	d := s.doctor("--database-url", pgtest.PgBouncer(t, s.url))
	d.finds("wake-ups", "warning", "did not arrive", "--wake-ups", "wake_ups")
	d.finds("pooler", "warning", "transaction mode", "--lease-duration", "wake_ups")
	d.finds("pooler", "warning", "default_query_exec_mode")
	d.finds("topics", "ok")
}

func TestDoctorFindsOldTransactions(t *testing.T) {
	s := newSite(t)
	produce := func() pgx.Tx {
		tx := s.begin()
		s.must(s.client.AddMessages(s.ctx, tx, "orders", []pgoutbox.MessageOpts{{Payload: []byte("a")}}))
		return tx
	}
	do := func(tx pgx.Tx, sql string) {
		_, err := tx.Exec(s.ctx, sql)
		s.must(err)
	}
	pid := func(tx pgx.Tx) string { return fmt.Sprintf("pid %d ", tx.Conn().PgConn().PID()) }

	producer, reader, harmless := produce(), s.begin(), s.begin()
	do(reader, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	do(produce(), "PREPARE TRANSACTION '"+s.schema+"_producer'")
	t.Cleanup(func() { s.exec("ROLLBACK PREPARED '{schema}_producer'") })
	do(s.begin(), "PREPARE TRANSACTION '"+s.schema+"_other'")
	t.Cleanup(func() { s.exec("ROLLBACK PREPARED '{schema}_other'") })

	d := s.doctor("--max-age=1ms")
	d.finds("transactions", "warning", pid(producer), "has added messages", "pg_terminate_backend")
	d.finds("transactions", "warning", pid(reader), "It holds back vacuum")
	d.finds("prepared", "warning", "has added messages", "ROLLBACK PREPARED '"+s.schema+"_producer'")
	d.finds("prepared", "warning", "It holds back vacuum", s.schema+"_other")
	if d.index("transactions", "warning", pid(harmless)) >= 0 {
		t.Error("a transaction with no snapshot was blamed")
	}

	d = s.doctor("--max-age=1h")
	d.finds("transactions", "ok")
	d.finds("prepared", "ok")
}

func TestDoctorFindsDeadRows(t *testing.T) {
	t.Parallel()
	s := newSiteAt(t, pgtest.URL(t), pgtest.Schema(t)) // A reused schema has the counts of its earlier tests.
	s.exec("ALTER TABLE {schema}.messages SET (autovacuum_enabled = off)")
	leaveDeadRows := func(table, fill string) {
		// In one transaction. Were the deletes reported before the inserts, the rows would count as live too.
		s.exec(fill + "; DELETE FROM {schema}." + table)
		// A backend reports its counts when it ends, at the latest.
		s.pool.Reset()
		pgtest.Eventually(t, "the statistics", func() bool {
			return s.count("SELECT n_dead_tup FROM pg_stat_all_tables WHERE relid = '{schema}."+table+"'::regclass") >= 500
		})
	}
	leaveDeadRows("messages", "SELECT count({schema}.add_message('orders', 'x')) FROM generate_series(1, 500)")
	s.exec("ALTER TABLE {schema}.topics SET (autovacuum_vacuum_threshold = 10000)")
	s.exec("VACUUM {schema}.topics")
	leaveDeadRows("topics", "INSERT INTO {schema}.topics (name) SELECT i::text FROM generate_series(1, 500) i")

	d := s.doctor("--max-dead-rows=100")
	d.finds("dead-rows", "warning", "about 500 dead rows", "never been vacuumed", "VACUUM "+s.schema+".messages")
	d.finds("dead-rows", "warning", "was last vacuumed", "VACUUM "+s.schema+".topics")
	s.exec(d.finds("dead-rows", "warning", "Autovacuum is off for table").from("ALTER"))
	if s.doctor().index("dead-rows", "warning", s.schema) >= 0 {
		t.Error("the table is still blamed, under the default limit and with autovacuum on")
	}
}

func TestDoctorExplainsEachTopicThatDoesNotDrain(t *testing.T) {
	s := newSite(t)
	s.add("abandoned", "", "a", "b")
	s.must(s.client.Pause(s.ctx, "-it's paused"))
	s.addDead("poisoned", "", "a")
	stuck := s.add("stuck", "k", "a", "b")[0]
	s.fail("stuck", errors.New("card declined"))

	s.must(s.client.AcquireTopic(s.ctx, "unheld"))
	s.must(s.client.ReleaseTopic(s.ctx, "unheld"))
	s.add("unheld", "", "a")

	s.add("slow", "", "a")
	s.delivers("slow", "a")
	s.add("slow", "", "b")

	s.add("down", "", "a")
	s.fail("down", pgoutbox.Unavailable(errors.New("connection refused")))
	pgtest.Eventually(t, "the consumers to report", func() bool {
		down := s.stats("down").Consumers
		return len(s.stats("slow").Consumers) == 1 && len(down) == 1 && down[0].LastError != ""
	})

	d := s.doctor("--max-age=1ms")
	d.finds("topics", "failure", `"abandoned": no consumer for`, "2 messages are waiting")
	d.finds("topics", "warning", ": paused for", `resume --schema `+s.schema+` -- '-it'\''s paused'`)
	d.finds("topics", "warning", `"poisoned": dead letters`, "1 dead letter", "dead list")
	d.finds("topics", "warning", `key "k"`, "card declined", "dead-letter --schema "+s.schema+" stuck "+idArg(stuck))
	d.finds("topics", "failure", `"unheld": no holder`, "pgoutbox share", "--exclusive")
	d.finds("topics", "warning", `"slow": behind`)
	d.finds("topics", "failure", `"down": failing`, "connection refused")

	s.run("doctor", "--max-age=7d").says(`WARNING topics Topic "abandoned"`, "Fix: Start its consumer").omits(`"slow"`)
	s.refuses("doctor", "--max-age=1h", "--strict").says("found 0 failures and")
}

// These findings are about a whole server, so the test has one to itself.
func TestDoctorOnAServerWithReplicas(t *testing.T) {
	long.Test(t, "it starts several servers")
	t.Parallel()
	primary, err := localpg.Start(t.Context(), localpg.Config{Settings: map[string]string{
		"wal_level": "logical", "hot_standby_feedback": "on", "wal_receiver_status_interval": "1s",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = primary.Stop() })
	s := newSiteAt(t, primary.URL(), "outbox")
	s.run("doctor", "--strict").says("ok server", "ok wake-ups", "ok pooler", "ok schema", "ok grants", "ok transactions",
		"ok prepared", "ok replication", "ok dead-rows", "ok topics", "ok timeouts", "ok encoding", "ok notify-queue", "ok subscriptions", "ok ids")

	standby, err := primary.StartStandby(s.ctx, "reports")
	s.must(err)
	t.Cleanup(func() { _ = standby.Stop() })
	s.doctor("--database-url", standby.URL()).finds("server", "failure", "standby")

	replica := &site{t: t, ctx: s.ctx, pool: pgtest.PoolAt(t, standby.URL())}
	_, err = replica.begin().Exec(s.ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	s.must(err)
	s.exec("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')")
	s.exec("ALTER SYSTEM SET autovacuum = off")
	s.exec("SELECT pg_reload_conf()")
	fallsBehind := func(query string) {
		pgtest.Eventually(t, "the standby's feedback", func() bool {
			s.exec("SELECT pg_current_xact_id()")
			return s.count(query) == 1
		})
	}
	fallsBehind("SELECT count(*) FROM pg_stat_replication WHERE age(backend_xmin) > 5")

	d := s.doctor("--max-xid-lag=5")
	d.finds("dead-rows", "warning", "Autovacuum is off,")
	d.finds("replication", "warning", `Standby "reports"`)
	s.exec(d.finds("replication", "warning", `"forgotten" is not in use`, "system catalogs").from("SELECT"))
	s.doctor().finds("replication", "ok")

	s.exec("SELECT pg_create_physical_replication_slot('reports')")
	replica.exec("ALTER SYSTEM SET primary_slot_name = 'reports'")
	replica.exec("SELECT pg_reload_conf()")
	fallsBehind("SELECT count(*) FROM pg_replication_slots WHERE active AND age(xmin) > 5")
	s.doctor("--max-xid-lag=5").finds("replication", "warning", `"reports" is in use`, "every table")
}
