package dashboard_test

import (
	"errors"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/scene"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// site is a dashboard on an outbox of its own, and a visitor with no scripts.
type site struct {
	*scene.Outbox
	handler *dashboard.Handler
	server  *httptest.Server
	log     scene.Log
}

func newSite(t *testing.T, opts ...dashboard.Option) *site {
	t.Parallel()
	return siteOn(scene.New(t), opts...)
}

func siteOn(outbox *scene.Outbox, opts ...dashboard.Option) *site {
	s := &site{Outbox: outbox}
	var err error
	s.handler, err = dashboard.New(s.Client, append(opts, dashboard.WithLogger(zerolog.New(&s.log)))...)
	s.Must(err)
	s.server = httptest.NewServer(s.handler)
	s.Cleanup(s.server.Close)
	return s
}

type page struct {
	site   *site
	url    *url.URL
	status int
	header http.Header
	body   string
}

// send follows redirects. headers are pairs of names and values.
func (s *site) send(method, address, form string, headers ...string) page {
	s.Helper()
	if strings.HasPrefix(address, "/") {
		address = s.server.URL + address
	}
	request, err := http.NewRequestWithContext(s.Context(), method, address, strings.NewReader(form))
	s.Must(err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.server.Client().Do(request)
	s.Must(err)
	body, err := io.ReadAll(response.Body)
	s.Must(errors.Join(err, response.Body.Close()))
	return page{s, response.Request.URL, response.StatusCode, response.Header, string(body)}
}

func (s *site) get(address string) page {
	s.Helper()
	return s.send(http.MethodGet, address, "").wantStatus(http.StatusOK)
}

func (p page) wantStatus(status int) page {
	p.site.Helper()
	if p.status != status {
		p.site.Fatalf("%s answered %d, want %d:\n%s", p.url, p.status, status, p.body)
	}
	return p
}

var tags = regexp.MustCompile(`<[^>]*>`)

func (p page) text() string { return html.UnescapeString(tags.ReplaceAllString(p.body, "")) }

func (p page) wantText(texts ...string) page {
	p.site.Helper()
	for _, text := range texts {
		if !strings.Contains(p.text(), text) {
			p.site.Fatalf("%s does not say %q:\n%s", p.url, text, strings.Join(strings.Fields(p.text()), " "))
		}
	}
	return p
}

func (p page) wantNoText(texts ...string) page {
	p.site.Helper()
	for _, text := range texts {
		if strings.Contains(p.text(), text) {
			p.site.Fatalf("%s says %q:\n%s", p.url, text, strings.Join(strings.Fields(p.text()), " "))
		}
	}
	return p
}

func (p page) wantRows(n int) page {
	p.site.Helper()
	if got := strings.Count(p.body, `class="lead"`); got != n {
		p.site.Fatalf("%s has %d rows, want %d:\n%s", p.url, got, n, strings.Join(strings.Fields(p.text()), " "))
	}
	return p
}

// click follows the link that has an attribute, such as rel="next".
func (p page) click(attribute string) page {
	p.site.Helper()
	_, rest, found := strings.Cut(p.body, attribute)
	if !found {
		p.site.Fatalf("%s has nothing with %s:\n%s", p.url, attribute, p.body)
	}
	p.body = rest
	return p.follow("./")
}

// confirm presses an action's button, and then the one that confirms it.
func (p page) confirm(action, question string) page {
	p.site.Helper()
	return p.press(action, "").wantText(question).press(action, "")
}

// target resolves the page's first address that begins with start, as a browser would.
func (p page) target(start string) string {
	p.site.Helper()
	found := regexp.MustCompile(`(?:href|action|src)="(` + regexp.QuoteMeta(start) + `[^"]*)"`).FindStringSubmatch(p.body)
	if found == nil {
		p.site.Fatalf("%s has no link to %s:\n%s", p.url, start, p.body)
	}
	address, err := p.url.Parse(html.UnescapeString(found[1]))
	p.site.Must(err)
	return address.String()
}

func (p page) follow(start string) page {
	p.site.Helper()
	return p.site.get(p.target(start))
}

func (p page) press(action, form string) page {
	p.site.Helper()
	return p.site.send(http.MethodPost, p.target("./"+action+"?"), form).wantStatus(http.StatusOK)
}
