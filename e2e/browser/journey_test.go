package browser_test

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// Each would leave an element of the class "injected", were it taken as markup.
const (
	topic   = `../<i class="injected">orders</i>/?&#`
	key     = `"><u class="injected">key</u>`
	payload = `</pre><script class="injected">document.title = "ran"</script>`
	cause   = `<img class="injected" src="x" onerror="document.title = 'ran'"> refused &amp; gone`
)

func TestOperatorRedrivesADeadLetter(t *testing.T) {
	b := openBrowser(t)
	b.AddMessages(topic, pgoutbox.MessageOpts{Key: key, Payload: []byte(payload), Headers: map[string]string{"note": payload}})
	b.ProcessUntil(topic, failWith(pgoutbox.Permanent(errors.New(cause))), func(s pgoutbox.TopicStats) bool { return s.Dead.N == 1 })

	pages := b.dashboard()
	var down atomic.Bool
	b.serve(http.StripPrefix("/admin/outbox", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "back soon", http.StatusOK) // An error status would be logged to the console.
			return
		}
		pages.ServeHTTP(w, r)
	})))

	// Find the letter, on a phone, and read it.
	b.usePhone()
	b.open("/admin/outbox/")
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
	b.do(chromedp.SendKeys(chromedp.CSS(`[name="ttl"]`), "half typed"))

	b.Client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	delivered, err := b.Client.ProcessMessages(t.Context(), topic)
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

func TestOperatorFindsReplaysAndErasesAnEvent(t *testing.T) {
	b := openBrowser(t)
	event := pgoutbox.MessageOpts{EventID: uuid.New(), Key: key, Payload: []byte(payload)}
	b.AddMessages("events", event)
	b.Client.AddFlusher("events", b.Client.FanOut("billing", "mail", "reports"))
	copied, err := b.Client.ProcessMessages(t.Context(), "events")
	if err != nil || len(copied) != 1 {
		t.Fatalf("fanned out %d: %v", len(copied), err)
	}
	b.Archive("billing")
	b.ProcessUntil("mail", failWith(pgoutbox.Permanent(errors.New(cause))), func(s pgoutbox.TopicStats) bool { return s.Dead.N == 1 })

	b.open("/dead")
	b.submit(".find input", " {"+strings.ToUpper(event.EventID.String())+"} ")
	b.waitForAll("tbody .pill", "Ready", "Dead", "Delivered")

	b.do(chromedp.Click(chromedp.CSS("#select-all")))
	b.follow("#redrive-selected")
	b.waitForAll("tbody .pill", "Ready", "Ready", "Delivered")
	b.follow("#replay")
	b.follow("#confirm")
	b.waitForAll("tbody .pill", "Ready", "Ready", "Ready", "Delivered")

	b.submit(`.query [name="q"]`, "")
	b.follow("#erase")
	b.waitForText("h1", "Erase 4 messages?")
	b.follow("#confirm")
	b.waitForText("#notice", "Erased 4 messages.")
	b.waitForText("#nothing h2", "Nothing found")
}

func TestBehindATLSProxyUnderAPrefix(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.AddStuck("orders", "customer-7", "refused")
	const token = "a-token-for-this-test"
	b.serve(b.dashboard(dashboard.WithToken(token)))
	backend, err := url.Parse(b.base)
	b.Must(err)
	// As nginx does by default, it gives the backend's own name as the Host. It holds the token, as one that has logged the user in would.
	routes := http.NewServeMux()
	routes.Handle("/tools/outbox/", http.StripPrefix("/tools/outbox", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(backend)
		r.SetXForwarded()
		r.Out.Header.Set("Authorization", "Bearer "+token)
	}}))
	proxy := httptest.NewUnstartedServer(routes)
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0) // Chromium hangs up on the certificate once before it accepts it.
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	b.trustAnyCertificate()
	b.base = proxy.URL

	b.open("/tools/outbox")
	b.follow(".findings .name")
	b.follow(`[data-id="pause"]`)
	b.waitForText("#notice", "Paused on every instance.")
	if at := evaluate[string](b, "location.href"); at != proxy.URL+"/tools/outbox/topic?topic=orders" {
		t.Errorf("the action led to %s", at)
	}
	b.Add("orders", "", "a", "b", "c")
	b.waitForText(".tiles dd", "3")
	b.submit(".find input", "customer-7")
	b.waitForAll("tbody .pill", "Retrying")
}
