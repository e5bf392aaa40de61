package monitor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type served struct {
	*monitor.Monitor
	t *testing.T
}

func serve(t *testing.T, token string) served {
	t.Parallel()
	m, err := monitor.Listen(monitor.Config{Listen: "127.0.0.1:0", Token: token})
	must(t, err)
	ended := make(chan error)
	go func() { ended <- m.Serve(t.Context()) }()
	t.Cleanup(func() { must(t, errors.Join(<-ended, m.Close())) })
	return served{m, t}
}

// source adds a client that has one message in each of topics.
func (s served) source(name string, topics []string, opts ...pgoutbox.OutboxOpt) (*pgoutbox.Client, *pgxpool.Pool) {
	t, pool := s.t, pgtest.Pool(s.t)
	observer, err := s.Observer(name)
	must(t, err)
	client, err := pgoutbox.New(context.Background(), pool, append(opts, pgoutbox.WithSchema(migrated.Schema(t)), pgoutbox.WithObserver(observer))...)
	must(t, err)
	t.Cleanup(func() { must(t, client.Close(context.Background())) })
	for _, topic := range topics {
		must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			return client.AddMessages(t.Context(), tx, topic, []pgoutbox.MessageOpts{{Payload: []byte("x")}})
		}))
	}
	must(t, s.Add(name, client))
	return client, pool
}

// get wants the status and each of texts, and returns the body.
func (s served) get(path, token string, status int, texts ...string) string {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL()+path, nil)
	must(s.t, err)
	request.Close = true
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	body, err := io.ReadAll(response.Body)
	must(s.t, errors.Join(err, response.Body.Close()))
	if response.StatusCode != status {
		s.t.Fatalf("%s answered %d, want %d: %s", path, response.StatusCode, status, body)
	}
	for _, text := range texts {
		if !strings.Contains(string(body), text) {
			s.t.Fatalf("%s lacks %q:\n%s", path, text, body)
		}
	}
	return string(body)
}

// holdUpMessages gives the topic "hooks" a stuck key, a snoozed one and a detached call, until the test ends.
func holdUpMessages(t *testing.T, client *pgoutbox.Client, pool *pgxpool.Pool) {
	must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		return client.AddMessages(t.Context(), tx, "hooks", []pgoutbox.MessageOpts{
			{Key: "stuck", Payload: []byte("x")}, {Key: "snoozed", Payload: []byte("x")}, {Key: "slow", Payload: []byte("x")},
		})
	}))
	client.AddFlusher("hooks", pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		if m.Key == "slow" {
			<-t.Context().Done()
		}
		return map[string]error{"stuck": errors.New("refused"), "snoozed": pgoutbox.Snooze(errors.New("busy"), time.Hour)}[m.Key]
	}, pgoutbox.WithEachConcurrency(4), pgoutbox.WithDetachAfter(50*time.Millisecond)))
	var subscription sync.WaitGroup
	subscription.Go(func() { _ = client.Subscribe(t.Context(), "hooks") })
	t.Cleanup(subscription.Wait)
}

