package environment

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// tourOptions are what the consumers of a tour need.
func tourOptions(more ...pgoutbox.OutboxOpt) []pgoutbox.OutboxOpt {
	return append(more,
		pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: time.Millisecond}),
		pgoutbox.WithMaintenanceInterval(100*time.Millisecond),
		pgoutbox.WithTopicExpiration("stale", time.Millisecond),
		pgoutbox.WithTopicArchive("orders", time.Hour),
	)
}

// tour uses every table of the outbox, from one producer and two consumers.
func tour(t *testing.T, producer, consumer, rival *app) {
	t.Helper()
	tourDelivery(t, producer, consumer)
	tourPattern(t, producer, consumer)
	tourLeases(t, producer, consumer, rival)

	producer.add("stale", text("old"))
	pgtest.Eventually(t, "the expiry", func() bool {
		stats, err := consumer.Stats(t.Context(), "stale")
		must(t, err)
		return stats[0].Expired == 1
	})
	must(t, pgx.BeginFunc(t.Context(), consumer.pool, func(tx pgx.Tx) error {
		_, err := consumer.HandleOnce(t.Context(), tx, "billing", uuid.New(), func(context.Context) error { return nil })
		return err
	}))
	health := consumer.Health()
	must(t, errors.Join(health.Consume, health.Heartbeat, health.Maintenance))
}

func tourDelivery(t *testing.T, producer, consumer *app) {
	t.Helper()
	const binary = "\x00\xff'\\"
	keyed := func(payload string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{Payload: []byte(payload), Key: "it's $1", Headers: map[string]string{"a": `"b"`}}
	}
	once := pgoutbox.MessageOpts{Payload: []byte("once"), DedupKey: "once", Priority: 2}
	producer.add("orders", text(binary))
	producer.add("orders", keyed("retry"), keyed("poison"), keyed("last"), once)
	producer.add("orders", once)
	must(t, pgx.BeginFunc(t.Context(), producer.Client, func(tx pgx.Tx) error {
		return producer.AddMessages(t.Context(), tx, "orders", []pgoutbox.MessageOpts{text("with the commit")})
	}))
	producer.add("orders", pgoutbox.MessageOpts{Payload: []byte("later"), Delay: time.Millisecond})

	orders := consumer.subscribe("orders", fastPolling)
	want := []string{binary, "last", "later", "once", "retry", "with the commit"}
	pgtest.Eventually(t, "the topic to drain", func() bool {
		pending, err := consumer.CountPending(t.Context(), "orders")
		must(t, err)
		return pending == 0
	})
	got := orders.received()
	if !slices.Equal(slices.Sorted(slices.Values(got)), want) || slices.Index(got, "last") < slices.Index(got, "retry") {
		t.Errorf("delivered %q, want %q with retry before last", got, want)
	}
	redriven, err := consumer.RedriveDead(t.Context(), pgoutbox.DeadFilter{Topic: "orders"})
	must(t, err)
	if redriven != 1 {
		t.Errorf("redrove %d dead letters, want 1", redriven)
	}
}

// tourPattern has a topic that is there before the subscription, and one that appears later.
func tourPattern(t *testing.T, producer, consumer *app) {
	t.Helper()
	keyed := func(payload string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{Payload: []byte(payload), Key: "k"}
	}
	producer.add(`it's\_%.old`, keyed("retry"), keyed("poison"), keyed("last"))
	producer.add(`it's\xx.old`, text("only LIKE would match this"))
	tenants := consumer.subscribeToPattern(`it's\_%.*`, fastPolling)
	tenants.await("last")
	producer.add(`it's\_%.new`, pgoutbox.MessageOpts{Payload: []byte("later"), Delay: time.Millisecond})
	tenants.await("later")
	if got, want := tenants.received(), []string{"retry", "last", "later"}; !slices.Equal(got, want) {
		t.Errorf("the pattern delivered %q, want %q", got, want)
	}
	stats, err := consumer.Stats(t.Context(), `it's\_%.new`)
	must(t, err)
	if len(stats[0].Consumers) != 1 {
		t.Errorf("the pattern's topic has the consumers %v, want one", stats[0].Consumers)
	}
}

func tourLeases(t *testing.T, producer, consumer, rival *app) {
	t.Helper()
	for _, turn := range [][2]*app{{consumer, rival}, {rival, consumer}} {
		holder, other := turn[0], turn[1]
		must(t, holder.AcquireTopic(t.Context(), "ledger"))
		producer.add("ledger", text("entry"))
		other.AddFlusher("ledger", pgoutbox.NewNopFlusher())
		if _, err := other.ProcessMessages(t.Context(), "ledger"); !errors.Is(err, pgoutbox.ErrExclusiveLeaseHeld) {
			t.Errorf("a client without the lease got %v", err)
		}
		holder.AddFlusher("ledger", pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			_, err := ctx.Tx().Exec(ctx, "SELECT 1")
			return err
		}))
		msgs, err := holder.ProcessMessages(t.Context(), "ledger")
		must(t, err)
		if len(msgs) != 1 {
			t.Errorf("the holder delivered %d messages, want 1", len(msgs))
		}
		must(t, holder.ReleaseTopic(t.Context(), "ledger"))
	}
}
