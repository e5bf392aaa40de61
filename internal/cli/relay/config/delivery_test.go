package config_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// withFlags takes each flag as "name value".
func withFlags(src config.Sources, flags ...string) config.Sources {
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, " ")
		i := slices.IndexFunc(config.Settings, func(s config.Setting) bool { return s.Flag == name })
		src.Overrides = append(src.Overrides, config.Override{Setting: config.Settings[i], Value: value})
	}
	return src
}

func TestOutageGraceIsOnUnlessRetriesAreTuned(t *testing.T) {
	const route = "routes:\n  - topic: a\n    url: stdout\n"
	for _, tc := range []struct {
		file  string
		flags []string
		want  time.Duration // 0 for off
	}{
		{route, nil, 72 * time.Hour},
		{route + "    ttl: 1h", nil, 72 * time.Hour},
		{route + "  - {topic: b, url: stdout, retry: {max_attempts: 3}}", nil, 72 * time.Hour},
		{route + "    retry: {max_attempts: 10}", nil, 0},
		{route + "defaults: {retry: {base_delay: 1s}}", nil, 0},
		{route, []string{"retry-max-delay 5m"}, 0},
		{route, []string{"retry-outage-grace off"}, 0},
		{route + "    retry: {outage_grace: 1d}", []string{"retry-outage-grace off"}, 24 * time.Hour},
		{route + "    retry: {max_attempts: 3}\ndefaults: {retry: {outage_grace: 1h}}", nil, time.Hour},
	} {
		got := load(t, withFlags(sources(tc.file), tc.flags...)).Routes[0].Delivery.Retry.OutageGrace
		if max(got, 0) != tc.want {
			t.Errorf("%s\nwith flags %q: a grace of %v, want %v", tc.file, tc.flags, got, tc.want)
		}
	}
}

func TestIsolationSettingsAreInheritedAndDescribed(t *testing.T) {
	cfg := load(t, withFlags(sources(`
defaults:
  rate_limit: 2.5
  webhook:
    detach_after: 3s
    statuses: {404: permanent, 429: failed}
routes:
  - topic: own
    url: https://h
    fair_keys: true
    rate_burst: 50
    retry: {outage_grace: off}
    webhook:
      detach_after: off
      statuses: {"404": Delivered}
  - {topic: plain, url: "https://h", rate_limit: off}
  - {topic: ordered, url: "https://h", exclusive: true}
  - {topic: printed, url: stdout}`), "webhook-status 429=snooze"))
	_, got, _ := strings.Cut(cfg.String(), "\n")
	want := `route "own": https://h
  not signed, detach_after off, statuses 404=delivered 429=snooze
  concurrency 1, batch_size 100, poll_interval 5s, flush_timeout 5m, fair_keys, rate_limit 2.5 a second, rate_burst 50
  max_attempts 10, base_delay 1s, max_delay 5m, outage_grace off
route "plain": https://h
  not signed, detach_after 3s, statuses 404=permanent 429=snooze
  concurrency 1, batch_size 100, poll_interval 5s, flush_timeout 5m
  max_attempts 10, base_delay 1s, max_delay 5m, outage_grace 3d
route "ordered": https://h
  not signed, detach_after off, statuses 404=permanent 429=snooze
  exclusive, concurrency 1, batch_size 100, poll_interval 5s, flush_timeout 5m, rate_limit 2.5 a second, rate_burst 3
  max_attempts 10, base_delay 1s, max_delay 5m, outage_grace 3d
route "printed": stdout
  concurrency 1, batch_size 1000, poll_interval 5s, flush_timeout 5m, rate_limit 2.5 a second, rate_burst 3
  max_attempts 10, base_delay 1s, max_delay 5m, outage_grace 3d
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestBadIsolationSettingsAreRefused(t *testing.T) {
	const hook = "routes:\n  - topic: a\n    url: https://h\n    "
	for line, want := range map[string]string{
		"rate_limit: 0":                       "relay.yaml:4: routes.rate_limit: want a number of messages a second",
		"rate_limit: NaN":                     "routes.rate_limit: want a number",
		"rate_limit: 1,5":                     "routes.rate_limit: want a number",
		"rate_limit: 10/s":                    "routes.rate_limit: want a number",
		"rate_burst: 5":                       "relay.yaml:2: a rate burst needs a rate limit",
		"retry: {outage_grace: 72}":           `routes.retry.outage_grace: want a positive duration, such as 90s, 12h or 7d, or "off"`,
		"webhook: {detach_after: 0}":          "routes.webhook.detach_after: want a positive duration",
		"webhook: {statuses: [429]}":          `routes.webhook.statuses: want "key: value" lines`,
		"webhook: {statuses: {5xx: failed}}":  "routes.webhook.statuses.5xx: want one status from 200 to 599",
		"webhook: {statuses: {100: failed}}":  "want one status from 200 to 599",
		"webhook: {statuses: {429: hunter2}}": "routes.webhook.statuses.429: want one of: delivered, failed,",

		"webhook: {statuses: {429: snooze, 429: failed}}":         `key "429" is given twice`,
		"ttl: 1h\ndefaults: {webhook: {timeout: 1s}}":             `unknown key "timeout"; want one of: detach_after, statuses`,
		"ttl: 1h\n  - {topic: b, url: stdout, webhook: {a: off}}": "routes.webhook: does not apply",
	} {
		wantRefusal(t, sources(hook+line), want)
	}
	for _, value := range []string{"429", "429=snooze,404=failed"} {
		wantRefusal(t, withFlags(sources(hook), "webhook-status "+value), "--webhook-status: want STATUS=OUTCOME")
	}
}
