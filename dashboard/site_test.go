package dashboard_test

import (
	"context"
	"errors"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// site is a dashboard on an outbox of its own, and a visitor with no scripts.
type site struct {
	*testing.T
	pool    *pgxpool.Pool
	client  *pgoutbox.Client
	handler *dashboard.Handler
	server  *httptest.Server
}

func newSite(t *testing.T, opts ...dashboard.Option) *site {
	t.Parallel()
	s := &site{T: t, pool: pgtest.Pool(t)}
	var err error
	s.client, err = pgoutbox.New(context.Background(), s.pool, pgoutbox.WithSchema(pgtest.Schema(t)))
	s.must(err)
	t.Cleanup(func() { s.must(s.client.Close(context.Background())) })
	s.handler, err = dashboard.New(s.client, opts...)
	s.must(err)
	s.server = httptest.NewServer(s.handler)
	t.Cleanup(s.server.Close)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) add(topic, key string, payloads ...string) (ids []int64) {
	s.Helper()
	var msgs []pgoutbox.MessageOpts
	for _, payload := range payloads {
		msgs = append(msgs, pgoutbox.MessageOpts{Key: key, Payload: []byte(payload)})
	}
	s.must(pgx.BeginFunc(s.Context(), s.pool, func(tx pgx.Tx) error {
		return s.client.AddMessages(s.Context(), tx, topic, msgs, pgoutbox.WithAddedIDs(&ids))
	}))
	return ids
}

func (s *site) addDead(topic, reason string, payloads ...string) []int64 {
	s.Helper()
	ids := s.add(topic, "", payloads...)
	for _, id := range ids {
		s.must(s.client.DeadLetter(s.Context(), topic, id, reason))
	}
	return ids
}

// addStuck leaves key with a message that failed and is due in an hour.
func (s *site) addStuck(topic, key, reason string) {
	s.Helper()
	s.add(topic, "", "fine")
	s.add(topic, key, "poison")
	cause := errors.New(reason)
	s.client.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if msg.Key == key {
			return pgoutbox.RetryAfter(cause, time.Hour)
		}
		return nil
	}))
	pgtest.Eventually(s, "the key is stuck", func() bool {
		if _, err := s.client.ProcessMessages(s.Context(), topic); !errors.Is(err, cause) {
			s.must(err)
		}
		return len(s.stats(topic).StuckKeys) == 1
	})
}

func (s *site) stats(topic string) pgoutbox.TopicStats {
	s.Helper()
	stats, err := s.client.Stats(s.Context(), topic)
	s.must(err)
	if len(stats) == 0 {
		return pgoutbox.TopicStats{}
	}
	return stats[0]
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
	s.must(err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.server.Client().Do(request)
	s.must(err)
	body, err := io.ReadAll(response.Body)
	s.must(errors.Join(err, response.Body.Close()))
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

// target resolves the page's first address that begins with start, as a browser would.
func (p page) target(start string) string {
	p.site.Helper()
	found := regexp.MustCompile(`(?:href|action|src)="(` + regexp.QuoteMeta(start) + `[^"]*)"`).FindStringSubmatch(p.body)
	if found == nil {
		p.site.Fatalf("%s has no link to %s:\n%s", p.url, start, p.body)
	}
	address, err := p.url.Parse(html.UnescapeString(found[1]))
	p.site.must(err)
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
