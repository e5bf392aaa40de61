package outboxtest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

const topic = "orders"

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestAddedSeesOnlyItsOwnTransaction(t *testing.T) {
	f := setUp(t)
	ctx := t.Context()
	f.commit("committed before")
	tx := f.begin()
	outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, topic, f.inSchema()))

	f.add(tx, "first")
	f.commit("committed meanwhile")
	f.add(f.begin(), "open elsewhere")
	must(t, f.outbox.AddMessages(ctx, tx, "another topic", []pgoutbox.MessageOpts{{Payload: []byte("x")}}))
	must(t, f.outbox.AddMessages(ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: []byte("delayed"), Delay: time.Hour}}))
	must(t, pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
		f.add(savepoint, "in a savepoint")
		return nil
	}))
	_ = pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
		f.add(savepoint, "undone")
		return errors.New("undo")
	})
	_, err := tx.Exec(ctx, "SELECT "+f.schema+".add_message('orders', 'from SQL')")
	must(t, err)

	outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, topic, f.inSchema()), "first", "delayed", "in a savepoint", "from SQL")
}

func TestAddedMatchesWhatIsDelivered(t *testing.T) {
	f := setUp(t)
	tx := f.begin()
	must(t, f.outbox.AddMessages(t.Context(), tx, topic, []pgoutbox.MessageOpts{
		{Payload: []byte(strings.Repeat("\x00\xff", 200)), Priority: 2},
		{Payload: []byte("keyed"), Key: `"é"`, Headers: map[string]string{"type": "placed"}},
	}))
	added := outboxtest.Added(t, tx, topic, f.inSchema())
	must(t, tx.Commit(t.Context()))

	f.outbox.AddFlusher(topic, pgoutbox.NewNopFlusher())
	delivered := outboxtest.Drain(t, f.outbox, topic)
	if len(added) != 2 || len(delivered) != 2 {
		t.Fatalf("%d added and %d delivered, want 2", len(added), len(delivered))
	}
	for i, got := range added {
		want := delivered[i]
		got.InsertedAt.Time, want.InsertedAt.Time = got.InsertedAt.Time.UTC(), want.InsertedAt.Time.UTC()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("added %+v, delivered %+v", got, want)
		}
	}
}

func TestDrainTakesEveryBatchAndTheRecorderKeepsThem(t *testing.T) {
	f := setUp(t)
	var recorder outboxtest.Recorder
	f.outbox.AddFlusher(topic, &recorder)
	f.commit("a", "b", "c")

	outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, topic, pgoutbox.WithBatchSize(2)), "a", "b", "c")

	outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, topic))
	outboxtest.RequirePayloads(t, recorder.Messages(), "a", "b", "c")
	outboxtest.RequirePayloads(t, recorder.Batches()[1], "c")
}

func TestRecorderKeepsAFailedBatchAsItWasGiven(t *testing.T) {
	f := setUp(t)
	recorder := &outboxtest.Recorder{Next: pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		msgs[0].Payload[0] = 'X'
		return errors.New("the broker is down")
	})}
	f.outbox.AddFlusher(topic, recorder)
	f.commit("a")

	requireFailure(t, "the broker is down", func(t testing.TB) { outboxtest.Drain(t, f.outbox, topic) })
	outboxtest.RequirePayloads(t, recorder.Messages(), "a")
}

func TestRecorderWaitsForASubscriber(t *testing.T) {
	f := setUp(t)
	var recorder outboxtest.Recorder
	f.outbox.AddFlusher(topic, &recorder)
	f.commit("a", "b", "c")

	ctx, stop := context.WithCancel(t.Context())
	var subscriber sync.WaitGroup
	defer subscriber.Wait()
	defer stop()
	subscriber.Go(func() { _ = f.outbox.Subscribe(ctx, topic, pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1))) })

	outboxtest.RequirePayloads(t, recorder.Wait(t, 3), "a", "b", "c")
}

func TestMistakesFailTheTest(t *testing.T) {
	f := setUp(t)
	msgs := []*pgoutbox.Message{{Payload: []byte("a")}, {Payload: []byte("b")}}
	for want, mistake := range map[string]func(testing.TB){
		`want: ["b" "a"]`:     func(t testing.TB) { outboxtest.RequirePayloads(t, msgs, "b", "a") },
		`want: ["a"]`:         func(t testing.TB) { outboxtest.RequirePayloads(t, msgs, "a") },
		"no flusher":          func(t testing.TB) { outboxtest.Drain(t, f.outbox, topic) },
		`in schema "outbox"`:  func(t testing.TB) { outboxtest.Added(t, f.begin(), topic) },
		"invalid schema name": func(t testing.TB) { outboxtest.Added(t, f.begin(), topic, outboxtest.WithSchema(`a"b`)) },
	} {
		requireFailure(t, want, mistake)
	}
}

// spy stands in for a test that is expected to fail.
type spy struct {
	testing.TB
	failure string
}

func (s *spy) Fatalf(format string, args ...any) {
	s.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func requireFailure(t *testing.T, want string, test func(testing.TB)) {
	t.Helper()
	s := &spy{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(s) })
	running.Wait()
	if !strings.Contains(s.failure, want) {
		t.Errorf("got the failure %q, want one with %q", s.failure, want)
	}
}

type fixture struct {
	t      *testing.T
	pool   *pgxpool.Pool
	outbox *pgoutbox.Client
	schema string
}

func setUp(t *testing.T) *fixture {
	t.Parallel()
	schema, pool := pgtest.Schema(t), pgtest.Pool(t)
	outbox, err := pgoutbox.New(t.Context(), pool, pgoutbox.WithSchema(schema))
	must(t, err)
	t.Cleanup(func() { must(t, outbox.Close(context.Background())) })
	return &fixture{t: t, pool: pool, outbox: outbox, schema: schema}
}

func (f *fixture) inSchema() outboxtest.Option { return outboxtest.WithSchema(f.schema) }

func (f *fixture) begin() pgx.Tx {
	tx, err := f.pool.Begin(f.t.Context())
	must(f.t, err)
	f.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (f *fixture) add(tx pgx.Tx, payloads ...string) {
	for _, payload := range payloads {
		must(f.t, f.outbox.AddMessages(f.t.Context(), tx, topic, []pgoutbox.MessageOpts{{Payload: []byte(payload)}}))
	}
}

func (f *fixture) commit(payloads ...string) {
	tx := f.begin()
	f.add(tx, payloads...)
	must(f.t, tx.Commit(f.t.Context()))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
