package main_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// producer is an application with an outbox of its own.
type producer struct {
	*pgoutbox.Client
	t           *testing.T
	pool        *pgxpool.Pool
	url, schema string
}

func newProducer(t *testing.T, url, schema string) *producer {
	t.Helper()
	pool := pgtest.PoolAt(t, url)
	client, err := pgoutbox.New(t.Context(), pool, pgoutbox.WithSchema(schema), pgoutbox.WithMaintenance(false))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return &producer{Client: client, t: t, pool: pool, url: url, schema: schema}
}

func (p *producer) add(topic, payload string) {
	p.t.Helper()
	function := pgx.Identifier{p.schema, "add_message"}.Sanitize()
	if _, err := p.pool.Exec(p.t.Context(), "SELECT "+function+"($1, $2::bytea)", topic, []byte(payload)); err != nil {
		p.t.Fatal(err)
	}
}

func (p *producer) stats(topic string) pgoutbox.TopicStats {
	p.t.Helper()
	stats, err := p.Stats(p.t.Context(), topic)
	if err != nil || len(stats) != 1 {
		p.t.Fatalf("stats: %v, %v", stats, err)
	}
	return stats[0]
}

func (p *producer) wantPending(topic string, want int64) {
	p.t.Helper()
	if got, err := p.CountPending(p.t.Context(), topic); err != nil || got != want {
		p.t.Fatalf("%d messages are pending, want %d: %v", got, want, err)
	}
}

func (p *producer) startRelay(args ...string) *clitest.Process {
	p.t.Helper()
	return clitest.Start(p.t, []string{"DATABASE_URL=" + p.url}, append([]string{"relay", "--schema", p.schema}, args...)...)
}

func terminate(t *testing.T, relay *clitest.Process) clitest.Result {
	t.Helper()
	relay.Signal(syscall.SIGTERM)
	result := relay.Wait()
	wantResult(t, result, 0, "stopped")
	return result
}

func TestRelayPrintsMessagesOnWakeUps(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	app.add("a=b", "first \x1b[2J")
	relay := app.startRelay("--route", "a=b=stdout", "--poll-interval", "1h", "--log-format", "json")
	relay.WaitFor(`"topic":"a=b","id":1,`)
	app.add("a=b", "\x00\xff")
	relay.WaitFor(`"payload_base64":"AP8="`)

	result := terminate(t, relay)
	if strings.Count(result.Stdout, "\n") != 2 || !strings.Contains(result.Stdout, `"payload":"first \u001b[2J"`) {
		t.Errorf("printed:\n%s", result.Stdout)
	}
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		if !json.Valid([]byte(line)) || strings.Contains(line, `"level":"warn"`) || strings.Contains(line, `"level":"error"`) {
			t.Errorf("unexpected line: %s", line)
		}
	}
	app.wantPending("a=b", 0)
}

// slowHook is a receiver that answers only once release is closed.
func slowHook(t *testing.T) (url string, requests *atomic.Int64, release chan struct{}) {
	t.Helper()
	requests, release = new(atomic.Int64), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		requests.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests, release
}

func TestRelayFinishesItsFlushOnSIGTERM(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	url, requests, release := slowHook(t)
	app.add("orders", "under way")
	relay := app.startRelay("--route", "orders="+url, "--shutdown-timeout", "2m")
	pgtest.Eventually(t, "the request", func() bool { return requests.Load() == 1 })

	relay.Signal(syscall.SIGTERM)
	relay.WaitFor("stopping")
	app.wantPending("orders", 1)
	close(release)
	wantResult(t, relay.Wait(), 0, "stopped")
	app.wantPending("orders", 0)
	if n := requests.Load(); n != 1 {
		t.Errorf("%d requests for one message", n)
	}
}

func TestRelayKeepsWhatTheShutdownTimeoutCutsOff(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	url, requests, _ := slowHook(t)
	app.add("orders", "never answered")
	relay := app.startRelay("--route", "orders="+url, "--shutdown-timeout", "100ms")
	pgtest.Eventually(t, "the request", func() bool { return requests.Load() == 1 })

	wantResult(t, terminate(t, relay), 0, "shutdown timeout")
	app.wantPending("orders", 1)
}

func TestRelayRetriesThenDeadLetters(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == secret && r.URL.RawQuery == "k="+secret {
			requests.Add(1)
		}
		w.WriteHeader(http.StatusInternalServerError)
	}))
	t.Cleanup(server.Close)
	app.add("orders", "poison")
	url := fmt.Sprintf("http://u:%s@%s/%[1]s?k=%[1]s", secret, server.Listener.Addr())
	relay := app.startRelay("--route", "orders="+url, "--max-attempts", "3", "--retry-base-delay", "10ms",
		"--retry-max-delay", "20ms", "--ttl", "7d", "--log-level", "debug")
	pgtest.Eventually(t, "a dead letter", func() bool { return app.stats("orders").Dead.N == 1 })

	if log := terminate(t, relay).Stderr; !strings.Contains(log, "status 500") || strings.Contains(log, secret) {
		t.Errorf("want the cause and no secret in the log:\n%s", log)
	}
	if n, ttl := requests.Load(), app.stats("orders").TTL; n != 3 || ttl.Hours() != 7*24 {
		t.Errorf("%d attempts, ttl %v", n, ttl)
	}
}

