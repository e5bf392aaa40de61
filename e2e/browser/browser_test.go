// Package browser_test drives the dashboard in a real headless Chromium.
package browser_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// Each would leave an element of the class "injected", were it taken as markup.
const (
	topic   = `../<i class="injected">orders</i>/?&#`
	key     = `"><u class="injected">key</u>`
	payload = `</pre><script class="injected">document.title = "ran"</script>`
	cause   = `<img class="injected" src="x" onerror="document.title = 'ran'"> refused &amp; gone`
)

func TestOperatorRedrivesADeadLetter(t *testing.T) {
	b := openBrowser(t)
	pool := pgtest.Pool(t)
	client, err := pgoutbox.New(t.Context(), pool, pgoutbox.WithSchema(pgtest.Schema(t)))
	b.must(err)
	defer func() { b.must(client.Close(context.Background())) }()

	b.must(pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		return client.AddMessages(t.Context(), tx, topic, []pgoutbox.MessageOpts{{Key: key, Payload: []byte(payload), Headers: map[string]string{"note": payload}}})
	}))
	client.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return pgoutbox.Permanent(errors.New(cause)) }))
	if _, err = client.ProcessMessages(t.Context(), topic); err == nil {
		t.Fatal("the flush succeeded")
	}

	pages, err := dashboard.New(client)
	b.must(err)
	var down atomic.Bool
	server := httptest.NewServer(http.StripPrefix("/admin/outbox", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "back soon", http.StatusOK) // An error status would be logged to the console.
			return
		}
		pages.ServeHTTP(w, r)
	})))
	defer server.Close()

	// Find the letter, on a phone, and read it.
	b.must(chromedp.Do(b.ctx, chromedp.EmulateViewport(360, 740), chromedp.Navigate(server.URL+"/admin/outbox/")))
	b.waitForText(".findings .name", topic)
	b.follow(".findings .name")
	b.waitForText("tbody .cause", cause)
	b.follow("a.letter")
	for selector, want := range map[string]string{"#error": cause, "#payload": payload, "#topic": topic, "#key": key, "#headers dd": payload} {
		b.waitForText(selector, want)
	}

	// Redrive it, and watch the topic's page go from one ready message to none by itself.
	b.follow("#redrive")
	b.waitForText("#notice", "Redrove 1 message.")
	b.waitForText(".empty", "No dead letters.")
	b.follow(".brand")
	b.follow("tbody .name")
	b.waitForText(".tiles dd", "1")
	b.must(chromedp.Do(b.ctx, chromedp.SendKeys(chromedp.CSS(`[name="ttl"]`), "half typed")))

	client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	delivered, err := client.ProcessMessages(t.Context(), topic)
	if err != nil || len(delivered) != 1 || string(delivered[0].Payload) != payload || delivered[0].Key != key {
		t.Fatalf("delivered %v: %v", delivered, err)
	}
	b.waitForText(".tiles dd", "0")
	b.waitForText(".chart.backlog strong", "0")
	if typed := evaluate[string](b, `document.activeElement.value`); typed != "half typed" {
		t.Errorf("after the update the focused field holds %q", typed)
	}
	b.checkPage()

	// Old numbers must not pass for live ones.
	down.Store(true)
	b.waitForText("#live", "Stale")
	down.Store(false)
	b.waitForText("#live", "Live")
}

type browser struct {
	*testing.T
	ctx context.Context
}

// openBrowser fails the test at any script error, failed request or breach of the content security policy.
func openBrowser(t *testing.T) browser {
	path, err := exec.LookPath("chromium")
	if err != nil {
		pgtest.Missing(t, err)
	}
	opts := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := browser{t, ctx}
	b.must(chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %s %s", e.ExceptionDetails.Text, e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" || e.Entry.Level == "error" && t.Context().Err() == nil {
				t.Errorf("browser log: %s %s", e.Entry.Text, e.Entry.URL)
			}
		}
	}))
	return b
}

func (b browser) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func evaluate[T any](b browser, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	b.must(err)
	return value
}

func (b browser) waitForText(selector, want string) {
	b.Helper()
	pgtest.Eventually(b, selector+" reads "+want, func() bool {
		return strings.TrimSpace(evaluate[string](b, "document.querySelector(`"+selector+"`)?.textContent ?? ''")) == want
	})
}

// follow checks the page, then clicks and waits for the next one.
func (b browser) follow(selector string) {
	b.Helper()
	b.checkPage()
	response, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS(selector)))
	b.must(err)
	if response.Status != http.StatusOK {
		b.Fatalf("%s led to %s, which answered %d", selector, response.URL, response.Status)
	}
}

func (b browser) checkPage() {
	b.Helper()
	for problem, expression := range map[string]string{
		"took text as markup":      `document.querySelector(".injected") !== null || document.title === "ran"`,
		"is wider than the screen": `document.documentElement.scrollWidth > innerWidth`,
	} {
		if evaluate[bool](b, expression) {
			b.Errorf("%s %s", evaluate[string](b, "location.href"), problem)
		}
	}
}
