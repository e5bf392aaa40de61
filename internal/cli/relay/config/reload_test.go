package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFingerprintChangesOnlyWithWhatTheRouteDoes(t *testing.T) {
	const file = `
databases: [{name: eu, url: host=eu}, {name: us, url: host=us}]
defaults: {concurrency: 2, webhook: {statuses: {409: delivered}}}
routes:
  - {topic: hook, url: "https://h/path", webhook: {headers: {X.A: "1"}}}
  - {topic: bus, url: "nats://n", target: "a.{key}", databases: eu}
  - {topic: copy, fan_out: [{topic: hook, headers: {r: de}}, {topic: bus, headers: {r: fr, a.x: [1, 2], a.y: [3]}}]}`
	before := load(t, sources(file)).Routes
	for _, c := range []struct {
		edit    *strings.Replacer
		changed string
	}{
		{strings.NewReplacer("routes:", "# a comment\nroutes:", `"nats://n"`, "nats://n"), ""},
		{strings.NewReplacer(", databases: eu", ""), ""},
		{strings.NewReplacer("/path", "/other"), "hook"},
		{strings.NewReplacer("X.A", "X.B"), "hook"},
		{strings.NewReplacer("409", "410"), "hook"},
		{strings.NewReplacer("a.{key}", "b.{key}"), "bus"},
		{strings.NewReplacer("topic: bus, url", "topic_pattern: bus, url"), "bus"},
		{strings.NewReplacer("r: de", "r: fr", "r: fr", "r: de"), "copy"},
		{strings.NewReplacer("[1, 2], a.y: [3]", "[1], a.y: [2, 3]"), "copy"},
		{strings.NewReplacer("concurrency: 2", "concurrency: 3"), "hook bus copy"},
	} {
		var changed []string
		edited := c.edit.Replace(file)
		for i, r := range load(t, sources(edited)).Routes {
			if r.Fingerprint() != before[i].Fingerprint() {
				changed = append(changed, r.Topic)
			}
		}
		if got := strings.Join(changed, " "); got != c.changed || edited == file {
			t.Errorf("changed %q, want %q, by:%s", got, c.changed, edited)
		}
	}
}

func TestRereadTakesWhatTheFilesHoldNow(t *testing.T) {
	dir := t.TempDir()
	write := func(content string) {
		if err := os.WriteFile(filepath.Join(dir, "secret"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("old")
	src := sources("databases: {url: host=h, password: '${file:secret}'}\ndefaults: {batch_size: 7}\nroutes: {topic: a, url: 'redis://r', password: '${file:secret}'}")
	src.FileName = filepath.Join(dir, "relay.yaml")
	cfg := load(t, src)
	if same, err := cfg.Routes[0].Reread(); err != nil || same.Fingerprint() != cfg.Routes[0].Fingerprint() {
		t.Errorf("a route changed though its file did not: %v", err)
	}

	write("new\n")
	route, err := cfg.Routes[0].Reread()
	if err != nil || route.Destination.Password != "new" || route.Fingerprint() != load(t, src).Routes[0].Fingerprint() {
		t.Errorf("the route has %q: %v", route.Destination.Password, err)
	}
	if db, err := cfg.Databases[0].Reread(); err != nil || db.Pool.ConnConfig.Password != "new" || !db.SameOutbox(cfg.Databases[0]) {
		t.Errorf("the database has not just a new password: %v", err)
	}

	write("\n")
	if _, err := route.Reread(); err == nil || !strings.Contains(err.Error(), "has become empty") {
		t.Errorf("a file that is being written gave %v", err)
	}
	if _, err := load(t, src).Databases[0].Reread(); err != nil {
		t.Errorf("a file that was always empty gave %v", err)
	}
}

func TestRereadRefusesToChangeMoreThanSecrets(t *testing.T) {
	for _, c := range []struct {
		keys, before, after string
		taken               bool
	}{
		{"url: '${file:value}'", "https://u:a@h/a", "https://u:b@h/b", true},
		{"url: '${file:value}'", "https://h/a", "https://i/a", false},
		{"url: '${file:value}'", "redis://r?stream=a", "redis://r?stream=b", false},
		{"url: 'https://h', target: '${file:value}'", "a", "b", false},
		{"url: stdout, ttl: '${file:value}'", "1h", "2h", false},
	} {
		dir := t.TempDir()
		write := func(content string) {
			if err := os.WriteFile(filepath.Join(dir, "value"), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write(c.before)
		src := sources("routes: {topic: a, " + c.keys + "}")
		src.FileName = filepath.Join(dir, "relay.yaml")
		route := load(t, src).Routes[0]
		write(c.after)
		if _, err := route.Reread(); (err == nil) != c.taken {
			t.Errorf("%s, from %s to %s: got %v", c.keys, c.before, c.after, err)
		}
	}
}

func TestSameOutboxIgnoresOnlyPasswords(t *testing.T) {
	database := func(keys string) string { return "routes: {topic: a, url: stdout}\ndatabases: {" + keys + "}" }
	first := load(t, sources(database("url: 'postgres://u:a@h/d'"))).Databases[0]
	for keys, want := range map[string]bool{
		"url: 'postgres://u:b@h/d'":                  true,
		"url: 'postgres://u:a@h/d', password: b":     true,
		"url: 'postgres://u:a@i/d'":                  false,
		"url: 'postgres://u:a@h/e'":                  false,
		"url: 'postgres://u:a@h/d?pool_max_conns=9'": false,
		"url: 'postgres://u:a@h/d', schema: other":   false,
		"url: 'postgres://u:a@h/d', wake_ups: off":   false,
	} {
		if got := first.SameOutbox(load(t, sources(database(keys))).Databases[0]); got != want {
			t.Errorf("%s: got %t, want %t", keys, got, want)
		}
	}
}
