package relay_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var quickRetries = []string{"--retry-base-delay", "50ms", "--retry-max-delay", "200ms", "--max-attempts", "unlimited"}

// testRefusedPasswordIsReadAgain starts with a password that the destination no longer takes. The
// route's keys log in with ${file:secret}.
func testRefusedPasswordIsReadAgain(t *testing.T, keys, stale, current string) {
	t.Helper()
	url, relay := pgtest.Database(t), clitest.NewRelay(t)
	relay.Write("secret", stale)
	relay.Start("routes: {topic: rotated, "+keys+"}", []string{"DATABASE_URL=" + url}, quickRetries...)
	addFromPsql(t, url, "rotated")
	pgtest.Eventually(t, "a failed flush", func() bool { return complains(relay.Process, "rotated", "flush:") })

	relay.Write("secret", current+"\n")
	waitUntilDelivered(t, url, relay.Process)
	if log := terminate(t, relay.Process); strings.Count(log, "secret files have changed") != 1 || strings.Contains(log, current) {
		t.Error("want one line on the change, and no secret in the log")
	}
}

func TestRotatedSecretIsTakenWithNoReload(t *testing.T) {
	t.Parallel()
	const stale, current = "hunter2", "hunter3"
	t.Run("Kafka", func(t *testing.T) {
		t.Parallel()
		kafka := brokers.StartKafka(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "relay", current))
		kafka.Declare(t, "rotated")
		testRefusedPasswordIsReadAgain(t, "url: 'kafka://"+kafka.Addr()+"', username: relay, password: '${file:secret}'", stale, current)
	})
	t.Run("NATS", func(t *testing.T) {
		t.Parallel()
		nats := brokers.StartNATS(t)
		nats.Declare(t, "rotated")
		nats.Reconfigure(t, "authorization {token: "+current+"}")
		testRefusedPasswordIsReadAgain(t, "url: 'nats://"+nats.Addr()+"', token: '${file:secret}'", stale, current)
	})
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		redis := brokers.StartRedis(t, "--user", "relay", "on", ">"+current, "~*", "+@all")
		testRefusedPasswordIsReadAgain(t, "url: 'redis://relay@"+redis.Addr()+"', password: '${file:secret}'", stale, current)
	})
	t.Run("webhook", func(t *testing.T) {
		t.Parallel()
		hook := brokers.StartHTTP(t)
		hook.Declare(t, "rotated")
		testRefusedPasswordIsReadAgain(t, "url: 'http://"+hook.Addr()+"/rotated', webhook: {secret: '${file:secret}'}",
			"whsec_"+strings.Repeat("A", 32), brokers.WebhookSecret)
	})
}

func TestCertificatesAreReadAgainAfterAReconnect(t *testing.T) {
	t.Parallel()
	url, relay := pgtest.Database(t), clitest.NewRelay(t)
	install := func(name, path string) {
		content, err := os.ReadFile(path)
		check(t, err)
		relay.Write(name, string(content))
	}
	server, old, renewed := newIdentity(t), newIdentity(t), newIdentity(t)
	var sawRenewed atomic.Bool
	hook := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sawRenewed.Store(r.TLS.PeerCertificates[0].Equal(renewed.config.Certificates[0].Leaf))
		w.Header().Set("Connection", "close")
	}))
	// It takes any certificate, so no failure tells the relay to look.
	hook.TLS = &tls.Config{Certificates: server.config.Certificates, ClientAuth: tls.RequireAnyClientCert}
	hook.StartTLS()
	t.Cleanup(hook.Close)
	install("ca.pem", server.cert)
	install("cert.pem", old.cert)
	install("key.pem", old.key)
	relay.Start(fmt.Sprintf("routes: {topic: orders, url: %q, tls: {ca_file: ca.pem, cert_file: cert.pem, key_file: key.pem}}", hook.URL),
		[]string{"DATABASE_URL=" + url})
	deliverUntil := func(what string, done func() bool) {
		t.Helper()
		pgtest.Eventually(t, what, func() bool {
			addFromPsql(t, url, "orders")
			waitUntilDelivered(t, url, relay.Process)
			return done()
		})
	}

	install("cert.pem", renewed.cert) // Its key is not there yet.
	deliverUntil("a warning of the half-done rotation", func() bool { return complains(relay.Process, "orders", "keeping what they held before") })
	install("key.pem", renewed.key)
	deliverUntil("the renewed certificate", sawRenewed.Load)
}

func TestDatabasesCertificateIsReadAgainOnReconnect(t *testing.T) {
	t.Parallel()
	server, relay := pgtest.Server(t, localpg.Config{}), clitest.NewRelay(t)
	admin, trusted := server.URL(), filepath.Join(t.TempDir(), "ca.pem")
	// renew gives the server a new certificate, and has the relay's file trust that one only.
	renew := func() {
		id := newIdentity(t)
		cert, err := os.ReadFile(id.cert)
		check(t, err)
		key, err := os.ReadFile(id.key)
		check(t, err)
		// The server writes its own files, since it takes no key that another user owns.
		for name, content := range map[string][]byte{"server.crt": cert, "server.key": key} {
			psql(t, admin, fmt.Sprintf("SELECT lo_from_bytea(0, '\\x%x') AS id \\gset\nSELECT lo_export(:id, '%s')", content, name))
			check(t, os.Chmod(filepath.Join(server.Dir(), name), 0o600))
		}
		check(t, os.WriteFile(trusted, cert, 0o600))
		psql(t, admin, "ALTER SYSTEM SET ssl = on")
		check(t, server.Restart(t.Context()))
	}
	renew()
	secure := strings.Replace(admin, "sslmode=disable", "sslmode=verify-full&sslrootcert="+trusted, 1)
	relay.Start("routes: {topic: orders, url: stdout, poll_interval: 100ms}", []string{"DATABASE_URL=" + secure})

	renew()
	addFromPsql(t, admin, "orders")
	relay.WaitFor(eventID)
	terminate(t, relay.Process)
}
