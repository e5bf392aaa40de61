package conformance_test

import (
	"bytes"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// The destinations' godoc examples need a broker, so "go test" only compiles them. Here they are run.
func TestGodocExamplesDeliver(t *testing.T) {
	long.Test(t, "it builds six programs, and starts RabbitMQ")
	t.Parallel()
	const events = "order-events"
	t.Run("kafka", func(t *testing.T) {
		t.Parallel()
		b := brokers.StartKafka(t)
		runExample(t, "kafka/example_test.go", b, events, "KAFKA_BROKER="+b.Addr())
	})
	t.Run("nats", func(t *testing.T) {
		t.Parallel()
		b := brokers.StartNATS(t)
		runExample(t, "nats/example_test.go", b, events, "NATS_URL=nats://"+b.Addr())
	})
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		b := brokers.StartRabbitMQ(t)
		runExample(t, "rabbitmq/example_test.go", b, events, "AMQP_URL="+b.URL())
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		b := brokers.StartRedis(t)
		runExample(t, "redis/example_test.go", b, events, "REDIS_URL=redis://"+b.Addr())
		runExample(t, "redis/example_routed_test.go", b, "orders:paid", "REDIS_URL=redis://"+b.Addr())
	})
	t.Run("webhook", func(t *testing.T) {
		t.Parallel()
		b := brokers.StartHTTP(t)
		runExample(t, "webhook/example_test.go", b, events, "WEBHOOK_URL=http://"+b.Addr()+"/"+events, "WEBHOOK_SECRET="+brokers.WebhookSecret)
	})
}

// runExample runs an example until its message is in the broker's place, and then stops it as Ctrl-C does.
func runExample(t *testing.T, file string, broker brokers.Broker, place string, env ...string) {
	broker.Declare(t, place)
	program := clitest.StartProgram(t, buildExample(t, file), "", append(env, "DATABASE_URL="+pgtest.Database(t)))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s printed:\n%s", file, program.Output())
		}
	})
	pgtest.Eventually(t, "the example's message", func() bool { return len(broker.Read(t, place)) > 0 })
	program.Signal(syscall.SIGINT)
	if code := program.Wait().Code; code != 0 {
		t.Errorf("the example exited with status %d", code)
	}
	if got := broker.Read(t, place); len(got) != 1 || got[0].Key != "order-1" || string(got[0].Payload) != `{"paid":true}` {
		t.Errorf("the broker has %q, want the example's one message", got)
	}
}

// buildExample builds the very program that the documentation shows for a file under destinations.
// It does so from another directory, where the program can use no helper and no internal package.
func buildExample(t *testing.T, file string) (path string) {
	root, files := clitest.Root(t), token.NewFileSet()
	parsed := must(parser.ParseFile(files, filepath.Join(root, "destinations", file), nil, parser.ParseComments))(t)
	examples := doc.Examples(parsed)
	if len(examples) != 1 || examples[0].Play == nil {
		t.Fatalf("%s is not one example that is a whole program", file)
	}
	var source bytes.Buffer
	if err := format.Node(&source, files, examples[0].Play); err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(t.TempDir(), "example")
	if err := os.WriteFile(path+".go", source.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, path+".go")
	build.Dir = root // Its go.mod gives the versions.
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", file, err, out)
	}
	return path
}
