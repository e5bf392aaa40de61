package main_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// newPooledProducer returns a producer with a database of its own, and the URL of that through PgBouncer.
func newPooledProducer(t *testing.T) (app *producer, pooled string) {
	t.Helper()
	t.Parallel()
	app = newProducer(t, pgtest.Database(t), "outbox")
	return app, pgtest.PgBouncer(t, app.url) + "&default_query_exec_mode=exec"
}

func TestRelayThatHearsNoWakeUpsIsReadyAndSaysSo(t *testing.T) {
	app, pooled := newPooledProducer(t)
	relay := app.startRelay("--database-url", pooled, "--route", "orders=stdout", "--poll-interval", "50ms", "--listen", "127.0.0.1:0")
	relay.WaitFor("url=")
	base := regexp.MustCompile(`http://\S+`).FindString(relay.Stderr())
	relay.WaitFor("wake-ups do not work")
	pgtest.Eventually(t, "the metric of the listener", func() bool {
		_, metrics := requestPage(t, http.MethodGet, base+"/metrics", "")
		return strings.Contains(metrics, `pgoutbox_loop_failing{loop="listener",source="default"} 1`)
	})

	if status, body := requestPage(t, http.MethodGet, base+"/readyz", ""); status != http.StatusOK || !strings.Contains(body, "wake-ups are not arriving") {
		t.Errorf("/readyz answered %d: %s", status, body)
	}
	app.add("orders", "found by a poll")
	relay.WaitFor("found by a poll")
	terminate(t, relay)
}

func TestRelayBehindAPoolerTakesWakeUpsFromADirectURL(t *testing.T) {
	app, pooled := newPooledProducer(t)
	file := writeConfig(t, `
databases:
  - {url: "${POOLED}", wake_ups: "${DIRECT}"}
routes:
  - {topic: orders, fan_out: copies}
  - {topic: copies, url: stdout}
`)
	app.add("orders", "before the start")
	relay := clitest.Start(t, []string{"POOLED=" + pooled, "DIRECT=" + app.url}, "relay", "--config", file, "--poll-interval", "1h")
	relay.WaitFor("before the start")
	for _, payload := range []string{"first wake-up", "second wake-up"} {
		app.add("orders", payload)
		relay.WaitFor(payload)
	}
	if log := terminate(t, relay).Stderr; strings.Contains(log, "WRN") {
		t.Errorf("the log has a warning:\n%s", log)
	}
}

func TestRelayWithWakeUpsOffOnlyPolls(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t, localpg.Config{Settings: map[string]string{"log_statement": "all"}})
	app := newProducer(t, server.URL(), "outbox")
	relay := app.startRelay("--route", "orders=stdout", "--poll-interval", "50ms", "--wake-ups", "off")
	relay.WaitFor("relaying")
	app.add("orders", "found by a poll")
	relay.WaitFor("found by a poll")
	terminate(t, relay)
	if log := server.Log(); !strings.Contains(log, "add_message") || strings.Contains(log, `LISTEN "`) {
		t.Error("want the add in the server's log, and no LISTEN")
	}
}

func TestRelayPollsUntilItsWakeUpURLAnswers(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.Database(t), "outbox")
	// A role that may have no connection is turned away as by a full server.
	role := app.pool.Config().ConnConfig.Database + "_listener"
	admin := &site{t: t, ctx: t.Context(), pool: app.pool}
	admin.exec("CREATE ROLE " + role + " LOGIN CONNECTION LIMIT 0")
	relay := app.startRelay("--route", "orders=stdout", "--poll-interval", "50ms", "--wake-ups", app.url+"&user="+role)
	relay.WaitFor("cannot listen for wake-ups")
	app.add("orders", "found by a poll")
	relay.WaitFor("found by a poll")

	admin.exec("ALTER ROLE " + role + " CONNECTION LIMIT -1")
	pgtest.Eventually(t, "the listener", func() bool {
		return admin.count("SELECT count(*) FROM pg_stat_activity WHERE usename = $1 AND query <> ''", role) > 0
	})
	terminate(t, relay)

	wantResult(t, app.startRelay("--route", "orders=stdout", "--wake-ups", app.url+"&user=nobody").Wait(), 1, `role "nobody" does not exist`)
}
