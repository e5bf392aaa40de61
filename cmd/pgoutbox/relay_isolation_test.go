package main_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// customers is one webhook endpoint that stands for many customers, one per key.
// It answers 200, except to the keys that start with "bad".
type customers struct {
	route string // the value of --route for the topic "orders"

	mu   sync.Mutex
	keys []string // of the requests so far
}

func newCustomers(t *testing.T, bad http.HandlerFunc) *customers {
	t.Helper()
	c := &customers{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		key := r.Header.Get("Pgoutbox-Key")
		c.mu.Lock()
		c.keys = append(c.keys, key)
		c.mu.Unlock()
		if strings.HasPrefix(key, "bad") {
			bad(w, r)
		}
	}))
	t.Cleanup(server.Close)
	c.route = "orders=" + server.URL
	return c
}

// requests returns the keys of the requests so far that start with prefix.
func (c *customers) requests(prefix string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (c *customers) waitForBad(t *testing.T, n int) {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprint(n, " requests for bad keys"), func() bool { return len(c.requests("bad")) >= n })
}

func answer(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

// answerAfter hangs until release is closed, which a nil one never is.
func answerAfter(release chan struct{}) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}
}

// addOrders adds n messages, giving them in turn the keys prefix0, prefix1 and so on.
// It uses the SQL function because that wakes the relay, and this client would not.
func (p *producer) addOrders(n int, prefix string, keys int) {
	p.t.Helper()
	function := pgx.Identifier{p.schema, "add_message"}.Sanitize()
	query := "SELECT " + function + "('orders', '{}'::bytea, key => $1::text || i % $2::int) FROM generate_series(0, $3::int - 1) i"
	if _, err := p.pool.Exec(p.t.Context(), query, prefix, keys, n); err != nil {
		p.t.Fatal(err)
	}
}

func (p *producer) waitForPending(want int64) {
	p.t.Helper()
	pgtest.Eventually(p.t, fmt.Sprint(want, " pending messages"), func() bool {
		got, err := p.CountPending(p.t.Context(), "orders")
		return err == nil && got == want
	})
}

func (p *producer) wantDead(n, attempts int, cause string) {
	p.t.Helper()
	dead, err := p.ListDead(p.t.Context(), pgoutbox.DeadFilter{Topic: "orders"})
	if err != nil || len(dead) != n {
		p.t.Fatalf("%d dead letters, want %d: %v", len(dead), n, err)
	}
	for _, d := range dead {
		if !strings.HasPrefix(d.Key, "bad") || d.Attempts < attempts || !strings.Contains(d.LastError, cause) {
			p.t.Errorf("key %s died after %d attempts of %q, want a bad key, %d and %q", d.Key, d.Attempts, d.LastError, attempts, cause)
		}
	}
}

// Polls are an hour apart in these tests, so a message that waits for one fails its test.
func (p *producer) relayTo(c *customers, args ...string) *clitest.Process {
	p.t.Helper()
	return p.startRelay(append([]string{"--route", c.route, "--poll-interval", "1h"}, args...)...)
}

// relayWith is relayTo with keys of the route's "webhook" that have no flag.
func (p *producer) relayWith(c *customers, webhook string, args ...string) *clitest.Process {
	p.t.Helper()
	_, url, _ := strings.Cut(c.route, "=")
	file := writeConfig(p.t, fmt.Sprintf("routes: {topic: orders, url: %q, poll_interval: 1h, webhook: {%s}}", url, webhook))
	return p.startRelay(append([]string{"--config", file}, args...)...)
}

var quickRetries = []string{"--max-attempts", "3", "--retry-base-delay", "10ms", "--retry-max-delay", "20ms"}

func TestEventsThatAlwaysGet502DieAndTheRestArrive(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, answer(http.StatusBadGateway))
	app.addOrders(8, "bad", 8)
	app.addOrders(200, "good", 200)
	relay := app.relayTo(hook, quickRetries...)
	app.waitForPending(0)
	terminate(t, relay)
	app.wantDead(8, 3, "status 502")
	if n := len(hook.requests("good")); n != 200 {
		t.Errorf("%d requests for 200 good events", n)
	}
}

func TestManyFailingKeysDoNotStopHealthyOnes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		bad     http.HandlerFunc
		webhook string
	}{
		"504":           {answer(http.StatusGatewayTimeout), ""},
		"crash":         {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, ""},
		"hang":          {answerAfter(nil), "timeout: 1s, concurrency: 64, detach_after: off"},
		"detached hang": {answerAfter(nil), "timeout: 1s, concurrency: 64, detach_after: 200ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, tc.bad)
			app.addOrders(300, "bad", 150)
			app.addOrders(100, "good", 100)
			relay := app.relayWith(hook, tc.webhook)
			app.waitForPending(300)
			// By now the failing keys are being retried, which must not hold up new messages either.
			hook.waitForBad(t, 151)
			app.addOrders(100, "later", 100)
			app.waitForPending(300)
			terminate(t, relay)
			app.wantDead(0, 0, "")
		})
	}
}

