package webhook_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

func pathFromHeader(msg *pgoutbox.Message) (string, error) { return msg.Headers["to"], nil }

// addressed returns a message with the header "to".
func addressed(id int64, to string) *pgoutbox.Message {
	msg := message(id)
	msg.Headers = map[string]string{"to": to}
	return msg
}

// listen starts a server, and returns its URL.
func listen(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func routed(t testing.TB, endpoint string, opts ...webhook.Option) *webhook.Flusher {
	t.Helper()
	f, err := webhook.NewRouted(nil, endpoint, pathFromHeader, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestAPathIsAddedToTheEndpoint(t *testing.T) {
	received := make(chan string, 1)
	server := listen(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.RequestURI })
	for _, tc := range []struct{ endpoint, path, want string }{
		{"", "a", "/a"},
		{"/", "/a", "/a"},
		{"/hooks", "a/b", "/hooks/a/b"},
		{"/hooks/", "/a/", "/hooks/a/"},
		{"/hooks", "", "/hooks"},
		{"/hooks", "/", "/hooks/"},
		{"", "//a/b", "/a/b"},
		{"", "@a:1", "/@a:1"},
		{"/hooks?k=v%26&x#part", "a", "/hooks/a?k=v%26&x"},
		{"/x%2Fy", "a%2Fb", "/x%2Fy/a%2Fb"},
		{"/hooks", url.PathEscape("a?b#c\\d\n%"), "/hooks/a%3Fb%23c%5Cd%0A%25"},
		{"/hooks", "a%2Fb é\"[\xff", "/hooks/a%2Fb%20%C3%A9%22%5B%FF"},
		{"/hooks", "a;v=1,2/.../..a/.b", "/hooks/a;v=1,2/.../..a/.b"},
	} {
		if err := post(t, routed(t, server+tc.endpoint), addressed(1, tc.path))[0]; err != nil {
			t.Errorf("%q and %q: %v", tc.endpoint, tc.path, err)
		} else if got := <-received; got != tc.want {
			t.Errorf("%q and %q went to %q, want %q", tc.endpoint, tc.path, got, tc.want)
		}
	}
}

func TestAPathThatLeadsElsewhereIsNotSent(t *testing.T) {
	f := routed(t, listen(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a request for %s", r.RequestURI) })+secretPath)
	for cause, paths := range map[string][]string{
		"control character": {"s3cret?a", "s3cret#a", `s3cret\a`, "s3cret\n", "\x00", "\x7f", "\u0085"},
		"hex digits":        {"s3cret%", "%2", "%zz"},
		"segment":           {".", "..", "/../s3cret", "a/./b", "a/..", "%2e%2E/a", ".%2e", "%2E", "..%2Fa", "a%5C..", "..;/a"},
	} {
		for _, path := range paths {
			if err := post(t, f, addressed(1, path))[0]; !verdict.Of(err).Permanent || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: error %v, want a permanent one that mentions %q", path, err, cause)
			}
		}
	}
}

// FuzzPath checks that whatever is sent stays below the endpoint, and arrives as it was given.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"a", "/a%2Fb c", "../a", "%2e%2e%2f", "a?b", "//a", "%25"} {
		f.Add(seed)
	}
	received := make(chan *url.URL, 1)
	flusher := routed(f, listen(f, func(_ http.ResponseWriter, r *http.Request) { received <- r.URL })+"/hooks/?k=v")
	f.Fuzz(func(t *testing.T, below string) {
		if len(below) > 16<<10 {
			t.Skip("more than a server accepts")
		}
		if err := post(t, flusher, addressed(1, below))[0]; verdict.Of(err).Permanent {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		got, below := <-received, strings.TrimLeft(below, "/")
		decoded, _ := url.PathUnescape(below)
		if got.RawQuery != "k=v" || got.Path != "/hooks/"+decoded || !strings.HasPrefix(path.Clean(got.Path)+"/", "/hooks/") ||
			strings.Count(got.EscapedPath(), "/") != 2+strings.Count(below, "/") {
			t.Fatalf("%q went to %s", below, got)
		}
	})
}

// markedErrors are what a function of the user's may return, with what each means.
func markedErrors(cause error) map[verdict.Verdict]error {
	return map[verdict.Verdict]error{
		{}:                                  cause,
		{Permanent: true}:                   pgoutbox.Permanent(cause),
		{Snoozed: true, After: time.Minute}: pgoutbox.Snooze(cause, time.Minute),
		{After: time.Minute}:                pgoutbox.RetryAfter(cause, time.Minute),
		{Unavailable: true}:                 pgoutbox.Unavailable(cause),
	}
}

func TestAnErrorOfThePathFunctionKeepsItsMeaning(t *testing.T) {
	server, cause := listen(t, func(http.ResponseWriter, *http.Request) {}), errors.New("no type")
	for want, marked := range markedErrors(cause) {
		f, err := webhook.NewRouted(nil, server, func(msg *pgoutbox.Message) (string, error) {
			return "a", map[int64]error{2: marked}[msg.ID]
		}, webhook.WithConcurrency(1))
		if err != nil {
			t.Fatal(err)
		}
		errs := post(t, f, message(1), message(2), message(3))
		if errs[0] != nil || !errors.Is(errs[1], cause) || verdict.Of(errs[1]) != want || (errs[2] != nil) != want.Unavailable {
			t.Errorf("errors %v, want %+v for the second", errs, want)
		}
	}
}

// answerWithPath answers with the status that ends the path.
func answerWithPath(w http.ResponseWriter, r *http.Request) {
	var status int
	_, _ = fmt.Sscan(path.Base(r.URL.Path), &status)
	w.WriteHeader(status)
}

func TestAPathThatIsDownIsNoOutage(t *testing.T) {
	server := listen(t, answerWithPath)
	snoozed := verdict.Verdict{Snoozed: true, After: 10 * time.Second}
	for status, want := range map[string]verdict.Verdict{
		"401": snoozed, "405": snoozed, "407": snoozed, "410": snoozed, "429": snoozed, "503": snoozed,
		"404": {}, "500": {}, "422": {Permanent: true}, "599": {Unavailable: true},
	} {
		f := routed(t, server, webhook.WithConcurrency(1), webhook.WithStatus(599, webhook.Unavailable))
		errs := post(t, f, addressed(1, status), addressed(2, "200"))
		if errs[0] == nil || verdict.Of(errs[0]) != want || (errs[1] != nil) != want.Unavailable {
			t.Errorf("status %s: %+v from %v, want %+v", status, verdict.Of(errs[0]), errs, want)
		}
	}
}

func TestAnAnswerThatRepeatsTheURLIsNotQuotedWithIt(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"in the body": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "cannot POST "+r.RequestURI+" or "+r.URL.Path, http.StatusMethodNotAllowed)
		},
		"in a Location that does not parse": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/%zz"+r.RequestURI)
			w.WriteHeader(http.StatusFound)
		},
	} {
		// post fails the test if the secret shows.
		err := post(t, routed(t, listen(t, handler)+secretPath), addressed(1, "a%20s3cret"))[0]
		if err == nil || !strings.Contains(err.Error(), "[hidden]") {
			t.Errorf("%s: error %v", name, err)
		}
	}
}
