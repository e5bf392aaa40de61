package main_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestRoutePatternFlagCoversNewTopicsAndSurvivesSIGHUP(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	relay := app.startRelay("--route-pattern", "tenant.*=stdout", "--poll-interval", "1h")
	relay.WaitFor("relaying")
	relay.Signal(syscall.SIGHUP)
	relay.WaitFor("reloaded the config")
	app.add("other", "not ours")
	app.add("tenant.new", "m")
	relay.WaitFor(`"topic":"tenant.new"`)
	terminate(t, relay)
	app.wantPending("other", 1)
}

func TestHeaderStaysOneSegmentOfAWebhooksPath(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	app.relayFrom(hook, `routes: {topic: orders, url: "${HOOK}/hooks?v=1", target: "{header.type}/{key}"}`)
	for _, kind := range []string{"", "..", "order.placed", "a/b?c=d#e", "@h:1/ é%2F"} {
		app.addMessage("orders", pgoutbox.MessageOpts{Payload: []byte("m"), Key: "k", Headers: map[string]string{"type": kind}})
	}
	app.waitUntilEmpty("orders")
	hook.want("/hooks/order.placed/k?v=1 m", "/hooks/a%2Fb%3Fc=d%23e/k?v=1 m", "/hooks/@h:1%2F%20%C3%A9%252F/k?v=1 m")

	dead := clitest.Run(t, "", []string{"DATABASE_URL=" + app.url}, "dead", "list", "orders", "--json", "--schema", app.schema)
	wantResult(t, dead, 0, `needs the header \"type\"`)
	wantResult(t, dead, 0, `\"..\" segment`)
}

func TestFanOutFiltersOnHeadersAndItsCopiesKeepTheirType(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	headers := make(chan http.Header, 10)
	partner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		headers <- r.Header
	}))
	t.Cleanup(partner.Close)
	relay := app.relayFrom(hook, `routes:
  - topic: orders
    fan_out:
      - copy.all
      - {topic: copy.eu-orders, headers: {region: [de, fr], type: order.*}}
      - {topic: copy.partner, headers: {type: refund.*}}
  - {topic_pattern: copy.*, url: "${HOOK}", target: "{topic}"}
  - topic: copy.partner
    url: `+partner.URL+`
    webhook:
      content_type_header: format
      cloud_events: {source: /shop, type_header: type}`)
	for payload, headers := range map[string]map[string]string{
		"both":   {"region": "fr", "type": "order.placed"},
		"us":     {"region": "us", "type": "order.placed"},
		"bare":   nil,
		"refund": {"region": "de", "type": "refund.made", "format": "application/xml"},
	} {
		app.addMessage("orders", pgoutbox.MessageOpts{Payload: []byte(payload), Headers: headers})
	}
	for _, topic := range []string{"orders", "copy.all", "copy.eu-orders", "copy.partner"} {
		app.waitUntilEmpty(topic)
	}
	hook.want("/copy.all both", "/copy.all us", "/copy.all bare", "/copy.all refund", "/copy.eu-orders both")
	if got := <-headers; len(headers) != 0 || got.Get("Ce-Type") != "refund.made" || got.Get("Content-Type") != "application/xml" {
		t.Errorf("the partner got %v, and %d more requests", got, len(headers))
	}
	if strings.Contains(relay.Stderr(), " WRN ") {
		t.Error("there is a warning, though a pattern covers the copies")
	}
}

func TestSlipsAreWarnedOfByCheckAndAtTheStart(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newPathLog(t)
	const config = `routes:
  - {topic: "tenant.*", url: stdout}
  - {topic: a, url: "${HOOK}/hunter2/{header.type}"}
  - {topic: b, fan_out: [a, nowhere]}`
	checked := clitest.Run(t, "", []string{"DATABASE_URL=" + app.url, "HOOK=" + hook.url}, "relay", "--check", "--config", writeConfig(t, config))
	started := terminate(t, app.relayFrom(hook, config).Process)
	for _, result := range []clitest.Result{checked, started} {
		wantResult(t, result, 0, `relay.yaml:2: topic "tenant.*" is one topic`)
		wantResult(t, result, 0, `relay.yaml:3: the URL of "a" has {…}`)
		wantResult(t, result, 0, `relay.yaml:4: fan_out copies to topic "nowhere", which has no route`)
		if strings.Contains(result.Stdout+result.Stderr, "hunter2") {
			t.Errorf("a webhook's path is shown:\n%s", result.Stderr)
		}
	}
}

func TestMetricsListenerNeedsNoTokenAndShowsNoPayload(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, string(body), http.StatusServiceUnavailable)
	}))
	t.Cleanup(echo.Close)
	relay := clitest.NewRelay(t).Start("listen: 127.0.0.1:0\nmetrics_listen: 127.0.0.1:0\nroutes: {topic: orders, url: "+echo.URL+"}",
		[]string{"DATABASE_URL=" + app.url, monitor.TokenEnv + "=" + token}, "--schema", app.schema, "--retry-base-delay", "1ms", "--retry-max-delay", "1ms")
	app.add("orders", "card number")
	dashboard, metrics := servedAt(relay, "serving the dashboard"), servedAt(relay, "serving /metrics")
	pgtest.Eventually(t, "the payload among the reasons that the token may see", func() bool {
		_, body := requestPage(t, http.MethodGet, dashboard+"/readyz", token)
		return strings.Contains(body, "card number")
	})

	for path, want := range map[string]int{
		"/metrics": http.StatusOK, "/healthz": http.StatusOK, "/readyz": http.StatusOK, "/": http.StatusNotFound, "/sources/0/": http.StatusNotFound,
	} {
		for _, given := range []string{"", token} {
			status, body := requestPage(t, http.MethodGet, metrics+path, given)
			if status != want || strings.Contains(body, "card number") || path == "/metrics" && !strings.Contains(body, `topic="orders"`) {
				t.Errorf("%s answers %d, want %d and no payload:\n%s", path, status, want, body)
			}
		}
	}
	if status, _ := requestPage(t, http.MethodGet, dashboard+"/metrics", ""); status != http.StatusUnauthorized {
		t.Errorf("the dashboard's own /metrics answers %d with no token", status)
	}
}
