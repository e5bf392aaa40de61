package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestRoutingFaults(t *testing.T) {
	for route, want := range map[string]string{
		"topic: a, topic_pattern: a*, url: stdout":                   `want either "topic" or "topic_pattern"`,
		"topic_pattern: a*, url: stdout, exclusive: true":            "a pattern cannot be exclusive",
		"topic_pattern: 'a:*', url: 'kafka://k'":                     "a Kafka topic has",
		"topic_pattern: a*, fan_out: [ab]":                           `fan_out leads back to topic "ab"`,
		"topic: a*, url: 'nats://n'":                                 `for many topics use "topic_pattern"`,
		"topic: a, url: 'kafka://k/{topic}'":                         `in the route's "target"`,
		"topic: a, url: 'https://{key}.example/hunter2'":             `in the route's "target"`,
		"topic: a, url: 'kafka://k/b', target: c":                    "the URL names one already",
		"topic: a, url: stdout, target: c":                           "does not apply to a stdout route",
		"topic: a, url: 'kafka://k', target: {topic}":                "put quotes around",
		"topic: a, url: 'kafka://k', target: '{type}'":               "want {topic}, {key} or {header.NAME}",
		"topic: a, url: 'kafka://k', target: 'a/{key}'":              "a Kafka topic has",
		"topic: 'a b', url: 'kafka://k', target: '{topic}'":          "a Kafka topic has",
		"topic: a, url: 'nats://n', target: '{key}.>'":               "a NATS subject has no",
		"topic: a, url: 'nats://n', target: '$KV.a.{key}'":           "are the server's own",
		"topic: a, url: 'https://h', target: 'hunter2?a={key}'":      `a fixed query goes in "url"`,
		"topic: a, url: 'https://h', target: 'https://{key}/'":       "cannot choose the host",
		"topic: a, url: 'https://h', target: '../{key}'":             "must stay below",
		"topic: a, url: 'https://h', target: '100%/{key}'":           "two hex digits",
		"topic: a, url: 'https://h', webhook: {path_concurrency: 2}": `is for a route with a "target"`,
		"topic: a, fan_out: {headers: {a: b}}":                       `"topic" is missing`,
		"topic: a, fan_out: {topic: b, headers: {}}":                 "routes.fan_out.headers: has no value",
		"topic: a, fan_out: {topic: b, headers: {type: ''}}":         "want a value of 1 to 255 bytes",
		"topic: a, fan_out: {topic: b, type: c}":                     `unknown key "type"; want one of: headers, topic`,
	} {
		wantRefusal(t, sources("routes: {"+route+"}"), want)
	}
	src := sources("routes: {topic_pattern: a*, url: stdout}")
	src.PatternRoutes = []string{"a*=stdout"}
	wantRefusal(t, src, `--route-pattern: topic_pattern "a*" already has a route (relay.yaml:1)`)
}

func TestTargetOfAMessage(t *testing.T) {
	for route, want := range map[string]string{
		"topic_pattern: t.*, url: 'kafka://k'":                       "t.a",
		"topic_pattern: t.*, url: 'kafka://k/all'":                   "all",
		"topic_pattern: t.*, url: 'redis://r', target: '{{all}}'":    "{all}",
		"topic: t.a, url: 'amqp://r', target: '{key}.{header.type}'": "k%2E1.order.placed",
	} {
		d := load(t, sources("routes: {"+route+"}")).Routes[0].Destination
		got, err := d.Target, error(nil)
		if d.Template != nil {
			got, err = d.Template.Fill(&pgoutbox.Message{Topic: "t.a", Key: "k.1", Headers: map[string]string{"type": "order.placed"}})
		}
		if got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", route, got, err, want)
		}
	}
}

func TestPatternLeavesOutTheLongerOnesOfItsDatabase(t *testing.T) {
	cfg := load(t, sources(`
databases: [{name: eu, url: host=eu}, {name: us, url: host=us}]
routes:
  - {topic_pattern: t.*, url: stdout}
  - {topic_pattern: t.vip.*, url: stdout, databases: eu}
  - {topic_pattern: "*.audit", url: stdout}
  - {topic_pattern: unrelated.*, url: stdout}
  - {topic_pattern: "*", url: stdout}`))
	for database, want := range map[string]string{"eu": "[*.audit t.vip.*]", "us": "[*.audit]"} {
		if got := fmt.Sprint(cfg.Exceptions(database, cfg.Routes[0])); got != want {
			t.Errorf("%s: got %s, want %s", database, got, want)
		}
	}
}

func TestFanOutIsWarnedOfOnlyWhereItsCopiesHaveNoRoute(t *testing.T) {
	cfg := load(t, sources(`
databases: [{name: eu, url: host=eu}, {name: us, url: host=us}]
routes:
  - {topic: a, fan_out: [a.x, b]}
  - {topic_pattern: a.*, url: stdout}
  - {topic: b, url: stdout, databases: eu}`))
	if len(cfg.Warnings) != 1 || !strings.Contains(cfg.Warnings[0], `topic "b", which has no route on database "us"`) {
		t.Errorf("got %q", cfg.Warnings)
	}
}

func TestFlagBeatsTheKeyOfTheSameName(t *testing.T) {
	const keys = "listen: :1\nmetrics_listen: :2\nread_only: yes\nlog_format: JSON\nlog_level: warn\nmigrate: no\nlease_duration: 1m\nshutdown_timeout: 2m\n" +
		"max_age: 168h\nmetrics_group: [a.*, b.*]\n"
	src := sources(keys, "a=stdout")
	src.Process.LogLevel, src.FlagGiven = "debug", func(name string) bool { return name == "log-level" }
	got, _, _ := strings.Cut(load(t, src).String(), "\n")
	if want := `relay: listen ":1", metrics_listen ":2", read_only true, log_format json, log_level debug, migrate false, lease_duration 1m, shutdown_timeout 2m, ` +
		`max_age 7d, metrics_group ["a.*" "b.*"]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for file, want := range map[string]string{
		"metrics_listen: 9090": "relay.yaml:1: metrics_listen: want HOST:PORT",
		"listen: http://h:80":  "relay.yaml:1: listen: want HOST:PORT",
		`metrics_group: [""]`:  "relay.yaml:1: metrics_group: ",
		"log_level: loud":      "want one of: debug, info, warn, error",
		"shutdown_timeout: 25": "want a positive duration",
	} {
		wantRefusal(t, sources(file, "a=stdout"), want)
	}
}
