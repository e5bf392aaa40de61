package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

func TestWorksUnderAnyPrefix(t *testing.T) {
	s := newSite(t)
	s.Add("orders", "", "x")
	mux := http.NewServeMux()
	mux.Handle("/kept/dead/", s.handler)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", s.handler))
	mux.Handle("/slash/", http.StripPrefix("/slash/", s.handler))
	bare := http.StripPrefix("/bare", s.handler)
	mux.Handle("/bare", bare)
	mux.Handle("/bare/", bare)
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, prefix := range []string{"/kept/dead", "/stripped", "/slash", "/bare"} {
		overview := s.get(server.URL + prefix).wantText("orders")
		for _, asset := range []string{"base.css", "parts.css", "live.js", "forms.js", "icon.svg"} {
			if overview.follow(asset).body == "" {
				t.Errorf("%s under %s is empty", asset, prefix)
			}
		}
		paused := overview.follow("./topic?").press("pause", "").wantText("Paused on every instance")
		if paused.url.Path != prefix+"/topic" {
			t.Errorf("the action under %s led to %s", prefix, paused.url)
		}
		paused.press("resume", "")
	}
}

func TestAnyTopicCanBeReachedAndChanged(t *testing.T) {
	s := newSite(t)
	topics := []string{"a/b", "..", "../..", ".", "/", "a?b=c&d#e", "100% + more", " padded ", "line\nbreak\r", "注文", `"'\`, "right\u202eleft"}
	for _, topic := range topics {
		s.Add(topic, "", "for "+topic)
	}
	overview := s.get("/")
	var reached []string
	for rest := overview; len(reached) < len(topics); {
		_, rest.body, _ = strings.Cut(rest.body, `class="lead"`)
		page := rest.follow("./topic?")
		topic := page.url.Query().Get("topic")
		reached = append(reached, topic)
		page.wantText(humantext.Line(topic)).press("purge", "").wantText("Purge 1 pending message?").press("purge", "").wantText("Purged 1 message.")
		if left := s.Stats(topic).Ready.N; left != 0 {
			t.Errorf("%q has %d messages after its purge", topic, left)
		}
	}
	slices.Sort(topics)
	if slices.Sort(reached); !slices.Equal(reached, topics) {
		t.Errorf("reached %q, want %q", reached, topics)
	}
}

func TestMarkupStaysTextOnEveryPage(t *testing.T) {
	s := newSite(t)
	const markup = `"><blink>'&amp;`
	s.AddStuck(markup, markup, markup)
	s.AddDead(markup, markup, markup)

	overview := s.get("/")
	topic := overview.follow("./topic?")
	dead := overview.follow("./dead?")
	found := s.search(markup)
	for _, p := range []page{
		overview, topic, topic.follow("./messages?"), topic.follow("./message?"), topic.press("purge", ""), dead, dead.follow("./letter?"),
		topic.follow("./stuck?"), topic.follow("./archive?"), topic.press("retry", ""), topic.press("dead-letter", ""),
		found, found.press("erase", ""), s.get("/?state=stuck&filter=" + url.QueryEscape(markup)),
	} {
		if p.wantText(markup); strings.Contains(p.body, "<blink") {
			t.Errorf("%s has the markup unescaped", p.url)
		}
		if policy := p.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", p.url, policy)
		}
	}
}

func TestSaysWhatIsStuckAndWhoHoldsIt(t *testing.T) {
	s := newSite(t)
	s.Add("unread", "", "a", "b")
	s.AddStuck("orders", "customer-7", "no such currency")
	s.Must(s.Client.AcquireTopic(t.Context(), "ledger"))

	s.get("/").wantText("No consumer", "2 messages are waiting", "1 key is stuck", "no such currency")
	s.get("/topic?topic=orders").wantText("customer-7", "no such currency", "Retry now")
	holder := s.Stats("ledger").Holder
	s.get("/topic?topic=ledger").wantText(fmt.Sprintf("Held by %s, pid %d", holder.Host, holder.PID))
	if filtered := s.get("/?filter=LEDG").body; strings.Count(filtered, `class="lead"`) != 1 {
		t.Errorf("the filter did not leave one topic:\n%s", filtered)
	}
}

