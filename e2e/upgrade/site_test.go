package upgrade

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// site is a database whose outbox the release has installed.
type site struct {
	t       *testing.T
	release release
	url     string
	pool    *pgxpool.Pool
}

func newSite(t *testing.T, old release, databaseURL string) *site {
	t.Helper()
	s := &site{t: t, release: old, url: databaseURL, pool: pgtest.PoolAt(t, databaseURL)}
	if result := clitest.StartProgram(t, old.command, "", nil, "migrate", "--database-url", s.url).Wait(); result.Code != 0 {
		t.Fatalf("the release could not install its schema: %s", result.Stderr)
	}
	return s
}

// producerURL is for connections on which a statement fails once it has waited a second for a lock.
// So the database judges whether a producer was held up, and a busy machine does not count as that.
func (s *site) producerURL() string { return s.url + "&lock_timeout=1s" }

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.pool.Exec(s.t.Context(), sql, args...)
	s.must(err)
}

func (s *site) count(sql string, args ...any) (n int) {
	s.t.Helper()
	s.must(s.pool.QueryRow(s.t.Context(), sql, args...).Scan(&n))
	return n
}

// newClient returns a client of this checkout's version, with wake-ups.
func (s *site) newClient(pool *pgxpool.Pool, opts ...pgoutbox.OutboxOpt) *pgoutbox.Client {
	s.t.Helper()
	wakeUps, err := pgoutbox.NewPGPubSub(s.t.Context(), pool)
	s.must(err)
	client, err := pgoutbox.New(s.t.Context(), pool, append(opts, pgoutbox.WithPubSub(wakeUps))...)
	s.must(err)
	s.t.Cleanup(func() { s.must(client.Close(context.Background())) })
	return client
}

// subscribe runs a subscription, which must take the options that it is given. The function that it
// returns lets the flushes and calls under way finish, and waits for the subscription to end.
func (s *site) subscribe(run func(context.Context, ...pgoutbox.SubscribeOpt) error) (stop func()) {
	stopping, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- run(s.t.Context(), pgoutbox.WithStop(stopping), pgoutbox.WithPollInterval(200*time.Millisecond))
	}()
	return func() {
		s.t.Helper()
		close(stopping)
		s.must(<-ended)
	}
}

// program is a running relay or service.
type program struct {
	*clitest.Process
	t *testing.T
}

func (s *site) start(path string, args ...string) program {
	s.t.Helper()
	p := program{clitest.StartProgram(s.t, path, "", nil, args...), s.t}
	s.t.Cleanup(func() {
		if log := p.Stderr(); s.t.Failed() {
			s.t.Logf("the last output of %s:\n%s", path, log[max(0, len(log)-2000):])
		}
	})
	return p
}

func (p program) stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if result := p.Wait(); result.Code != 0 {
		p.t.Fatalf("a program exited with status %d", result.Code)
	}
}

// startOldService starts the release's build of ./service, and returns the URL that takes its transactions.
func (s *site) startOldService(destination string, topics ...string) (_ program, url string) {
	s.t.Helper()
	p := s.start(s.release.service, append([]string{"-database-url", s.producerURL(), "-destination", destination}, topics...)...)
	p.WaitFor("http://127.0.0.1:")
	return p, strings.TrimSpace(p.Stdout())
}

// startRelay starts a relay on the live topics. Both versions get the same config file, as in a real upgrade.
func (s *site) startRelay(command, destination string) program {
	s.t.Helper()
	const config = `
defaults:
  poll_interval: 200ms
  archive: 1d
  retry: {base_delay: 5ms, max_delay: 20ms}
routes:
  - {topic: %[2]s, url: %[1]q}
  - {topic: %[3]s, url: %[1]q}
  - {topic: %[4]s, url: %[1]q, exclusive: true}
`
	path := filepath.Join(s.t.TempDir(), "relay.yaml")
	s.must(os.WriteFile(path, fmt.Appendf(nil, config, destination, keyed, unkeyed, exclusive), 0o600))
	p := s.start(command, "relay", "--database-url", s.url, "--config", path)
	p.WaitFor("relaying")
	return p
}
