package main_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestReloadFinishesFlushesAndLeavesOtherRoutesAlone(t *testing.T) {
	t.Parallel()
	for name, detach := range map[string]string{"in the flush": "off", "detached": "1ms"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
			const untouched = `
  - {topic: ledger, url: "${HOOK}/ledger", exclusive: true}`
			relay := app.relayFrom(hook, `routes:
  - {topic: changed, url: "${HOOK}/old"}
  - {topic: removed, url: "${HOOK}/removed"}`+untouched, "--webhook-detach-after", detach)
			for _, topic := range []string{"changed", "removed", "ledger"} {
				app.add(topic, "slow")
			}
			underWay := []string{"/old slow", "/removed slow", "/ledger slow"}
			hook.want(underWay...)
			token := func() (token int64) {
				if err := app.pool.QueryRow(t.Context(), "SELECT token FROM "+app.schema+".topics WHERE name = 'ledger'").Scan(&token); err != nil {
					t.Fatal(err)
				}
				return token
			}
			before := token()

			relay.Reload(`routes:
  - {topic: added, url: "${HOOK}/added"}
  - {topic: changed, url: "${HOOK}/new"}` + untouched)
			for _, topic := range []string{"added", "changed", "removed"} {
				app.add(topic, "after")
			}
			// The old routes' requests are still unanswered, and hold up neither of these.
			all := append(underWay, "/added after", "/new after")
			hook.want(all...)

			hook.release()
			app.add("ledger", "after")
			app.waitUntilEmpty("ledger")
			if after := token(); after != before {
				t.Errorf("the untouched route took its lease again: token %d, then %d", before, after)
			}
			log := terminate(t, relay.Process).Stderr
			hook.want(append(all, "/ledger after")...)
			app.wantPending("changed", 0)
			app.wantPending("removed", 1)
			if n := len(regexp.MustCompile(`relaying .*topic=ledger`).FindAllString(log, -1)); n != 1 || strings.Contains(log, " ERR ") {
				t.Errorf("the untouched route started %d times, or there was an error", n)
			}
		})
	}
}

func TestChangedExclusiveRouteWaitsForItsFlush(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	config := func(path, ttl string) string {
		return fmt.Sprintf(`routes: [{topic: ledger, url: "${HOOK}/%[1]s", exclusive: true, ttl: %[2]s}, {topic: other, url: "${HOOK}/%[1]s"}]`, path, ttl)
	}
	relay := app.relayFrom(hook, config("old", "1h"))
	app.add("ledger", "slow")
	hook.want("/old slow")

	relay.Reload(config("new", "2h"))
	pgtest.Eventually(t, "the new ttl, which must not wait", func() bool { return app.stats("ledger").TTL == 2*time.Hour })
	app.add("ledger", "second")
	app.add("other", "later")
	app.waitUntilEmpty("other")
	hook.want("/old slow", "/new later")
	hook.release()
	hook.want("/old slow", "/new later", "/new second")
}

func TestRoutesThatAReloadAddsGetConnectionsOfTheirOwn(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	config := "routes:\n  - {topic: healthy, url: '${HOOK}'}\n"
	relay := app.relayFrom(hook, config, "--webhook-detach-after", "off")
	var requests []string
	for i := range 8 {
		config += fmt.Sprintf("  - {topic: hangs-%d, url: '${HOOK}'}\n", i)
		app.add(fmt.Sprint("hangs-", i), "slow")
		requests = append(requests, "/ slow")
	}
	relay.Reload(config)
	hook.want(requests...)
	app.add("healthy", "not held up")
	app.waitUntilEmpty("healthy")
}

func TestNoTopicGoesToAnotherRouteWhileItsOwnIsReloaded(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	config := func(batchSize int) string {
		return fmt.Sprintf(`routes:
  - {topic_pattern: "t.*", url: "${HOOK}/wide"}
  - {topic_pattern: "t.vip.*", url: "${HOOK}/vip", batch_size: %[1]d}
  - {topic: t.own, url: "${HOOK}/own", batch_size: %[1]d}`, batchSize)
	}
	var requests []string
	add := func(round int) {
		for topic, path := range map[string]string{"t.a": "/wide", "t.vip.a": "/vip", "t.own": "/own"} {
			app.add(topic, fmt.Sprint(topic, round))
			requests = append(requests, fmt.Sprint(path, " ", topic, round))
		}
	}
	add(0)
	relay := app.relayFrom(hook, config(1))
	for round := 1; round <= 20; round++ {
		add(round)
		relay.Reload(config(1 + round))
	}
	hook.want(requests...)

	relay.Reload(`routes: {topic_pattern: "t.*", url: "${HOOK}/wide"}`)
	app.add("t.vip.a", "inherited")
	app.add("t.own", "inherited")
	hook.want(append(requests, "/wide inherited", "/wide inherited")...)
}

