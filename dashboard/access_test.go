package dashboard_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
)

const token = "a-token-for-these-tests"

// statusFor calls the handler directly, so that a request can claim any peer and host.
func (s *site) statusFor(peer, host, header, value string) int {
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.RemoteAddr, request.Host = peer, host
	if header != "" {
		request.Header.Set(header, value)
	}
	response := httptest.NewRecorder()
	s.handler.ServeHTTP(response, request)
	return response.Code
}

func TestWithNoTokenOnlyLocalRequestsPass(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		peer, host, header string
		want               int
	}{
		{"127.0.0.1:1", "127.0.0.1:8080", "", 200},
		{"127.0.0.1:1", "LOCALHOST", "", 200},
		{"[::1]:1", "[::1]:8080", "", 200},
		{"127.0.0.1:1", "rebound.example:8080", "", 403},
		{"127.0.0.1:1", "localhost.example", "", 403},
		{"127.0.0.1:1", "127.0.0.1.example", "", 403},
		{"127.0.0.1:1", "", "", 403},
		{"192.0.2.1:1", "localhost", "", 403},
		{"127.0.0.1:1", "localhost", "X-Forwarded-For", 403},
	} {
		if got := s.statusFor(c.peer, c.host, c.header, "192.0.2.1"); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestToken(t *testing.T) {
	s := newSite(t, dashboard.WithToken(token))
	for credential, want := range map[string]int{"": 401, "Bearer ": 401, "Bearer " + token + "x": 401, token: 401, "Bearer " + token: 200} {
		if got := s.statusFor("192.0.2.1:1", "outbox.example", "Authorization", credential); got != want {
			t.Errorf("%q: got %d, want %d", credential, got, want)
		}
	}
	if local := s.send(http.MethodGet, "/", "").wantStatus(401); !strings.HasPrefix(local.header.Get("WWW-Authenticate"), "Basic") {
		t.Errorf("a browser would not ask for the token: %v", local.header)
	}
	s.get(strings.Replace(s.server.URL, "//", "//anyone:"+token+"@", 1))
}

func TestAuthorizer(t *testing.T) {
	s := newSite(t, dashboard.WithAuthorizer(func(r *http.Request) bool { return r.Header.Get("Role") == "admin" }))
	for role, want := range map[string]int{"admin": 200, "guest": 403} {
		if got := s.statusFor("192.0.2.1:1", "outbox.example", "Role", role); got != want {
			t.Errorf("%s: got %d, want %d", role, got, want)
		}
	}
	s.send(http.MethodPost, "/pause?topic=t", "", "Role", "admin", "Sec-Fetch-Site", "cross-site").wantStatus(403)
}

func TestCrossSiteChangesAreRefused(t *testing.T) {
	s := newSite(t)
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://elsewhere.example"}, {"Origin", "null"}} {
		s.send(http.MethodPost, "/pause?topic=t", "", header...).wantStatus(403)
	}
	if s.Stats("t").Paused {
		t.Fatal("a refused request paused the topic")
	}
	s.send(http.MethodPost, "/pause?topic=t", "", "Origin", s.server.URL).wantStatus(200)
}

var offersAction = regexp.MustCompile(`formaction=|method="post"[^>]* action=|type="checkbox"`)

func TestReadOnly(t *testing.T) {
	s := newSite(t, dashboard.WithReadOnly())
	s.AddStuck("t", "k", "refused")
	dead := s.AddDead("t", "refused", "x")[0]
	s.AddArchived("kept", "k", "x")

	topic, list, archive := s.get("/topic?topic=t"), s.get("/dead?topic=t"), s.get("/archive?topic=kept&key=k")
	for _, p := range []page{
		topic, topic.follow("./message?"), topic.follow("./stuck?"), list, list.follow("./letter?"),
		archive, archive.follow("./archived?"), s.search("k"), s.search("refused"),
	} {
		if p.wantText("Read-only"); offersAction.MatchString(p.body) {
			t.Errorf("%s offers an action", p.url)
		}
	}
	for _, action := range []string{"pause", "purge", "redrive", "delete-all-dead", "retry-all", "replay", "erase"} {
		s.send(http.MethodPost, fmt.Sprintf("/%s?topic=t&key=k&id=%d&confirmed=yes", action, dead), "").wantStatus(403).wantText("read-only")
	}
	if got := s.Stats("t"); got.Paused || got.Retrying.N != 1 || got.Dead.N != 1 {
		t.Errorf("something changed: %+v", got)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	s := newSite(t)
	for want, opts := range map[string][]dashboard.Option{
		"WithToken: the token has 0 bytes": {dashboard.WithToken("")},
		"byte 24 of the token":             {dashboard.WithToken(token + "\n")},
		"WithAuthorizer":                   {dashboard.WithAuthorizer(nil)},
		"cannot be combined":               {dashboard.WithToken(token), dashboard.WithAuthorizer(func(*http.Request) bool { return true })},
	} {
		if _, err := dashboard.New(s.Client, opts...); !errors.Is(err, pgoutbox.ErrInvalidOption) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to say %q", err, want)
		}
	}
}
