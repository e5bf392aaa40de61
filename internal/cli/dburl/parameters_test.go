package dburl_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const password = "hunter2"

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolate hides the developer's own PG variables and files from Parse.
func isolate(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") && name != "PGOUTBOX_POSTGRES_BIN" {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
}

// connect goes the way of the command's own connections, which includes the pool's hooks.
func connect(t *testing.T, connString string) (*pgx.Conn, error) {
	t.Helper()
	cfg, err := dburl.Parse(connString)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	must(t, err)
	defer pool.Close()
	conn, err := dbwrap.Connect(t.Context(), pool)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
	}
	return conn, err
}

// startSecureServer starts a server with a password, a Unix socket in dir, and
// TLS. Its certificate, dir/cert.pem, is its own authority and names localhost.
func startSecureServer(t *testing.T) (server *localpg.Server, dir *localproc.Dir) {
	dir, err := localproc.TempDir("tls")
	must(t, err)
	t.Cleanup(func() { must(t, dir.Remove()) })
	write := func(name, kind string, der []byte, err error) string {
		must(t, err)
		path, err := dir.WriteFile(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
		must(t, err)
		return path
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	keyFile := write("key.pem", "PRIVATE KEY", der, err)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "localhost"
	der, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certFile := write("cert.pem", "CERTIFICATE", der, err)

	return pgtest.Server(t, localpg.Config{Password: password, Settings: map[string]string{
		"ssl": "on", "ssl_cert_file": certFile, "ssl_key_file": keyFile, "ssl_ca_file": certFile, "unix_socket_directories": dir.Path,
	}}), dir
}

// portThatHangsUp stands for a server that is down. A port that was merely free could be taken by another test.
func portThatHangsUp(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// describe says what the server sees of a connection, as NAME=value words.
func describe(t *testing.T, conn *pgx.Conn) (words string) {
	must(t, conn.QueryRow(t.Context(), `
		SELECT format(' tls=%s client=%s over=%s ', coalesce(version, 'none'), client_dn, coalesce(host(inet_server_addr()), 'socket'))
		    || (SELECT string_agg(name || '=' || setting || ' ', '') FROM pg_settings WHERE source = 'client')
		FROM pg_stat_ssl WHERE pid = pg_backend_pid()`).Scan(&words))
	return words
}

// forms returns the ways to give the same NAME=value pairs, each as a function that returns a connection string.
var forms = map[string]func(t *testing.T, pairs []string) string{
	"keywords": func(_ *testing.T, pairs []string) string { return strings.Join(pairs, " ") },
	"URL": func(_ *testing.T, pairs []string) string {
		query := url.Values{}
		for _, pair := range pairs {
			name, value, _ := strings.Cut(pair, "=")
			query.Set(name, value)
		}
		return "postgres://?" + query.Encode()
	},
	"service": func(t *testing.T, pairs []string) string {
		file := filepath.Join(t.TempDir(), "services")
		must(t, os.WriteFile(file, []byte("[shop]\n"+strings.Join(pairs, "\n")), 0o600))
		t.Setenv("PGSERVICEFILE", file)
		return "service=shop"
	},
}

// The rows hold every parameter of PostgreSQL 18's libpq.
func TestEveryParameterOfLibpqConnectsOrIsRefusedByName(t *testing.T) {
	isolate(t)
	server, dir := startSecureServer(t)
	_, err := dir.WriteFile("passwords", "localhost:*:*:postgres:"+password)
	must(t, err)
	fill := strings.NewReplacer("{dir}", dir.Path, "{port}", fmt.Sprint(server.Port()), "{down}", fmt.Sprint(portThatHangsUp(t)))
	const verified = "host=localhost hostaddr=127.0.0.1 sslmode=verify-full sslrootcert={dir}/cert.pem"

	for _, c := range []struct {
		// give adds to the pairs that reach the server, or replaces one. "-NAME" removes one, and "PG…" is a variable.
		give string
		// sees is what describe must report. With refusal, the error must hold that text instead.
		sees, refusal string
	}{
		{give: "connect_timeout=30", sees: "tls=TLSv1.3 application_name=pgoutbox client_encoding=UTF8"},
		{give: "options=--work_mem=77", sees: "work_mem=77"},
		{give: "fallback_application_name=spare", sees: "application_name=spare"},
		{give: "fallback_application_name=spare application_name=mine", sees: "application_name=mine"},
		{give: "fallback_application_name=spare PGAPPNAME=mine", sees: "application_name=mine"},
		{give: "client_encoding=LATIN1", sees: "client_encoding=UTF8"},
		{give: "client_encoding=auto", sees: "client_encoding=UTF8"},
		{give: "CLIENT_ENCODING=nonsense", sees: "client_encoding=UTF8"},
		{give: "options=--client_encoding=LATIN1 PGCLIENTENCODING=LATIN1", sees: "client_encoding=UTF8"},

		{give: "keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=60000"},
		{give: "keepalives=0"},
		{give: "host={dir} keepalives=1 tcp_user_timeout=60000", sees: "over=socket"},
		{give: "keepalives=yes", refusal: "keepalives: want a whole number"},
		{give: "tcp_user_timeout=5s", refusal: "tcp_user_timeout: want a whole number"},

		{give: verified, sees: "over=127.0.0.1 tls=TLSv1.3"},
		{give: verified + " host=127.0.0.1", refusal: "cannot validate certificate for 127.0.0.1"},
		{give: verified + " -password passfile={dir}/passwords"},
		{give: "-host hostaddr=127.0.0.1 sslmode=require", sees: "over=127.0.0.1 tls=TLSv1.3"},
		{give: "-host hostaddr=127.0.0.1,127.0.0.1 port={down},{port}", sees: "over=127.0.0.1"},
		{give: "host={dir} PGHOSTADDR=127.0.0.1", sees: "over=127.0.0.1 tls=TLSv1.3"},
		{give: "host=127.0.0.1,{dir} hostaddr=127.0.0.1, port={down},{port}", sees: "over=socket"},
		{give: "hostaddr=127.0.0.1,127.0.0.1", refusal: "hostaddr: want one address for each host"},
		{give: "hostaddr=" + password, refusal: "hostaddr: want IP addresses"},
		{give: "host=127.0.0.1,127.0.0.1 port={down},{port} load_balance_hosts=random", sees: "tls=TLSv1.3"},
		{give: "load_balance_hosts=disable target_session_attrs=read-write"},
		{give: "PGLOADBALANCEHOSTS=evenly", refusal: "PGLOADBALANCEHOSTS: want disable or random"},

		{give: "sslmode=disable", sees: "tls=none"},
		{give: "sslmode=allow requiressl=1", sees: "tls=TLSv1.3"},
		{give: "sslmode=allow PGREQUIRESSL=1", sees: "tls=TLSv1.3"},
		{give: "sslmode=allow requiressl=0", sees: "tls=none"},
		{give: "sslmode=disable PGREQUIRESSL=1", sees: "tls=none"},
		{give: "sslmode=disable requiressl=1", refusal: "requiressl: "},
		{give: "sslnegotiation=postgres sslsni=0 sslcompression=1 sslkeylogfile={dir}/keys", sees: "tls=TLSv1.3"},
		{give: "sslcert={dir}/cert.pem sslkey={dir}/key.pem sslpassword=" + password + " sslcertmode=require", sees: "client=/CN=localhost"},
		{give: "ssl_min_protocol_version=TLSv1.3", sees: "tls=TLSv1.3"},
		{give: "ssl_max_protocol_version=tlsv1.2", sees: "tls=TLSv1.2"},
		{give: "PGSSLMAXPROTOCOLVERSION=TLSv1.2", sees: "tls=TLSv1.2"},
		{give: "ssl_max_protocol_version=TLSv1.3 PGSSLMAXPROTOCOLVERSION=TLSv1.2", sees: "tls=TLSv1.3"},
		{give: "ssl_max_protocol_version=TLSv1.2 PGSSLMINPROTOCOLVERSION=TLSv1.3", refusal: "ssl_max_protocol_version: it is below"},
		{give: "ssl_min_protocol_version=SSLv3", refusal: "ssl_min_protocol_version: want TLSv1"},
		{give: verified + " sslcrl={dir}/revoked", refusal: "sslcrl: "},
		{give: verified + " sslmode=verify-ca sslcrldir={dir}", refusal: "sslcrldir: "},
		{give: verified + " sslmode=require PGSSLCRL={dir}/revoked", refusal: "PGSSLCRL: "},
		{give: verified + " PGSSLCRLDIR={dir}", refusal: "PGSSLCRLDIR: "},
		{give: "sslmode=require sslcrl={dir}/revoked sslcrldir={dir}"},

		{give: "requirepeer=postgres", sees: "over=127.0.0.1"},
		{give: "host={dir} requirepeer=postgres", refusal: "requirepeer: "},
		{give: "host={dir} PGREQUIREPEER=postgres", refusal: "PGREQUIREPEER: "},
		{give: "require_auth=scram-sha-256 channel_binding=require"},
		{give: "require_auth=md5", refusal: "require_auth"},
		{give: "channel_binding=require sslmode=disable", refusal: "channel binding"},
		{give: "gssencmode=prefer krbsrvname=postgres gsslib=gssapi gssdelegation=1"},
		{give: "gssencmode=disable PGGSSENCMODE=require"},
		{give: "gssencmode=require", refusal: "gssencmode: "},
		{give: "PGGSSENCMODE=require", refusal: "PGGSSENCMODE: "},
		{give: "gssencmode=required", refusal: "gssencmode: want disable or prefer"},
		{give: "scram_client_key=" + password, refusal: "scram_client_key: "},
		{give: "scram_server_key=" + password, refusal: "scram_server_key: "},
		{give: "oauth_issuer=https://127.0.0.1 oauth_client_id=relay oauth_client_secret=" + password + " oauth_scope=all"},

		{give: "min_protocol_version=3.0 max_protocol_version=latest"},
		{give: "replication=false"},
		{give: "replication=database", refusal: "replication: "},
	} {
		for name, form := range forms {
			t.Run(c.give+" as "+name, func(t *testing.T) {
				given := map[string]string{}
				for pair := range strings.FieldsSeq(fill.Replace("host=127.0.0.1 port={port} dbname=postgres user=postgres password=" + password + " " + c.give)) {
					switch name, value, _ := strings.Cut(pair, "="); {
					case strings.HasPrefix(name, "PG"):
						t.Setenv(name, value)
					case strings.HasPrefix(name, "-"):
						delete(given, name[1:])
					default:
						given[name] = pair
					}
				}
				conn, err := connect(t, form(t, slices.Sorted(maps.Values(given))))
				if c.refusal != "" {
					if err == nil || !strings.Contains(err.Error(), c.refusal) || strings.Contains(err.Error(), password) || dbwrap.Code(err) != "" {
						t.Fatalf("got %v; want %q, from the client and with no password", err, c.refusal)
					}
					return
				}
				must(t, err)
				seen := describe(t, conn)
				for word := range strings.FieldsSeq(c.sees) {
					if !strings.Contains(seen, " "+word+" ") {
						t.Errorf("the server sees %q, want %s", seen, word)
					}
				}
				// The server has a setting of this name too, so it would not complain.
				if strings.Contains(seen, "tcp_user_timeout") {
					t.Errorf("a parameter of the client reached the server: %s", seen)
				}
			})
		}
	}
}

func TestHostaddrAloneKeepsTheRestOfTheString(t *testing.T) {
	isolate(t)
	for connString, want := range map[string]string{
		"hostaddr=127.0.0.1 password=":                     "",
		"hostaddr=127.0.0.1 password = a=":                 "a=",
		`hostaddr=127.0.0.1 password=a\ b=`:                "a b=",
		"hostaddr=127.0.0.1 password='a b=' dbname =":      "a b=",
		"postgres://app:a?b@/shop?hostaddr=127.0.0.1&":     "a?b",
		"postgres://app:a?b@:6432/shop?hostaddr=127.0.0.1": "a?b",
	} {
		cfg, err := dburl.Parse(connString)
		must(t, err)
		if c := cfg.ConnConfig; c.Host != "127.0.0.1" || c.TLSConfig == nil || c.Password != want {
			t.Errorf("%q: host %q, password %q, TLS %t", connString, c.Host, c.Password, c.TLSConfig != nil)
		}
	}
}

func TestTheOldestTLSVersionReachesEveryHost(t *testing.T) {
	isolate(t)
	cfg, err := dburl.Parse("host=127.0.0.1,127.0.0.1 port=1,2 sslmode=require ssl_min_protocol_version=TLSv1.3")
	must(t, err)
	if first, second := cfg.ConnConfig.TLSConfig.MinVersion, cfg.ConnConfig.Fallbacks[0].TLSConfig.MinVersion; first != tls.VersionTLS13 || second != first {
		t.Errorf("got %s and %s", tls.VersionName(first), tls.VersionName(second))
	}
}

func TestLoadBalancingReachesEveryHost(t *testing.T) {
	isolate(t)
	direct, err := url.Parse(pgtest.URL(t))
	must(t, err)
	pooled, err := url.Parse(pgtest.PgBouncer(t, direct.String()))
	must(t, err)
	reached := map[string]bool{}
	// The chance of drawing one host 40 times is one in 500 billion.
	for try := 0; try < 40 && len(reached) < 2; try++ {
		conn, err := connect(t, "postgres://postgres@"+direct.Host+","+pooled.Host+"/postgres?load_balance_hosts=random")
		must(t, err)
		reached[conn.PgConn().Conn().RemoteAddr().String()] = true
	}
	if !reached[direct.Host] || !reached[pooled.Host] {
		t.Errorf("reached only %v", reached)
	}
}

func TestAServerThatWantsOAuthIsRefusedByName(t *testing.T) {
	isolate(t)
	pgtest.SkipBefore(t, 18)
	dir, err := localproc.TempDir("oauth")
	must(t, err)
	t.Cleanup(func() { must(t, dir.Remove()) })
	rules, err := dir.WriteFile("pg_hba.conf", `host all all 127.0.0.1/32 oauth issuer="https://127.0.0.1" scope=all`)
	must(t, err)
	server := pgtest.Server(t, localpg.Config{Settings: map[string]string{"hba_file": rules, "oauth_validator_libraries": "never_loaded"}})
	if _, err := connect(t, server.URL()+"&oauth_issuer=https://127.0.0.1&oauth_client_id=relay"); err == nil || !strings.Contains(err.Error(), "oauth_issuer: ") {
		t.Errorf("got %v", err)
	}
}
