package deploy_test

import (
	"crypto/x509"
	"debug/elf"
	"encoding/pem"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestImageHoldsAStaticCommandAndCARoots(t *testing.T) {
	long.Test(t, "it builds the image")
	c := newContainer(t)
	if c.image.base != "scratch" || c.uid == 0 || c.gid == 0 {
		t.Errorf("the image is from %s and runs as %s, want scratch and not root", c.image.base, c.image.user)
	}

	// So the other tests run with no /etc/passwd, home or /tmp.
	var files []string
	must(t, fs.WalkDir(os.DirFS(c.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, "/"+name)
		}
		return err
	}))
	if want := []string{caBundle, "/pgoutbox"}; !slices.Equal(files, want) {
		t.Fatalf("the image holds %v, want %v", files, want)
	}

	program, err := elf.Open(c.root + "/pgoutbox")
	must(t, err)
	defer func() { _ = program.Close() }()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the command needs a dynamic linker")
	}
	roots, err := os.ReadFile(c.root + caBundle)
	must(t, err)
	if !x509.NewCertPool().AppendCertsFromPEM(roots) {
		t.Errorf("%s holds no certificate", caBundle)
	}
	if got := wantSuccess(t, c.start(nil, "version")); got != "pgoutbox "+imageVersion+"\n" {
		t.Errorf("version printed %q, want %s", got, imageVersion)
	}
}

func TestImageRelaysOverHTTPSAndStopsCleanly(t *testing.T) {
	long.Test(t, "it builds the image")
	c, url := newContainer(t), pgtest.Database(t)
	pool := pgtest.PoolAt(t, url)

	var received atomic.Pointer[string]
	mayAnswer := make(chan struct{})
	answer := sync.OnceFunc(func() { close(mayAnswer) })
	hook := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received.Store(new(string(body)))
		<-mayAnswer
	}))
	hook.Config.ErrorLog = log.New(io.Discard, "", 0) // The first handshakes are meant to fail.
	hook.StartTLS()
	defer hook.Close()
	defer answer()
	env := []string{"DATABASE_URL=" + url, "PGOUTBOX_ROUTE=orders=" + hook.URL, "PGOUTBOX_RETRY_MAX_DELAY=1s"}

	wantSuccess(t, c.start(env, "migrate"))
	_, err := pool.Exec(t.Context(), "SELECT outbox.add_message('orders', 'paid'::text)")
	must(t, err)

	distrustful := c.start(env)
	waitForOutput(t, distrustful, "unknown authority")
	terminate(t, distrustful)

	// Only the image's bundle changes, so a delivery shows that the command reads it.
	roots, err := os.OpenFile(c.root+caBundle, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	must(t, pem.Encode(roots, &pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	must(t, roots.Close())

	relay := c.start(env)
	waitUntil(t, relay, "the request", func() bool { return received.Load() != nil })
	if got := *received.Load(); got != "paid" {
		t.Errorf("the webhook got %q", got)
	}

	// The request that is under way at SIGTERM is finished, and its message removed.
	must(t, relay.Signal(syscall.SIGTERM))
	waitForOutput(t, relay, "stopping")
	answer()
	wantSuccess(t, relay)
	var left int
	must(t, pool.QueryRow(t.Context(), "SELECT (SELECT count(*) FROM outbox.messages) + (SELECT count(*) FROM outbox.waiting)").Scan(&left))
	if left != 0 {
		t.Errorf("%d messages are left:\n%s", left, relay.Output())
	}
}
