package main_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func writeConfig(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "relay.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Parallel()
	env := []string{
		"DATABASE_URL=postgres://general.example/d",
		"PGOUTBOX_DATABASE_URL=postgres://specific.example/d",
		"PGOUTBOX_ROUTE=a=b=kafka://k1,k2/t\r\n\nc d=stdout\n",
		"PGOUTBOX_EXCLUSIVE=true", "PGOUTBOX_BATCH_SIZE=7", "PGOUTBOX_CONCURRENCY=9", "PGOUTBOX_TTL=",
	}
	got := clitest.Run(t, "", env, "relay", "--check", "--concurrency", "2")
	for _, want := range []string{
		"specific.example:5432", `route "a=b": kafka://k1,k2 (t)`, `route "c d": stdout`, "exclusive, concurrency 2, batch_size 7",
	} {
		wantResult(t, got, 0, want)
	}
	wantResult(t, clitest.Run(t, "", append(env, "PGOUTBOX_LEASE_DURATION=soon"), "relay", "--check"), 1, "PGOUTBOX_LEASE_DURATION")
}

func TestMistakesAreRefusedAtStart(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	env := []string{"DATABASE_URL=" + pgtest.URL(t), "PGOUTBOX_SCHEMA=" + pgtest.Schema(t)}
	file := writeConfig(t, "\ufeffroutes:\r\n  - topic: a\r\n    url: redis://:"+password+"@r\r\n    concurency: 2\r\n")
	absentDatabase := strings.Replace(pgtest.URL(t), "/postgres?", "/absent?", 1)
	for want, args := range map[string][]string{
		"no routes given": {"relay"},
		`relay.yaml:4: routes: unknown key "concurency"`: {"relay", "--config", file},
		`absent\x1b[2J.yaml`:                             {"relay", "--config", "absent\x1b[2J.yaml"},
		"put --route before":                             {"relay", "a=amqp://u:" + password + "@h"},
		"percent-encode":                                 {"relay", "--route", "a=amqp://u:" + password + "/x@h"},
		"--log-format: want":                             {"relay", "--route", "a=stdout", "--log-format", "xml"},
		"--schema: want":                                 {"relay", "--route", "a=stdout", "--schema", "my-outbox"},
		"--listen:":                                      {"relay", "--route", "a=stdout", "--listen", "8080"},
		`"absent" does not exist`:                        {"relay", "--route", "a=stdout", "--database-url", absentDatabase},
		"database URL: invalid port":                     {"migrate", "--database-url", "postgres://u:" + password + "@h:x/d"},
		"unknown command":                                {"migrate", "postgres://u:" + password + "@h/d"},
	} {
		got := clitest.Run(t, "", env, args...)
		wantResult(t, got, 1, want)
		if strings.Contains(got.Stderr, password) {
			t.Errorf("%q shows the password: %s", args, got.Stderr)
		}
	}
}

func TestTheManualsConfigsAreValid(t *testing.T) {
	t.Parallel()
	env := []string{
		"DATABASE_URL=postgres://127.0.0.1/shop", "EU_DATABASE_URL=postgres://eu.example/shop", "US_DATABASE_URL=postgres://us.example/shop",
		"KAFKA_PASSWORD=p", "PARTNER_SECRET=whsec_" + strings.Repeat("A", 32),
	}
	for _, page := range []string{"relay.md", "routing.md"} {
		manual, err := os.ReadFile(filepath.Join(clitest.Root(t), "docs", page))
		if err != nil {
			t.Fatal(err)
		}
		_, example, _ := strings.Cut(string(manual), "```yaml\n")
		example, _, _ = strings.Cut(example, "```")
		result := clitest.Run(t, "", env, "relay", "--check", "--config", writeConfig(t, example))
		if wantResult(t, result, 0, `route "orders"`); result.Stderr != "" {
			t.Errorf("%s: %s", page, result.Stderr)
		}
	}
}
