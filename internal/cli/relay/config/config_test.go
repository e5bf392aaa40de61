package config_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

const password = "hunter2"

var environment = map[string]string{
	"DB_PASSWORD":    password + "\n",
	"KAFKA_PASSWORD": password + ": #${X}",
	"HOOK_SECRET":    "whsec_" + strings.Repeat("A", 32),
}

func sources(file string, routes ...string) config.Sources {
	return config.Sources{
		FileName: "relay.yaml", File: []byte(file), Routes: routes,
		DatabaseURL: "postgres://app@db.example/shop", Schema: "outbox", Process: config.DefaultProcess,
		LookupEnv: func(name string) (string, bool) { v, ok := environment[name]; return v, ok },
	}
}

func load(t *testing.T, src config.Sources) *config.Config {
	t.Helper()
	cfg, err := config.Load(src)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func wantRefusal(t *testing.T, src config.Sources, want string) {
	t.Helper()
	_, err := config.Load(src)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
		t.Errorf("%s%q\n got: %v\nwant: %s, and no password", src.File, src.Routes, err, want)
	}
}

func sample(t testing.TB) string {
	t.Helper()
	file, err := os.ReadFile("testdata/relay.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(file)
}

func TestSample(t *testing.T) {
	cfg := load(t, sources(sample(t)))
	want := `database eu: eu.db.example:5432, dbname "shop", user "relay", schema outbox
database us: us.db.example:5432, dbname "shop", user "relay", schema Events
route "orders": topics orders.kafka, orders.hook
  concurrency 4, batch_size 1000, poll_interval 5s, flush_timeout 5m
  max_attempts 20, base_delay 1s, max_delay 1m
route "orders.kafka": kafka+tls://k1.example:9093,k2.example:9093 (orders)
  with credentials, SASL scram-sha-512
  concurrency 4, batch_size 2500, poll_interval 5s, flush_timeout 5m
  max_attempts 20, base_delay 1s, max_delay 1m
route "orders.hook": https://partner.example
  signed, headers X-Tenant, timeout 10s
  concurrency 4, batch_size 100, poll_interval 5s, flush_timeout 5m
  max_attempts 20, base_delay 1s, max_delay 1m, ttl 7d
route "écritures": redis://cache.example (ledger)
  database 2
  exclusive, concurrency 1, batch_size 1000, poll_interval 5s, flush_timeout 5m
  max_attempts unlimited, base_delay 1s, max_delay 1m
  only on eu
`
	if got := cfg.String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if got := cfg.Databases[0].Pool.ConnConfig.Password; got != password {
		t.Errorf("database password %q", got)
	}
	if got := cfg.Routes[1].Destination.Password; got != environment["KAFKA_PASSWORD"] {
		t.Errorf("a variable was not taken as it is: %q", got)
	}
}

func TestOtherWaysToSaveTheFileReadTheSame(t *testing.T) {
	clean := sample(t)
	windows := "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune(windows)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	want := load(t, sources(clean)).String()
	for name, file := range map[string]string{
		"BOM and CRLF":      windows,
		"UTF-16":            string(wide),
		"document markers":  "---\n" + clean + "---\n",
		"no final line end": strings.TrimSpace(clean),
	} {
		if got := load(t, sources(file)).String(); got != want {
			t.Errorf("%s:\n%s", name, got)
		}
	}
	wantRefusal(t, sources(strings.Replace(windows, "ttl:", "tll:", 1)), `relay.yaml:27: routes: unknown key "tll"`)
}

func TestFileFaults(t *testing.T) {
	const route = "routes:\n  - topic: a\n"
	const kafka, hook = route + "    url: kafka+tls://k\n", route + "    url: https://h\n"
	for file, want := range map[string]string{
		"":                            "no routes given",
		"route: []":                   `relay.yaml:1: unknown key "route"; want one of: databases, defaults, lease_duration,`,
		"routes: []":                  "relay.yaml:1: routes: the list is empty",
		"routes:\n  - a=stdout":       `relay.yaml:2: routes: want "key: value" lines`,
		"routes:\n\t- topic: a":       "relay.yaml:2: not valid YAML: found character that cannot start any token",
		"routes:\n  - url: stdout":    `relay.yaml:2: routes: "topic" is missing`,
		route:                         `relay.yaml:2: routes: want either "url" or "fan_out"`,
		route + "    url: \"stdout\n": "starts on line 3",
		route + "    url: caf\xe9\n":  "relay.yaml:3: not valid YAML",
		route + "    url:\u00a0stdout\n    ttl: 1h":     "relay.yaml:4: not valid YAML: could not find expected ':', while scanning a simple key that starts on line 3",
		kafka + "    \u00a0ttl: 1h":                     `relay.yaml:4: routes: unknown key "\u00a0ttl"; want one of:`,
		"```yaml\n" + kafka + "```":                     "relay.yaml:1: not valid YAML: found character that cannot start any token",
		kafka + "    databases: postgres://u:hunter2@h": "relay.yaml:4: routes.databases: want a name",
		route + "    topic: b":                          `relay.yaml:3: routes: key "topic" is given twice`,
		route + "    url: ftp://u:hunter2@h":            `relay.yaml:3: routes.url: want "stdout", or a URL`,
		route + "    fan_out: [b, b]":                   `topic "b" is listed twice`,
		kafka + "---\n" + kafka:                         "relay.yaml:5: a second YAML document",
		kafka + "    batchSize: 5":                      `relay.yaml:4: routes: unknown key "batchSize"; want one of: archive, batch_size,`,
		kafka + "    batch_size: 1,000":                 "relay.yaml:4: routes.batch_size: want a whole number",
		kafka + "    concurrency: 0":                    "relay.yaml:4: routes.concurrency: want a whole number from 1",
		kafka + "    ttl: 30":                           "relay.yaml:4: routes.ttl: want a positive duration",
		kafka + "    exclusive: maybe":                  "relay.yaml:4: routes.exclusive: want true or false",
		kafka + "    retry: {base_delay: 1h}":           "relay.yaml:2: the retry's base delay (1h) is longer",
		kafka + "    retry:\n      tries: 3":            `relay.yaml:5: routes.retry: unknown key "tries"; want one of: base_delay,`,
		kafka + "    databases: [eu]":                   `relay.yaml:2: no database is named "eu"`,
		kafka + "    password: hunter2":                 "SASL needs both",
		kafka + "    password:":                         "relay.yaml:4: routes.password: has no value",
		kafka + "    password: *hunter2":                "relay.yaml:4: not valid YAML: unknown anchor",
		kafka + "    password: !hunter2":                `relay.yaml:4: routes.password: put quotes around`,
		kafka + "    password: {hunter2}":               "relay.yaml:4: routes.password: want a single value",
		kafka + "    password: ${hunter2":               "relay.yaml:4: routes.password: want ${NAME}",
		kafka + "    password: ${UNSET}":                "relay.yaml:4: routes.password: the environment variable UNSET is not set",
		kafka + "    tls: {key:hunter2}":                `unknown key "key..."`,
		kafka + "    tls: {ca_file: absent.pem}":        "relay.yaml:4: routes.tls.ca_file: open absent.pem",
		kafka + "    tls: {ca_file: config.go}":         "no PEM certificate",
		kafka + "    tls: {cert_file: config.go}":       "go together",
		kafka + "    token: hunter2":                    "relay.yaml:4: routes.token: does not apply to a Kafka route",
		hook + "    webhook: {secret: hunter2}":         "relay.yaml:4: routes.webhook.secret: the secret is not",

		kafka + "    tls: {key_file: -----BEGIN hunter2}":                  "want the path of a file",
		route + "    url: redis://r\n    tls: {server_name: r}":            "relay.yaml:4: routes.tls: the URL is not encrypted; start it with rediss://",
		route + "    fan_out: [b]\n  - {topic: b, fan_out: [c, a]}":        `relay.yaml:2: fan_out leads back to topic "a"`,
		kafka + "  - {topic: a, url: stdout}":                              `relay.yaml:4: topic "a" already has a route (relay.yaml:2)`,
		hook + "    webhook:\n      headers: {Webhook-Id: hunter2}":        "relay.yaml:5: routes.webhook.headers.Webhook-Id:",
		hook + "    webhook:\n      headers: {Authorization:hunter2}":      "relay.yaml:5: routes.webhook.headers.Authorization: has no value",
		kafka + "databases:\n  - url: postgres://u:hunter2@h:x/d":          "relay.yaml:5: databases.url: invalid port",
		kafka + "databases:\n  - {url: host=h, schema: my-outbox}":         "relay.yaml:5: databases.schema: want a letter",
		kafka + "databases:\n  - url: host=h\n  - url: host=i":             `relay.yaml:6: databases: another database is named "default"`,
		kafka + "    ttl: x\n    exclusive: x\ndefaults: {concurrency: x}": "relay.yaml:5: routes.exclusive",
	} {
		wantRefusal(t, sources(file), want)
	}
}

func TestRouteBeatsFlagBeatsDefaults(t *testing.T) {
	src := sources(`
routes:
  - {topic: own, url: stdout, concurrency: 2}
  - {topic: plain, url: stdout}
defaults: {concurrency: 3, batch_size: 7}`, "argument=stdout")
	i := slices.IndexFunc(config.Settings, func(s config.Setting) bool { return s.Flag == "concurrency" })
	src.Overrides = []config.Override{{Setting: config.Settings[i], Value: "5"}}
	var got [][2]int
	for _, r := range load(t, src).Routes {
		got = append(got, [2]int{r.Delivery.Concurrency, r.Delivery.BatchSize})
	}
	if want := [][2]int{{2, 7}, {5, 7}, {5, 7}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	src.Overrides[0].Value = "many"
	wantRefusal(t, src, "--concurrency: want a whole number")
}

func TestExplicitDatabaseURLConflictsWithTheFile(t *testing.T) {
	src := sources(sample(t))
	src.DatabaseURLIsExplicit = true
	wantRefusal(t, src, "--database-url: relay.yaml lists the databases")
}

func TestReferences(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "secret"), []byte("from a file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for reference, want := range map[string]string{
		"${file:secret}":            "from a file",
		"${UNSET:-fallback}":        "fallback",
		"<${DB_PASSWORD:-no}>":      "<" + password + ">",
		"pa$$word $HOME $${UNSET} ": "pa$$word $HOME ${UNSET}",
		"007":                       "007",
	} {
		src := sources("routes:\n  - topic: a\n    url: redis://r\n    password: " + reference)
		src.FileName = filepath.Join(dir, "relay.yaml")
		if got := load(t, src).Routes[0].Destination.Password; got != want {
			t.Errorf("%s gave %q, want %q", reference, got, want)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample(f))
	f.Add("routes: &r\n  - *r\n")
	f.Add("defaults: &d {ttl: never}\nroutes: {topic: a, url: 'amqp://u:${DB_PASSWORD}@h/v?exchange=e', <<: *d}")
	f.Fuzz(func(t *testing.T, file string) {
		if strings.Contains(file, "file") || strings.Contains(file, "ssl") || strings.Contains(file, `\`) || strings.Contains(file, "\x00") {
			t.Skip("it could name a file to read")
		}
		cfg, err := config.Load(sources(file))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "relay.yaml:") && !strings.HasPrefix(err.Error(), "no routes") {
				t.Fatalf("the error has no place: %v", err)
			}
			return
		}
		if strings.ContainsAny(file, "\r\ufeff") || strings.HasPrefix(file, "\xff") || strings.HasPrefix(file, "\xfe") {
			return
		}
		windows := load(t, sources("\ufeff"+strings.ReplaceAll(file, "\n", "\r\n")))
		if windows.String() != cfg.String() {
			t.Fatalf("with a BOM and CRLF:\n%s\nwithout:\n%s", windows, cfg)
		}
	})
}
