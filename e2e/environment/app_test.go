package environment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// noPolling leaves delivery to the wake-ups.
var (
	noPolling   = pgoutbox.WithPollInterval(time.Hour)
	fastPolling = pgoutbox.WithPollInterval(50 * time.Millisecond)
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// app is a client and its pool, closed at cleanup.
type app struct {
	*pgoutbox.Client
	t    testing.TB
	pool *pgxpool.Pool
}

func newApp(t testing.TB, pool *pgxpool.Pool, opts ...pgoutbox.OutboxOpt) *app {
	t.Helper()
	client, err := pgoutbox.New(context.WithoutCancel(t.Context()), pool, opts...)
	must(t, err)
	t.Cleanup(func() {
		if err := client.Close(context.Background()); err != nil {
			t.Errorf("close: %v", err)
		}
	})
	return &app{Client: client, t: t, pool: pool}
}

func wakeUps(t testing.TB, pool *pgxpool.Pool, opts ...pgoutbox.PGPubSubOpt) pgoutbox.OutboxOpt {
	t.Helper()
	pubsub, err := pgoutbox.NewPGPubSub(t.Context(), pool, opts...)
	must(t, err)
	return pgoutbox.WithPubSub(pubsub)
}

func (a *app) tryAdd(topic string, msgs ...pgoutbox.MessageOpts) error {
	return pgx.BeginFunc(a.t.Context(), a.pool, func(tx pgx.Tx) error { return a.AddMessages(a.t.Context(), tx, topic, msgs) })
}

func (a *app) add(topic string, msgs ...pgoutbox.MessageOpts) {
	a.t.Helper()
	must(a.t, a.tryAdd(topic, msgs...))
}

func text(payload string) pgoutbox.MessageOpts { return pgoutbox.MessageOpts{Payload: []byte(payload)} }

// inbox records what a subscription delivers. It refuses the payload "poison",
// and the first attempt of "retry".
type inbox struct {
	t        testing.TB
	mu       sync.Mutex
	payloads []string
}

func (in *inbox) receive(_ context.Context, msg *pgoutbox.Message) error {
	switch payload := string(msg.Payload); {
	case payload == "poison":
		return pgoutbox.Permanent(errors.New("poison"))
	case payload == "retry" && msg.Attempts == 0:
		return errors.New("not yet")
	default:
		in.mu.Lock()
		defer in.mu.Unlock()
		in.payloads = append(in.payloads, payload)
		return nil
	}
}

func (in *inbox) received() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.payloads)
}

func (in *inbox) await(payload string) {
	in.t.Helper()
	pgtest.Eventually(in.t, fmt.Sprintf("the delivery of %q", payload), func() bool { return slices.Contains(in.received(), payload) })
}

// subscribe runs a subscription until the test ends.
func (a *app) subscribe(topic string, opts ...pgoutbox.SubscribeOpt) *inbox {
	in := &inbox{t: a.t}
	a.AddFlusher(topic, pgoutbox.EachMessage(in.receive))
	var running sync.WaitGroup
	running.Go(func() {
		if err := a.Subscribe(a.t.Context(), topic, opts...); !errors.Is(err, context.Canceled) {
			a.t.Errorf("subscribe to %s: %v", topic, err)
		}
	})
	a.t.Cleanup(running.Wait)
	return in
}

// subscribeToPattern runs a subscription to a pattern until the test ends.
func (a *app) subscribeToPattern(pattern string, opts ...pgoutbox.SubscribeOpt) *inbox {
	in := &inbox{t: a.t}
	var running sync.WaitGroup
	running.Go(func() {
		if err := a.SubscribePattern(a.t.Context(), pattern, pgoutbox.EachMessage(in.receive), opts...); !errors.Is(err, context.Canceled) {
			a.t.Errorf("subscribe to %s: %v", pattern, err)
		}
	})
	a.t.Cleanup(running.Wait)
	return in
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func execute(t testing.TB, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	must(t, err)
}

func query[T any](t testing.TB, pool *pgxpool.Pool, sql string) (value T) {
	t.Helper()
	must(t, pool.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

// alterDatabase changes a default for the connections that are opened later.
func alterDatabase(t testing.TB, admin *pgxpool.Pool, change string) {
	t.Helper()
	execute(t, admin, "ALTER DATABASE "+pgx.Identifier{admin.Config().ConnConfig.Database}.Sanitize()+" "+change)
}
