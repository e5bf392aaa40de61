// Package browser_test drives the dashboard in a real headless Chromium.
package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/scene"
)

func TestMain(m *testing.M) {
	pgtest.Parallel(2) // A window keeps a processor busy.
	pgtest.Main(m)
}

// chromium is the one browser that the tests share. The last of them to end stops it.
var chromium struct {
	sync.Mutex
	users int
	ctx   context.Context
	stop  func()
}

func shareChromium(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		pgtest.Missing(t, err)
	}
	chromium.Lock()
	defer chromium.Unlock()
	if chromium.users == 0 {
		opts := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
			chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
			chromedp.Flag("no-sandbox", os.Geteuid() == 0),
			chromedp.Flag("disable-background-networking", true),
			chromedp.Flag("disable-component-update", true),
			chromedp.Flag("disable-quic", true),
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		})
		allocator, stopProcess := chromedp.NewExecAllocator(context.Background(), opts...)
		ctx, disconnect := chromedp.NewContext(allocator)
		chromium.ctx, chromium.stop = ctx, func() { disconnect(); stopProcess() }
		if err := chromedp.Do(ctx); err != nil {
			chromium.stop()
			t.Fatal(err)
		}
	}
	chromium.users++
	t.Cleanup(func() {
		chromium.Lock()
		defer chromium.Unlock()
		if chromium.users--; chromium.users == 0 {
			chromium.stop()
		}
	})
	return chromium.ctx
}

// browser is a window of one test's own, and an outbox for it to look at.
type browser struct {
	*scene.Outbox
	ctx      context.Context
	closeTab func()
	// base is the server's address, and log is the dashboard's.
	base string
	log  scene.Log
}

// openBrowser fails the test at any script error, failed request or breach of the content security policy.
func openBrowser(t *testing.T) *browser {
	shared := shareChromium(t) // Before Parallel, so that every test is counted before the first one ends.
	t.Parallel()
	b := &browser{Outbox: scene.New(t)}
	ctx, cancel := context.WithTimeout(shared, 3*time.Minute)
	t.Cleanup(cancel)
	b.ctx, b.closeTab = chromedp.NewContext(ctx, chromedp.WithNewWindow(true))
	t.Cleanup(b.closeTab)
	b.Must(chromedp.Listen(b.ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %s %s", e.ExceptionDetails.Text, e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" || e.Entry.Level == "error" && t.Context().Err() == nil {
				t.Errorf("browser log: %s %s", e.Entry.Text, e.Entry.URL)
			}
		}
	}))
	// The tests' windows would take the focus from one another, and with it the keyboard.
	_, err := chromedp.Call(b.ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	b.Must(err)
	b.do(chromedp.EmulateViewport(1280, 1400))
	return b
}

func (b *browser) usePhone() { b.do(chromedp.EmulateViewport(360, 740)) }

// trustAnyCertificate is for this window alone, and the test's own proxy.
func (b *browser) trustAnyCertificate() {
	_, err := chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	b.Must(err)
}

func (b *browser) dashboard(opts ...dashboard.Option) http.Handler {
	pages, err := dashboard.New(b.Client, append(opts, dashboard.WithLogger(zerolog.New(&b.log)))...)
	b.Must(err)
	return pages
}

func (b *browser) serve(handler http.Handler) {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	b.base = server.URL
}

// open goes to a page. Unless the test has served something else, that is of the outbox's plain dashboard.
func (b *browser) open(path string) {
	b.Helper()
	if b.base == "" {
		b.serve(b.dashboard())
	}
	b.navigateBy(chromedp.Navigate(b.base + path))
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.Must(chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *browser, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	b.Must(err)
	return value
}

func (b *browser) texts(selector string) []string {
	b.Helper()
	return evaluate[[]string](b, fmt.Sprintf("[...document.querySelectorAll(%q)].map((found) => found.textContent.trim())", selector))
}

// waitFor waits until the texts of the elements that a selector finds are as wanted.
func (b *browser) waitFor(selector, what string, wanted func(texts []string) bool) {
	b.Helper()
	var texts []string
	defer func() {
		if !wanted(texts) {
			b.Logf("%s reads %q", selector, texts)
		}
	}()
	pgtest.Eventually(b, selector+" reads "+what, func() bool {
		texts = b.texts(selector)
		return wanted(texts)
	})
}

// waitForText looks at the first element, waitForPart at a part of it, and waitForAll at every element.
func (b *browser) waitForText(selector, want string) {
	b.Helper()
	b.waitFor(selector, want, func(texts []string) bool { return len(texts) > 0 && texts[0] == want })
}

func (b *browser) waitForPart(selector, part string) {
	b.Helper()
	b.waitFor(selector, part, func(texts []string) bool { return len(texts) > 0 && strings.Contains(texts[0], part) })
}

func (b *browser) waitForAll(selector string, want ...string) {
	b.Helper()
	b.waitFor(selector, fmt.Sprint(want), func(texts []string) bool { return slices.Equal(texts, want) })
}

// navigateBy waits for the page that a step leads to, and checks it.
func (b *browser) navigateBy(step chromedp.Action[chromedp.Void]) {
	b.Helper()
	response, err := chromedp.RunResponse(b.ctx, step)
	b.Must(err)
	if response.Status != http.StatusOK {
		b.Fatalf("%s answered %d", response.URL, response.Status)
	}
	b.checkPage()
}

// follow clicks a link or a button. It first rests the mouse on it, as a hand does, which holds the page still.
func (b *browser) follow(selector string) {
	b.Helper()
	b.pointAt(selector)
	b.waitForAll(".moved")
	b.navigateBy(chromedp.Click(chromedp.CSS(selector)))
}

// pointAt moves the mouse to the middle of an element, and returns where that is.
func (b *browser) pointAt(selector string) (x, y float64) {
	b.Helper()
	b.do(chromedp.ScrollIntoView(chromedp.CSS(selector)))
	at := evaluate[[2]float64](b, fmt.Sprintf("(({x, y, width, height}) => [x + width/2, y + height/2])(document.querySelector(%q).getBoundingClientRect())", selector))
	b.do(chromedp.MouseEvent(chromedp.MouseMoved, at[0], at[1]))
	return at[0], at[1]
}

// submit types into a field, and presses Enter.
func (b *browser) submit(selector, text string) {
	b.Helper()
	b.navigateBy(chromedp.SendKeys(chromedp.CSS(selector), text+kb.Enter))
}

func (b *browser) checkPage() {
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

func failWith(err error) func(*pgoutbox.Message) error {
	return func(*pgoutbox.Message) error { return err }
}