func TestListsComeInPages(t *testing.T) {
	s := newSite(t)
	var payloads []string
	for i := range 27 {
		payloads = append(payloads, fmt.Sprintf("payload %d.", i))
	}
	s.Add("pending", "", payloads...)
	dead := s.AddDead("dead", "refused", payloads...)
	s.AddArchived("archived", "", payloads...)
	for _, list := range []string{"/messages?topic=pending", "/dead?order=oldest"} {
		last := s.get(list).wantText("payload 0.", "payload 24.").click(`rel="next"`).wantRows(2).wantText("payload 25.", "payload 26.")
		last.wantNoText("Next").click(`data-id="first"`).wantRows(25).wantText("payload 0.")
	}
	for _, list := range []string{"/dead", "/archive?topic=archived", "/search?q=REFUSED"} {
		last := s.get(list).wantText("payload 26.", "payload 2.").click(`rel="next"`).wantRows(2).wantText("payload 1.", "payload 0.")
		last.wantNoText("Next").click(`data-id="first"`).wantRows(25).wantText("payload 26.")
	}
	// A link of the first release goes on towards the newer letters.
	s.get(fmt.Sprint("/dead?after=", dead[25])).wantRows(1).wantText("payload 26.")
}

func TestPayloadDownloadsByteForByte(t *testing.T) {
	s := newSite(t)
	const payload = "<html>\x00\xff"
	s.AddDead("t", "refused", payload)
	file := s.get("/dead").follow("./letter?").wantText("Binary", "3c 68 74 6d 6c 3e 00 ff").follow("./letter?download")
	if file.body != payload || file.header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(file.header.Get("Content-Disposition"), "attachment") {
		t.Errorf("got %q with %v", file.body, file.header)
	}
}

func TestBadRequestsAreExplained(t *testing.T) {
	s := newSite(t)
	ids := s.Add("t", "", "delivered", "next")
	s.Must(s.Client.DeleteMessage(t.Context(), "t", ids[0]))
	for _, c := range []struct {
		method, address string
		status          int
		reason          string
	}{
		{"GET", "/nothing", 404, "no such page"},
		{"GET", "/topic", 400, "names no topic"},
		{"GET", "/dead?topic=%00", 400, "no NUL"},
		{"GET", "/dead?after=soon", 400, `"soon" is not a message id`},
		{"GET", "/letter?id=12x", 400, `"12x" is not a message id`},
		{"GET", "/?state=broken", 400, "is not a state"},
		{"GET", "/?page=0", 400, "is not a page number"},
		{"GET", "/archive", 400, "names no topic"},
		{"GET", "/archived?topic=t&id=1&event=" + uuid.NewString(), 404, "Find the event"},
		{"GET", "/search?q=%00", 400, "no NUL"},
		{"GET", "/search?q=k&cursor=nonsense", 400, "is not a cursor"},
		{"GET", "/search?q=k&by=header", 400, "NAME=VALUE"},
		{"GET", "/search?q=k&by=payload", 400, "nothing to search by"},
		{"GET", "/search?q=k&state=lost", 400, "not a state to search in"},
		{"POST", "/erase?topic=t&confirmed=yes", 400, "names no event id, key or header"},
		{"POST", "/erase?error=refused&confirmed=yes", 400, "names no event id, key or header"},
		{"POST", "/replay?topic=t&key=k&header=a%3Db&confirmed=yes", 400, "no header or error text"},
		{"POST", "/dead-letter?topic=t&id=999", 404, "no longer here"},
		{"GET", "/letter?id=999", 404, "no longer here"},
		{"GET", fmt.Sprint("/message?topic=t&id=", ids[0]), 404, "no longer here"},
		{"POST", "/delete?topic=t&id=999&confirmed=yes", 404, "no longer here"},
		{"POST", "/expire?topic=t&ttl=-5s", 400, "is not a ttl"},
		{"POST", "/pause?topic=" + strings.Repeat("x", 300), 400, "255"},
		{"GET", "/purge?topic=t&confirmed=yes", 405, "only POST"},
	} {
		s.send(c.method, c.address, "").wantStatus(c.status).wantText(c.reason)
	}
}

func TestSaysWhenTheDatabaseCannotBeRead(t *testing.T) {
	s := newSite(t)
	s.Pool.Close()
	s.send(http.MethodGet, "/", "").wantStatus(http.StatusServiceUnavailable).wantText("closed pool")
}