func TestOneCustomers429SnoozesOnlyThatCustomer(t *testing.T) {
	t.Parallel()
	var throttled sync.Map
	app := newProducer(t, pgtest.URL(t), migrated.Schema(t))
	hook := newCustomers(t, func(w http.ResponseWriter, r *http.Request) {
		// The first customer is throttled for good, and the second only once.
		key := r.Header.Get("Pgoutbox-Key")
		if _, again := throttled.LoadOrStore(key, true); !again {
			w.Header().Set("Retry-After", map[string]string{"bad0": "3600", "bad1": "1"}[key])
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	app.addOrders(16, "bad", 2)
	app.addOrders(400, "good", 50)
	// With one attempt, a snooze that cost it would make a dead letter.
	relay := app.relayTo(hook, "--webhook-status", "429=snooze", "--webhook-status", "404=permanent", "--max-attempts", "1")
	app.waitForPending(8)
	terminate(t, relay)
	app.wantDead(0, 0, "")
	for prefix, want := range map[string]int{"good": 400, "bad0": 1, "bad1": 9} {
		if got := len(hook.requests(prefix)); got != want {
			t.Errorf("%d requests for %q keys, want %d", got, prefix, want)
		}
	}
}

func TestASlowKeyIsDetachedByDefaultAndWaitedForAtShutdown(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, answerAfter(release))
	app.addOrders(1, "bad", 1)
	app.addOrders(50, "good", 50)
	relay := app.relayWith(hook, "timeout: 2m", "--shutdown-timeout", "2m")
	app.waitForPending(1)
	app.addOrders(1, "bad", 1)
	app.addOrders(50, "later", 50)
	app.waitForPending(2)

	relay.Signal(syscall.SIGTERM)
	relay.WaitFor("stopping")
	close(release)
	result := relay.Wait()
	wantResult(t, result, 0, "stopped")
	// The key's second message goes out only if the answer came before the client began to close.
	requests := len(hook.requests("bad"))
	app.wantPending("orders", int64(2-requests))
	if strings.Contains(result.Stderr, "WRN") || strings.Contains(result.Stderr, "ERR") {
		t.Errorf("a slow request is no fault, but the log has:\n%s", result.Stderr)
	}
}

func TestTheShutdownTimeoutCutsOffADetachedRequest(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, answerAfter(nil))
	app.addOrders(1, "bad", 1)
	app.addOrders(1, "good", 1)
	relay := app.relayWith(hook, "timeout: 2m, detach_after: 10ms", "--shutdown-timeout", "100ms", "--max-attempts", "1")
	app.waitForPending(1)
	hook.waitForBad(t, 1)
	wantResult(t, terminate(t, relay), 0, "shutdown timeout")
	app.wantPending("orders", 1)

	healed := newCustomers(t, answer(http.StatusOK))
	relay = app.relayTo(healed)
	healed.waitForBad(t, 1)
	terminate(t, relay)
	app.wantPending("orders", 0)
}

func TestAHangLongerThanTheFlushTimeoutCostsAttempts(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"in the flush": {"--webhook-detach-after", "off"},
		"detached":     {"--webhook-detach-after", "50ms"},
		"exclusive":    {"--exclusive"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, answerAfter(nil))
			app.addOrders(1, "bad", 1)
			app.addOrders(100, "good", 10)
			relay := app.relayTo(hook, slices.Concat(args, quickRetries, []string{"--flush-timeout", "1s"})...)
			app.waitForPending(0)
			terminate(t, relay)
			app.wantDead(1, 3, "no response")
		})
	}
}

func TestRelayMakesOneDeadLetterOfAnOutageUnderGrace(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, answer(http.StatusBadGateway))
	app.addOrders(4, "bad", 4)
	relay := app.relayTo(hook, slices.Concat(quickRetries, []string{"--retry-outage-grace", "1h"})...)
	hook.waitForBad(t, 60)
	terminate(t, relay)
	app.wantDead(1, 3, "status 502")
}

func TestRelaySendsNoMoreThanTheBurstUnderARateLimit(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, nil)
	app.addOrders(20, "good", 20)
	relay := app.relayTo(hook, "--rate-limit", "0.0001", "--rate-burst", "5")
	app.waitForPending(15)
	terminate(t, relay)
	app.wantPending("orders", 15)
}

func TestRelayWithFairKeysLetsAKeyPassAnothersBurst(t *testing.T) {
	t.Parallel()
	app, hook := newProducer(t, pgtest.URL(t), migrated.Schema(t)), newCustomers(t, nil)
	app.addOrders(200, "burst", 1)
	app.addOrders(1, "good", 1)
	relay := app.relayTo(hook, "--fair-keys", "--batch-size", "10")
	app.waitForPending(0)
	terminate(t, relay)
	if at := slices.Index(hook.requests(""), "good0"); at >= 10 {
		t.Errorf("the other key's message was request %d, want it in the first batch", at+1)
	}
}