func TestRelaysShareTheLoad(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	url, requests, release := slowHook(t)
	for range 6 {
		app.add("orders", "m")
	}
	args := []string{"--route", "orders=" + url, "--batch-size", "1", "--concurrency", "3"}
	first, second := app.startRelay(args...), app.startRelay(args...)
	pgtest.Eventually(t, "three flushes in each relay", func() bool { return requests.Load() == 6 })
	app.wantPending("orders", 6)
	close(release)
	terminate(t, first)
	terminate(t, second)
	app.wantPending("orders", 0)
}

func TestStandbyRelayTakesOver(t *testing.T) {
	t.Parallel()
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	args := []string{"--route", "ledger=stdout", "--exclusive", "--lease-duration", "10m"}
	app.add("ledger", "one")
	first := app.startRelay(args...)
	first.WaitFor(`"payload":"one"`)
	second, third := app.startRelay(args...), app.startRelay(args...)
	second.WaitFor("relaying")
	third.WaitFor("relaying")
	app.add("ledger", "two")
	first.WaitFor(`"payload":"two"`)
	if printed := terminate(t, third).Stdout + second.Stdout(); printed != "" {
		t.Errorf("a standby delivered %s", printed)
	}

	terminate(t, first)
	app.add("ledger", "three")
	second.WaitFor(`"payload":"three"`)
	if printed := terminate(t, second).Stdout; strings.Count(printed, "\n") != 1 {
		t.Errorf("a clean handover made duplicates:\n%s", printed)
	}
}

func TestRelayWaitsForOneDatabaseAndServesTheOther(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	late := pgtest.Server(t, localpg.Config{Password: password})
	wrong := clitest.Run(t, "", nil, "relay", "--route", "a=stdout", "--database-url", strings.Replace(late.URL(), password, "hunter3", 1))
	wantResult(t, wrong, 1, "password authentication failed")
	if err := late.Crash(t.Context()); err != nil {
		t.Fatal(err)
	}
	idle := clitest.Start(t, []string{"DATABASE_URL=" + late.URL()}, "relay", "--route", "a=stdout")
	idle.WaitFor("waiting for the database")
	terminate(t, idle)

	early := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	file := writeConfig(t, `
databases:
  - {name: early, url: "${EARLY}", schema: `+early.schema+`}
  - {name: late, url: "${LATE}"}
routes:
  - {topic: orders, fan_out: [copy.a, copy.b]}
  - {topic: copy.a, url: stdout}
  - {topic: copy.b, url: stdout, databases: late}
`)
	relay := clitest.Start(t, []string{"EARLY=" + early.url, "LATE=" + late.URL()}, "relay", "--config", file)
	relay.WaitFor("waiting for the database")
	early.add("orders", "from early")
	relay.WaitFor("from early")

	if err := late.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	newProducer(t, late.URL(), "outbox").add("orders", "from late")
	pgtest.Eventually(t, "both copies", func() bool { return strings.Count(relay.Stdout(), "from late") == 2 })

	if err := late.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	newProducer(t, late.URL(), "outbox").add("orders", "after a restart")
	relay.WaitFor("after a restart")
	if log := terminate(t, relay).Stderr + wrong.Stderr; strings.Contains(log, "hunter") {
		t.Errorf("a password is in the log:\n%s", log)
	}
	early.wantPending("copy.b", 1)
}

func TestRelayBehindPgBouncer(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	bouncer := pgtest.PgBouncer(t, url)
	relay := clitest.Start(t, nil, "relay", "--route", "orders=stdout", "--poll-interval", "50ms",
		"--database-url", bouncer+"&default_query_exec_mode=exec")
	relay.WaitFor("relaying")
	newProducer(t, url, "outbox").add("orders", "through the pooler")
	relay.WaitFor("through the pooler")
	terminate(t, relay)

	// It fails once it meets a statement that an earlier client left on the server's connection.
	pgtest.Eventually(t, "advice on the query mode", func() bool {
		return strings.Contains(clitest.Run(t, "", nil, "migrate", "--database-url", bouncer).Stderr, "default_query_exec_mode=exec")
	})
}

func TestRelayWaitsForTheMigrationAndServesProbes(t *testing.T) {
	t.Parallel()
	url, schema := pgtest.URL(t), pgtest.Schema(t)
	relay := clitest.Start(t, []string{"DATABASE_URL=" + url},
		"relay", "--schema", schema, "--route", "orders=stdout", "--migrate=false", "--listen", "127.0.0.1:0")
	relay.WaitFor("pgoutbox migrate")
	relay.WaitFor("url=")
	base := regexp.MustCompile(`http://\S+`).FindString(relay.Stderr())
	answers := func(path string, status int, text string) bool {
		resp, err := http.Get(base + path)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		return err == nil && resp.StatusCode == status && strings.Contains(string(body), text)
	}
	if !answers("/healthz", http.StatusOK, "") || !answers("/readyz", http.StatusServiceUnavailable, "") {
		t.Error("a waiting relay should be alive and not ready")
	}

	newProducer(t, url, schema).add("orders", "m")
	pgtest.Eventually(t, "readiness", func() bool { return answers("/readyz", http.StatusOK, "") })
	pgtest.Eventually(t, "the metric", func() bool { return answers("/metrics", http.StatusOK, "pgoutbox_messages_delivered_total{") })
	pgtest.Eventually(t, "the dashboard", func() bool { return answers("/", http.StatusOK, "orders") })
	terminate(t, relay)
}
