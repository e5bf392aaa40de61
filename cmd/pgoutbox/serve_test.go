package main_test

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func dashboardAddress(p *clitest.Process) string {
	p.WaitFor("Dashboard: ")
	return regexp.MustCompile(`Dashboard: (\S+)`).FindStringSubmatch(p.Stdout())[1]
}

func requestPage(t *testing.T, method, address, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	request.SetBasicAuth("", token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	content, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

func TestServe(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test"
	schema := pgtest.Schema(t)
	env := []string{"DATABASE_URL=" + pgtest.URL(t), "PGOUTBOX_SCHEMA=" + schema}
	for listen, want := range map[string]string{"127.0.0.1:0": "pgoutbox migrate", ":0": "PGOUTBOX_TOKEN"} {
		if got := clitest.Run(t, "", env, "serve", "--listen", listen); got.Code != 1 || !strings.Contains(got.Stderr, want) {
			t.Errorf("on %s with no schema and no token: %+v", listen, got)
		}
	}
	if got := clitest.Run(t, "", env, "migrate"); got.Code != 0 {
		t.Fatalf("migrate: %+v", got)
	}
	if _, err := pgtest.Pool(t).Exec(t.Context(), "SELECT "+schema+".add_message('orders', 'x'::text)"); err != nil {
		t.Fatal(err)
	}

	serve := clitest.Start(t, append(env, "PGOUTBOX_TOKEN="+token), "serve", "--listen", "127.0.0.1:0", "--read-only")
	address := dashboardAddress(serve)
	for _, c := range []struct {
		method, path, token string
		status              int
		text                string
	}{
		{"GET", "/", token, 200, "orders"},
		{"GET", "/", "", 401, "token"},
		{"GET", "/metrics", token, 200, `state="ready",topic="orders"} 1`},
		{"GET", "/healthz", "", 200, "ok"},
		{"GET", "/readyz", "", 200, "ready"},
		{"POST", "/pause?topic=orders", token, 403, "read-only"},
	} {
		if status, body := requestPage(t, c.method, address+c.path, c.token); status != c.status || !strings.Contains(body, c.text) {
			t.Errorf("%+v: got %d:\n%s", c, status, body)
		}
	}
	serve.Signal(syscall.SIGTERM)
	if got := serve.Wait(); got.Code != 0 || strings.Contains(got.Stdout+got.Stderr, token) {
		t.Errorf("at SIGTERM: %+v", got)
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	pgtest.URL(t) // Where PostgreSQL is missing this ends the test, before the demo would download it.
	demo := clitest.Start(t, nil, "demo", "--listen", "127.0.0.1:0")
	address := dashboardAddress(demo)
	for path, want := range map[string]string{
		"/": "unknown currency",
		"/search?q=type%3Dorder.placed&state=archived": "Delivered",
		"/dead":    "mailbox unavailable",
		"/metrics": `pgoutbox_delivery_lag_seconds_count{source="demo",topic="payments.ledger"}`,
	} {
		pgtest.Eventually(t, path+" shows "+want, func() bool {
			_, body := requestPage(t, http.MethodGet, address+path, "")
			return strings.Contains(body, want)
		})
	}

	database, err := url.Parse(regexp.MustCompile(`DATABASE_URL='(.+)'`).FindStringSubmatch(demo.Stdout())[1])
	if err != nil {
		t.Fatal(err)
	}
	if got := clitest.Run(t, "", []string{"DATABASE_URL=" + database.String()}, "stats"); !strings.Contains(got.Stdout, "emails") {
		t.Errorf("stats on the demo's database: %+v", got)
	}
	demo.Signal(syscall.SIGINT)
	if got := demo.Wait(); got.Code != 0 || got.Stderr != "" {
		t.Errorf("at Ctrl-C: %+v", got)
	}
	if port, _ := strconv.Atoi(database.Port()); localproc.Listening(port) {
		t.Error("the demo left its database running")
	}
}
