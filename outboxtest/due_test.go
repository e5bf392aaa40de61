package outboxtest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

func (f *fixture) commitTo(topic string, msgs ...pgoutbox.MessageOpts) {
	must(f.t, pgx.BeginFunc(f.t.Context(), f.pool, func(tx pgx.Tx) error { return f.outbox.AddMessages(f.t.Context(), tx, topic, msgs) }))
}

func TestMakeDueEndsTheDelaysOfOneTopic(t *testing.T) {
	f := setUp(t)
	for _, name := range []string{topic, "other"} {
		f.outbox.AddFlusher(name, pgoutbox.NewNopFlusher())
		f.commitTo(name,
			pgoutbox.MessageOpts{Payload: []byte("next year"), DeliverAt: time.Now().AddDate(1, 0, 0)},
			pgoutbox.MessageOpts{Payload: []byte("tomorrow"), Delay: 24 * time.Hour, ReplaceKey: "reminder"})
		outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, name))
	}
	outboxtest.MakeDue(t, f.pool, topic, f.inSchema())
	outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, topic), "next year", "tomorrow")
	outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, "other"))
}

func TestMakeDueStepsThroughRetriesAndSnoozes(t *testing.T) {
	f := setUp(t)
	failure := errors.New("not yet")
	var result error
	f.outbox.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return result }))
	f.commitTo(topic, pgoutbox.MessageOpts{Payload: []byte("first"), Key: "k"}, pgoutbox.MessageOpts{Payload: []byte("second"), Key: "k"},
		pgoutbox.MessageOpts{Payload: []byte("unkeyed")})
	for _, result = range []error{pgoutbox.RetryAfter(failure, time.Hour), pgoutbox.Snooze(failure, time.Hour), pgoutbox.RetryAfter(failure, time.Hour)} {
		if _, err := f.outbox.ProcessMessages(t.Context(), topic); !errors.Is(err, failure) {
			t.Fatalf("a pass returned %v, want the flusher's error", err)
		}
		outboxtest.RequirePayloads(t, outboxtest.Drain(t, f.outbox, topic))
		outboxtest.MakeDue(t, f.pool, topic, f.inSchema())
	}
	result = nil
	delivered := outboxtest.Drain(t, f.outbox, topic)
	if len(delivered) != 3 {
		t.Fatalf("%d messages were delivered, want 3", len(delivered))
	}
	outboxtest.RequirePayloads(t, slices.DeleteFunc(delivered, func(m *pgoutbox.Message) bool { return m.Key == "" }), "first", "second")
}

func TestMakeDueWakesASubscriber(t *testing.T) {
	f := setUp(t)
	wakeUps, err := pgoutbox.NewPGPubSub(t.Context(), f.pool)
	must(t, err)
	consumer, err := pgoutbox.New(t.Context(), f.pool, pgoutbox.WithSchema(f.schema), pgoutbox.WithPubSub(wakeUps))
	must(t, err)
	var got outboxtest.Recorder
	consumer.AddFlusher("woken", &got)
	f.commitTo("woken", pgoutbox.MessageOpts{Payload: []byte("now")}, pgoutbox.MessageOpts{Payload: []byte("tomorrow"), Delay: 24 * time.Hour})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	returned := make(chan error, 1)
	go func() { returned <- consumer.Run(ctx, pgoutbox.WithPollInterval(time.Hour)) }()
	got.Wait(t, 1)

	outboxtest.MakeDue(t, f.pool, "woken", f.inSchema())
	outboxtest.RequirePayloads(t, got.Wait(t, 2), "now", "tomorrow")
	stop()
	must(t, errors.Join(<-returned, consumer.Close(t.Context())))
}
