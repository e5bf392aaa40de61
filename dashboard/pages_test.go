package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

func TestWorksUnderAnyPrefix(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "x")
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
		for _, asset := range []string{"base.css", "parts.css", "live.js", "icon.svg"} {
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
		s.add(topic, "", "for "+topic)
	}
	overview := s.get("/")
	var reached []string
	for rest := overview; len(reached) < len(topics); {
		_, rest.body, _ = strings.Cut(rest.body, `class="lead"`)
		page := rest.follow("./topic?")
		topic := page.url.Query().Get("topic")
		reached = append(reached, topic)
		page.wantText(humantext.Line(topic)).press("purge", "").wantText("Purge 1 pending message?").press("purge", "").wantText("Purged 1 message.")
		if left := s.stats(topic).Ready.N; left != 0 {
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
	s.addStuck(markup, markup, markup)
	s.addDead(markup, markup, markup)

	overview := s.get("/")
	topic := overview.follow("./topic?")
	dead := overview.follow("./dead?")
	for _, p := range []page{
		overview, topic, topic.follow("./messages?"), topic.follow("./message?"), topic.press("purge", ""), dead, dead.follow("./letter?"),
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
	s.add("unread", "", "a", "b")
	s.addStuck("orders", "customer-7", "no such currency")
	s.must(s.client.AcquireTopic(t.Context(), "ledger"))

	s.get("/").wantText("No consumer", "2 messages waiting", "Stuck key", "no such currency")
	s.get("/topic?topic=orders").wantText("customer-7", "no such currency", "Retry now")
	holder := s.stats("ledger").Holder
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
	s.add("pending", "", payloads...)
	s.addDead("dead", "refused", payloads...)
	for first, next := range map[string]string{"/messages?topic=pending": "./messages?after=", "/dead": "./dead?after="} {
		second := s.get(first).wantText("payload 0.", "payload 24.").follow(next).wantText("payload 25.", "payload 26.")
		if text := second.text(); strings.Contains(text, "payload 24.") || strings.Contains(text, "Newer") {
			t.Errorf("the last page of %s repeats a row or goes on:\n%s", first, text)
		}
	}
}

func TestPayloadDownloadsByteForByte(t *testing.T) {
	s := newSite(t)
	const payload = "<html>\x00\xff"
	s.addDead("t", "refused", payload)
	file := s.get("/dead").follow("./letter?").wantText("Binary", "3c 68 74 6d 6c 3e 00 ff").follow("./letter?download")
	if file.body != payload || file.header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(file.header.Get("Content-Disposition"), "attachment") {
		t.Errorf("got %q with %v", file.body, file.header)
	}
}

func TestBadRequestsAreExplained(t *testing.T) {
	s := newSite(t)
	ids := s.add("t", "", "delivered", "next")
	s.must(s.client.DeleteMessage(t.Context(), "t", ids[0]))
	for _, c := range []struct {
		method, address string
		status          int
		reason          string
	}{
		{"GET", "/nothing", 404, "no such page"},
		{"GET", "/topic", 400, "names no topic"},
		{"GET", "/dead?topic=%00", 400, "no NUL"},
		{"GET", "/dead?after=soon", 400, `"soon" is not a message id`},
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
	s.pool.Close()
	s.send(http.MethodGet, "/", "").wantStatus(http.StatusServiceUnavailable).wantText("closed pool")
}