func TestBadConfigIsRefusedAndTheOldOneStays(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	const good = "metrics_listen: 127.0.0.1:0\nroutes:\n  - {topic: orders, url: '${HOOK}/kept'}\n"
	relay := app.relayFrom(hook, good, "--route-pattern", "*=stdout")
	wantGauge := func(value string) {
		t.Helper()
		if _, body := requestPage(t, http.MethodGet, servedAt(relay, "serving /metrics")+"/metrics", ""); !strings.Contains(body, "\npgoutbox_relay_reload_failing "+value+"\n") {
			t.Errorf("want the gauge at %s:\n%s", value, body)
		}
	}
	wantGauge("0")
	changed := strings.Replace(good, "kept", "changed", 1)
	for config, cause := range map[string]string{
		"":                                "the config file is empty",
		changed + "  - topic: [":          "not valid YAML",
		changed + "  - {topic: a, ur: x}": `relay.yaml:4: routes: unknown key \"ur\"`,
		changed + "  - {topic: a, url: 'redis://127.0.0.1:1', password: '${file:absent}'}": "no such file",
	} {
		if relay.TryReload(config) || !strings.Contains(relay.Stderr(), cause) {
			t.Errorf("want a refusal for %s of:\n%s", cause, config)
		}
	}
	wantGauge("1")
	app.add("orders", "m")
	hook.want("/kept m")

	relay.Reload(good + "lease_duration: 1m\n")
	wantGauge("0")
	relay.WaitFor(`only at the next start settings="lease_duration 1m"`)
}

func TestDatabasesComeAndGo(t *testing.T) {
	t.Parallel()
	hook, url := newPathLog(t), pgtest.URL(t)
	eu, us := newProducer(t, url, migrated.Schema(t)), newProducer(t, url, migrated.Schema(t))
	config := func(databases ...string) string {
		return "listen: 127.0.0.1:0\nroutes: {topic: orders, url: '${HOOK}'}\ndatabases: [" + strings.Join(databases, ", ") + "]"
	}
	entry := func(name, url, schema string) string {
		return fmt.Sprintf("{name: %s, url: %q, schema: %s}", name, url, schema)
	}
	euEntry, usEntry := entry("eu", url, eu.schema), entry("us", url, us.schema)
	relay := eu.relayFrom(hook, config(euEntry))
	eu.add("orders", "slow")
	hook.want("/ slow")

	// At the start, a database that does not exist would end the relay.
	relay.Reload(config(usEntry, entry("typo", strings.Replace(url, "/postgres?", "/absent?", 1), "outbox")))
	relay.WaitFor(`database \"absent\" does not exist`)
	eu.add("orders", "kept")
	us.add("orders", "from us")
	hook.want("/ slow", "/ from us")
	hook.release()
	pgtest.Eventually(t, "eu's flush to commit", func() bool { return eu.stats("orders").Consumers == nil })
	eu.wantPending("orders", 1)

	base := servedAt(relay, "serving the dashboard")
	if status, _ := requestPage(t, http.MethodGet, base+"/sources/0/", ""); status != http.StatusNotFound {
		t.Errorf("the removed database's page answers %d", status)
	}
	_, body := requestPage(t, http.MethodGet, base+"/metrics", "")
	if got := regexp.MustCompile(`(?m)^pgoutbox_stats_up.*`).FindAllString(body, -1); fmt.Sprint(got) != `[pgoutbox_stats_up{source="typo"} 0 pgoutbox_stats_up{source="us"} 1]` {
		t.Errorf("got %q", got)
	}

	relay.Reload(config(usEntry, euEntry))
	hook.want("/ slow", "/ from us", "/ kept")
	if log := terminate(t, relay.Process).Stderr; strings.Count(log, "connected database=us") != 1 {
		t.Error("the untouched database was connected to again")
	}
}

func TestReloadChangesRetriesAndStoredSettings(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	refusing := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(refusing.Close)
	config := func(defaults string) string {
		return fmt.Sprintf("defaults: %s\nroutes: [{topic: own, url: %[2]q}, {topic_pattern: 'tenant.*', url: %[2]q}]", defaults, refusing.URL)
	}
	relay := app.relayFrom(hook, config("{retry: {max_attempts: unlimited}}"))
	relay.Reload(config("{retry: {max_attempts: 1}, ttl: 7d}"))
	for _, topic := range []string{"own", "tenant.a"} {
		app.add(topic, "refused")
		pgtest.Eventually(t, "a dead letter of "+topic, func() bool { return app.stats(topic).Dead.N == 1 })
		if ttl := app.stats(topic).TTL; ttl != 7*24*time.Hour {
			t.Errorf("%s has a ttl of %v", topic, ttl)
		}
	}
}

func TestBacklogIsNotExpiredByTheTTLThatTheConfigHasRaised(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	for _, topic := range []string{"own", "tenant.a"} {
		app.add(topic, topic)
		if err := app.SetExpiration(t.Context(), topic, time.Microsecond); err != nil {
			t.Fatal(err)
		}
	}
	app.relayFrom(hook, "defaults: {ttl: never}\nroutes: [{topic: own, url: '${HOOK}'}, {topic_pattern: 'tenant.*', url: '${HOOK}'}]")
	hook.want("/ own", "/ tenant.a")
}

func TestSilentBrokerHoldsUpNeitherAReloadNorTheStop(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0") // It accepts nothing.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = silent.Close() })
	config := "routes:\n  - {topic: first, url: stdout}\n"
	relay := app.relayFrom(hook, config, "--shutdown-timeout", "1s")
	// One after another, their connection timeouts would be more than this test's patience.
	for i := range 15 {
		for _, scheme := range []string{"nats", "kafka", "amqp", "redis"} {
			config += fmt.Sprintf("  - {topic: %[1]s-%[2]d, url: '%[1]s://%[3]s'}\n", scheme, i, silent.Addr())
		}
	}
	relay.Reload(config)
	terminate(t, relay.Process)
}
