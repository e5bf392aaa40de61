package notify

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// transportOn returns a transport whose channel and connections have the given name.
func transportOn(t *testing.T, name string, tracer pgx.QueryTracer) *Postgres {
	pool := pgtest.Pool(t, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["application_name"], c.ConnConfig.Tracer = name, tracer
	})
	return NewPostgres(t.Context(), PostgresConfig{Pool: pool, Channel: name, Log: zerolog.Nop(), FollowUpOnly: true})
}

func routerOn(p *Postgres, transport Transport) *Router {
	schema, _ := dbwrap.NewSchema("outbox")
	return NewRouter(dbwrap.New(p.config.Pool, schema), zerolog.Nop(), transport)
}

// log collects texts from any goroutine. As a tracer it collects the notes that each statement sends.
type log struct {
	mu    sync.Mutex
	texts []string
}

func (l *log) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.texts = append(l.texts, text)
}

func (l *log) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.texts)
}

func (l *log) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	for _, arg := range query.Args {
		if notes, ok := arg.([]string); ok {
			l.add(fmt.Sprint(len(notes), " notes"))
		}
	}
	return ctx
}

func (*log) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// expect waits for as many texts as want has, and takes them out of the log.
func (l *log) expect(t *testing.T, want ...string) {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprint(len(want), " texts"), func() bool { return len(l.all()) >= len(want) })
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Sort(l.texts); !slices.Equal(l.texts, want) {
		t.Fatalf("got %.40q, want %.40q", l.texts, want)
	}
	l.texts = nil
}

func listenToTenants(t *testing.T, r *Router) (woken *log, stop func()) {
	t.Helper()
	tenants, err := pattern.Parse("tenant.*")
	must(t, err)
	woken = &log{}
	stop, err = r.ListenToPattern(t.Context(), tenants, 0, woken.add)
	must(t, err)
	t.Cleanup(stop)
	return woken, stop
}

func tenants(n int) (topics []string) {
	for i := range n {
		topics = append(topics, fmt.Sprintf("tenant.%04d", i))
	}
	return topics
}

// renaming is a user's wrapper that puts a prefix before each topic. Its channel loses every note.
type renaming struct{ *Postgres }

func (w renaming) Pub(ctx context.Context, topic string, payload []byte) error {
	return w.Postgres.Pub(ctx, "staging."+topic, payload)
}

func (w renaming) Sub(ctx context.Context, topic string) (<-chan Note, error) {
	notes := make(chan Note)
	return notes, w.Postgres.Sub(ctx, "staging."+topic, func(Note) {}, func() { close(notes) })
}

func TestPatternHearsTheTopicsThatMatch(t *testing.T) {
	for name, wrap := range map[string]func(*Postgres) Transport{
		"directly":          func(p *Postgres) Transport { return p },
		"through a wrapper": func(p *Postgres) Transport { return Custom[Note](renaming{p}, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			channel := pgtest.Schema(t)
			p := transportOn(t, channel, nil)
			listener, sender := routerOn(p, wrap(p)), routerOn(p, wrap(p))
			woken, stop := listenToTenants(t, listener)

			sender.AnnounceAll(t.Context(), append([]string{"other"}, tenants(200)...))
			woken.expect(t, tenants(200)...)

			listener.WakeLocal("other")
			listener.WakeLocal("tenant.local")
			woken.expect(t, "tenant.local")

			_, err := pgtest.Pool(t).Exec(t.Context(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", channel)
			must(t, err)
			woken.expect(t, "")

			stop()
			listener.WakeLocal("tenant.local")
			woken.expect(t)
		})
	}
}

func TestAnnounceAllIsOneStatement(t *testing.T) {
	statements := &log{}
	p := transportOn(t, pgtest.Schema(t), statements)
	routerOn(p, p).AnnounceAll(t.Context(), tenants(1000))
	statements.expect(t, "1000 notes")
}

func TestManyNotesOfAnOpenTransactionAreSentOnce(t *testing.T) {
	statements := &log{}
	p := transportOn(t, pgtest.Schema(t), statements)
	woken, _ := listenToTenants(t, routerOn(p, p))
	tx, err := p.config.Pool.Begin(t.Context())
	must(t, err)
	defer tx.Rollback(t.Context())
	for _, topic := range slices.Repeat(tenants(100), 2) {
		must(t, p.PubInTx(t.Context(), tx, topic, nil))
	}
	checks := len(statements.all())
	pgtest.Eventually(t, "more checks", func() bool { return len(statements.all()) > checks+3 })
	woken.expect(t)

	must(t, tx.Commit(t.Context()))
	woken.expect(t, tenants(100)...)
	sent := statements.all()[checks+2:]
	if want := append(slices.Repeat([]string{"1 notes"}, len(sent)-1), "100 notes"); !slices.Equal(sent, want) {
		t.Errorf("the checks sent %q, want %q", sent, want)
	}
}
