package environment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// move is an outbox on its way to another server, by the manual's statements.
type move struct {
	t                         *testing.T
	from, to                  *pgxpool.Pool
	subscribe, finish, lastID string
}

// newMove migrates both sides, and publishes the old one's tables.
func newMove(t *testing.T) *move {
	steps := documentedSQL(t, "Moving to another server", 4)
	old := pgtest.Server(t, localpg.Config{Settings: map[string]string{"wal_level": "logical"}})
	m := &move{
		t: t, from: pgtest.PoolAt(t, old.URL()), to: pgtest.PoolAt(t, pgtest.Database(t)), lastID: steps[2], finish: steps[3],
		subscribe: strings.Replace(steps[1], "host=old.example.com dbname=app", old.URL(), 1),
	}
	t.Cleanup(func() {
		_, err := m.to.Exec(context.Background(), "DROP SUBSCRIPTION IF EXISTS outbox_move")
		must(t, err)
	})
	must(t, errors.Join(pgoutbox.Migrate(t.Context(), m.from), pgoutbox.Migrate(t.Context(), m.to)))
	execute(t, m.from, steps[0])
	return m
}

// caughtUp waits until the new side has every table, and all that the old one has committed.
func (m *move) caughtUp() {
	written := query[string](m.t, m.from, "SELECT pg_current_wal_lsn()::text")
	pgtest.Eventually(m.t, "the copy", func() bool {
		return query[bool](m.t, m.to, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel") &&
			query[bool](m.t, m.from, "SELECT coalesce(bool_and(replay_lsn >= '"+written+"'), false) FROM pg_stat_replication")
	})
}

func TestDocumentedMoveKeepsEveryMessageInOrder(t *testing.T) {
	t.Parallel()
	m := newMove(t)
	keyed := func(payload string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{Payload: []byte(payload), Key: "k"}
	}
	once := pgoutbox.MessageOpts{Payload: []byte("once"), DedupKey: "once"}
	old := newApp(t, m.from, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: time.Hour, MaxDelay: time.Hour}))
	old.add("orders", text("poison"), keyed("retry"), keyed("behind"))
	execute(t, m.to, m.subscribe)

	// The old side goes on working while the rows are copied.
	old.add("orders", once)
	old.AddFlusher("orders", pgoutbox.EachMessage((&inbox{t: t}).receive))
	if delivered, err := old.ProcessMessages(t.Context(), "orders"); len(delivered) != 1 {
		t.Fatalf("the old side delivered %d messages (%v), want 1", len(delivered), err)
	}
	old.add("orders", keyed("ready"))
	must(t, old.Close(t.Context()))
	m.caughtUp()
	for statement := range strings.Lines(strings.Replace(m.finish, "123456", strconv.Itoa(query[int](t, m.from, m.lastID)), 1)) {
		execute(t, m.to, statement)
	}

	moved := newApp(t, m.to, pgoutbox.WithRetry(pgoutbox.RetryPolicy{}))
	moved.add("orders", once, keyed("new"))
	_, err := moved.RetryNow(t.Context(), "orders", "k")
	must(t, err)
	orders := moved.subscribe("orders", fastPolling)
	orders.await("new")
	dead, err := moved.CountDead(t.Context(), pgoutbox.DeadFilter{Topic: "orders"})
	must(t, err)
	if got, want := orders.received(), []string{"retry", "behind", "ready", "new"}; !slices.Equal(got, want) || dead != 1 {
		t.Errorf("delivered %q with %d dead letters, want %q with 1", got, dead, want)
	}
}

func TestRowsThatAreCopiedAfterAConsumerStartedAreFound(t *testing.T) {
	long.Test(t, "it sets up logical replication")
	t.Parallel()
	m := newMove(t)
	old := newApp(t, m.from)
	old.add("orders", text("moved"), pgoutbox.MessageOpts{Payload: []byte("keyed"), Key: "k"})

	execute(t, m.to, "SELECT setval('outbox.message_ids', 1000)")
	var warned atomic.Bool
	log := zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
		warned.CompareAndSwap(false, strings.Contains(message, "logical replication"))
	}))
	early := newApp(t, m.to, pgoutbox.WithMaintenanceInterval(100*time.Millisecond), pgoutbox.WithLogger(log))
	orders := early.subscribe("orders", fastPolling)
	for i := range 4 { // This much traffic raises its floors past the ids that are still to come.
		early.add("orders", append(slices.Repeat([]pgoutbox.MessageOpts{text("filler")}, 300), text(fmt.Sprint(i)))...)
		orders.await(fmt.Sprint(i))
	}
	execute(t, m.to, m.subscribe)
	orders.await("moved")
	orders.await("keyed")
	pgtest.Eventually(t, "the warning", warned.Load)
}