func TestAlertsAndDocsNameTheMetricsThatAreServed(t *testing.T) {
	s := serve(t, "")
	client, pool := s.source("shop", []string{"orders", "stale"},
		pgoutbox.WithTopicExpiration("stale", time.Millisecond), pgoutbox.WithMaintenanceInterval(100*time.Millisecond))
	client.AddFlusher("orders", pgoutbox.NewNopFlusher())
	must(t, client.AcquireTopic(t.Context(), "orders"))
	_, err := client.ProcessMessages(t.Context(), "orders")
	must(t, err)
	holdUpMessages(t, client, pool)
	s.NoteReload(false)
	var metrics string
	pgtest.Eventually(t, "a message to expire, and others to be held up", func() bool {
		metrics = s.get("/metrics", "", 200)
		return strings.Contains(metrics, "pgoutbox_messages_expired_total") && strings.Contains(metrics, "pgoutbox_topic_detached") &&
			strings.Contains(metrics, "pgoutbox_topic_stuck_keys")
	})

	selectors := regexp.MustCompile(`(pgoutbox_[a-z_]+)(?:\{([^}]*)\})?`)
	read := func(path string) string {
		text, readErr := os.ReadFile(path)
		must(t, readErr)
		return string(text)
	}
	alerts, docs := read("../../../examples/prometheus/alerts.yaml"), read("../../../docs/metrics.md")
	if !selectors.MatchString(alerts) {
		t.Fatal("the alerts name no metric")
	}
	for _, named := range selectors.FindAllStringSubmatch(alerts+docs, -1) {
		// A finding has a series only while it lasts, so here it is enough that its state exists.
		if state, ok := strings.CutPrefix(named[2], "state="); ok && strings.HasPrefix(named[1], "pgoutbox_topic_finding") &&
			slices.Contains(triage.States(), pgoutbox.TopicState(strings.Trim(state, `"`))) {
			named[2] = "state="
		}
		if !regexp.MustCompile(`(?m)^` + named[1] + `(_count|_bucket)?[{ ].*` + regexp.QuoteMeta(named[2])).MatchString(metrics) {
			t.Errorf("%s is not served", named[0])
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (pgoutbox_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(docs, "`"+family[1]+"`") {
			t.Errorf("%s is not documented", family[1])
		}
	}
}

func TestSeveralSources(t *testing.T) {
	s := serve(t, "")
	s.get("/readyz", "", 503)
	s.get("/healthz", "", 200)
	client, _ := s.source("shop", []string{"orders"})
	s.get("/", "", 200, "orders")
	s.source("<b>", []string{"in\"voices\n"})

	s.get("/", "", 200, `href="sources/0/">shop`, `href="sources/1/">&lt;b&gt;`)
	s.get("/sources/1/", "", 200, "voices")
	s.get("/sources/0/base.css", "", 200)
	s.get("/sources/2/", "", 404)
	s.get("/metrics", "", 200,
		`pgoutbox_topic_depth{source="shop",state="ready",topic="orders"} 1`,
		`pgoutbox_messages_added_total{source="<b>",topic="in\"voices\n"} 1`)
	if err := s.Add("shop", client); err == nil {
		t.Error("a name was taken twice")
	}
}

func TestTokenAndReadiness(t *testing.T) {
	const token = "a-token-for-these-tests"
	s := serve(t, token)
	client, pool := s.source("shop", []string{"orders"}, pgoutbox.WithHealthThreshold(1))
	for _, path := range []string{"/", "/metrics", "/sources/0/"} {
		s.get(path, "wrong", 401)
		s.get(path, token, 200)
	}

	client.AddFlusher("orders", pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		return pgoutbox.Unavailable(errors.New("broker down"))
	}))
	if _, err := client.ProcessMessages(t.Context(), "orders"); err == nil {
		t.Fatal("the flush succeeded")
	}
	s.get("/readyz", token, 200, "broker down")

	pool.Close()
	s.get("/readyz", token, 503, "closed pool")
	if body := s.get("/readyz", "", 503); body != "not ready\n" {
		t.Errorf("without the token, /readyz tells %q", body)
	}
	s.get("/healthz", "", 200)
}

func TestReadinessNamesTheStateOfTheFirstFewTroubledTopics(t *testing.T) {
	s := serve(t, "")
	var topics []string
	for i := range 24 {
		topics = append(topics, fmt.Sprint("tenant.", i))
	}
	client, _ := s.source("shop", append(topics, "ledger"), pgoutbox.WithHealthThreshold(1))
	for _, topic := range topics {
		client.AddFlusher(topic, pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
			return pgoutbox.Unavailable(errors.New("broker down"))
		}))
		if _, err := client.ProcessMessages(t.Context(), topic); err == nil {
			t.Fatal("the flush succeeded")
		}
	}
	must(t, client.AcquireTopic(t.Context(), "ledger"))
	must(t, client.ReleaseTopic(t.Context(), "ledger"))
	client.AddFlusher("ledger", pgoutbox.NewNopFlusher())
	var subscription sync.WaitGroup
	subscription.Go(func() { _ = client.Subscribe(t.Context(), "ledger") })
	t.Cleanup(subscription.Wait)
	pgtest.Eventually(t, "the subscription to meet the exclusive topic", func() bool { return len(client.Health().Findings) == 25 })

	body := s.get("/readyz", "", 200, `topic "ledger" is in state no_holder`, "and 5 more")
	if n := strings.Count(body, "is failing"); n != 19 {
		t.Errorf("%d failing topics are listed:\n%s", n, body)
	}
}

func TestUnsafeAddressesAreRefusedBeforeBinding(t *testing.T) {
	for cfg, want := range map[[2]string]string{
		{":0", ""}:               "needs a token",
		{"0.0.0.0:0", ""}:        "needs a token",
		{"[::]:0", ""}:           "needs a token",
		{"8080", ""}:             "host:port",
		{"127.0.0.1:0", "short"}: "at least 16",
	} {
		if _, err := monitor.Listen(monitor.Config{Listen: cfg[0], Token: cfg[1]}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want it to say %q", cfg, err, want)
		}
	}
}
