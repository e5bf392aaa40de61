package relay_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// identity is one self-signed certificate that serves as CA, server and client.
type identity struct {
	dir, cert, key string
	config         *tls.Config // requires the certificate of the other side too
}

func newIdentity(t *testing.T) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "relay test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	id := identity{dir: dir, cert: filepath.Join(dir, "cert.pem"), key: filepath.Join(dir, "key.pem")}
	check(t, os.WriteFile(id.cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(t, os.WriteFile(id.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	pair, err := tls.LoadX509KeyPair(id.cert, id.key)
	check(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	id.config = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}
	return id
}

const trusting = "tls: {ca_file: cert.pem, cert_file: cert.pem, key_file: key.pem}"

// relay starts a relay whose config lies beside the certificate, and adds a message to each topic.
func (id identity) relay(t *testing.T, url, password, config string, topics ...string) *clitest.Process {
	t.Helper()
	file := filepath.Join(id.dir, "relay.yaml")
	check(t, os.WriteFile(file, []byte(config), 0o600))
	relay := clitest.Start(t, []string{"DATABASE_URL=" + url, "PASSWORD=" + password, "PGOUTBOX_WEBHOOK_SECRET=" + brokers.WebhookSecret},
		"relay", "--config", file, "--retry-base-delay", "50ms", "--retry-max-delay", "200ms")
	relay.WaitFor("relaying")
	for _, topic := range topics {
		addFromPsql(t, url, topic)
	}
	return relay
}

// terminateTLS puts TLS in front of a plain server, and returns the new address.
func (id identity) terminateTLS(t *testing.T, backend string) string {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", id.config)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			back, err := net.Dial("tcp", backend)
			if err != nil {
				_ = front.Close()
				continue
			}
			go pipe(front, back)
			go pipe(back, front)
		}
	}()
	return listener.Addr().String()
}

func TestTLSAndCredentials(t *testing.T) {
	t.Parallel()
	const password = "hunter2/#@"
	id, url := newIdentity(t), pgtest.Database(t)

	kafka := brokers.StartKafka(t, kfake.TLS(id.config), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "relay", password))
	kafka.Declare(t, "to.kafka")

	bus := brokers.StartNATS(t, "--tlsverify", "--tlscert", id.cert, "--tlskey", id.key, "--tlscacert", id.cert, "--auth", password)
	conn, err := nats.Connect(bus.Addr(), nats.Secure(id.config), nats.Token(password), nats.Timeout(time.Minute))
	check(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	check(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Subjects: []string{"to.nats"}})
	check(t, err)

	redisPort, err := localproc.FreePort()
	check(t, err)
	redis := brokers.StartRedis(t, "--tls-port", strconv.Itoa(redisPort), "--tls-cert-file", id.cert, "--tls-key-file", id.key,
		"--tls-ca-cert-file", id.cert, "--user", "relay", "on", ">"+password, "~*", "+@all")

	hook := brokers.StartHTTP(t)
	hook.Declare(t, "orders")

	config := func(hookTLS string) string {
		return fmt.Sprintf(`routes:
  - {topic: to.kafka, url: "kafka+tls://%[2]s?sasl=scram-sha-512", username: relay, password: "${PASSWORD}", %[1]s}
  - {topic: to.nats, url: "nats+tls://%[3]s", token: "${PASSWORD}", %[1]s}
  - {topic: to.redis, url: "rediss://%[4]s", username: relay, password: "${PASSWORD}", %[1]s}
  - {topic: to.http, url: "https://%[5]s/orders?key=hunter2", %[6]s}
`, trusting, kafka.Addr(), bus.Addr(), localproc.Addr(redisPort), id.terminateTLS(t, hook.Addr()), hookTLS)
	}

	refused := id.relay(t, url, "hunter3", config(""), "to.kafka", "to.nats", "to.redis", "to.http")
	for topic, cause := range map[string]string{"to.kafka": "SASL", "to.nats": "uthorization", "to.redis": "WRONGPASS", "to.http": "certificate"} {
		pgtest.Eventually(t, "the cause for "+topic+" in the log", func() bool { return complains(refused, topic, cause) })
	}
	log := terminate(t, refused)

	accepted := id.relay(t, url, password, config(trusting))
	waitUntilDelivered(t, url, accepted)
	if log += terminate(t, accepted); strings.Contains(log, "hunter") {
		t.Errorf("a secret is in the log:\n%s", log)
	}
	wantTheMessage(t, redis, "to.redis", "to.redis")
	wantTheMessage(t, hook, "orders", "to.http")
	if msg, err := stream.GetMsg(t.Context(), 1); err != nil || msg.Header.Get(jetstream.MsgIDHeader) != eventID {
		t.Errorf("NATS has %+v: %v", msg, err)
	}
	var stored int64
	for _, partition := range kafka.Cluster.PartitionInfos("to.kafka") {
		stored += partition.HighWatermark
	}
	if stored != 1 {
		t.Errorf("Kafka has %d records", stored)
	}
}

func testRabbitMQOverTLS(t *testing.T, rabbit *brokers.RabbitMQ) {
	id, url := newIdentity(t), pgtest.Database(t)
	rabbit.Declare(t, "secure")
	config := fmt.Sprintf(`routes: {topic: secure, url: "amqps://%s", username: guest, password: "${PASSWORD}", %s}`,
		id.terminateTLS(t, rabbit.Addr()), trusting)

	refused := id.relay(t, url, "hunter3", config, "secure")
	pgtest.Eventually(t, "the refusal in the log", func() bool { return complains(refused, "secure", "password") })
	if log := terminate(t, refused); strings.Contains(log, "hunter") {
		t.Errorf("the password is in the log:\n%s", log)
	}
	accepted := id.relay(t, url, "guest", config)
	waitUntilDelivered(t, url, accepted)
	terminate(t, accepted)
	wantTheMessage(t, rabbit, "secure", "secure")
}
