package integration

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

func TestBadClientOptionsAreRefusedByName(t *testing.T) {
	f := bare(t)
	for name, opts := range map[string][]pgoutbox.OutboxOpt{
		"WithSchema": {
			pgoutbox.WithSchema(""), pgoutbox.WithSchema("1st"), pgoutbox.WithSchema("a-b"), pgoutbox.WithSchema(`a"b`),
			pgoutbox.WithSchema("a\n"), pgoutbox.WithSchema(strings.Repeat("s", 64)),
		},
		"WithTopicExpiration":     {pgoutbox.WithTopicExpiration("", time.Hour), pgoutbox.WithTopicExpiration("a\x00", time.Hour)},
		"WithLeaseDuration":       {pgoutbox.WithLeaseDuration(0), pgoutbox.WithLeaseDuration(-time.Second), pgoutbox.WithLeaseDuration(1)},
		"WithMaintenanceInterval": {pgoutbox.WithMaintenanceInterval(0), pgoutbox.WithMaintenanceInterval(-time.Second)},
		"WithRetry": {
			pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: -1}),
			pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxDelay: -1}),
			pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: time.Minute, MaxDelay: time.Second}),
		},
		"WithTopicRetry": {
			pgoutbox.WithTopicRetry("", pgoutbox.RetryPolicy{}),
			pgoutbox.WithTopicRetry(topic, pgoutbox.RetryPolicy{BaseDelay: -1}),
		},
		"WithMaxPayloadSize":     {pgoutbox.WithMaxPayloadSize(0), pgoutbox.WithMaxPayloadSize(-1)},
		"WithDedupWindow":        {pgoutbox.WithDedupWindow(-time.Second)},
		"WithDeadRetention":      {pgoutbox.WithDeadRetention(-time.Second)},
		"WithInboxRetention":     {pgoutbox.WithInboxRetention(-time.Second)},
		"WithTopicArchive":       {pgoutbox.WithTopicArchive("", time.Hour), pgoutbox.WithTopicArchive(topic, -time.Hour)},
		"WithDeadLetterOnExpiry": {pgoutbox.WithDeadLetterOnExpiry("", true)},
		"WithHealthThreshold":    {pgoutbox.WithHealthThreshold(0)},
		"WithWorkerPool":         {pgoutbox.WithWorkerPool(nil)},
		"WithMiddleware":         {pgoutbox.WithMiddleware(nil)},
		"WithAddHook":            {pgoutbox.WithAddHook(nil)},
		"WithObserver":           {pgoutbox.WithObserver(nil)},
	} {
		t.Run(name, func(t *testing.T) {
			for i, opt := range opts {
				client, err := pgoutbox.New(f.ctx, f.pool, pgoutbox.WithSchema(f.schema), opt)
				if err == nil {
					noError(t, client.Close(f.ctx))
					t.Fatalf("bad value %d was accepted", i)
				}
				isError(t, err, pgoutbox.ErrInvalidOption)
				mentions(t, err, name)
			}
		})
	}
	equal(t, "tables made", scalar[int](f, "SELECT count(*) FROM pg_tables WHERE schemaname = $1", f.schema), 0)

	outbox, err := pgoutbox.NewOutbox(f.ctx, f.pool, pgoutbox.WithSchema(""))
	mentions(t, err, "WithSchema")
	equal(t, "a failed NewOutbox returns a nil interface", outbox == nil, true)
	mentions(t, pgoutbox.Migrate(f.ctx, f.pool, pgoutbox.WithSchema("")), "WithSchema")
}

func TestConstructorsNeedAPool(t *testing.T) {
	t.Parallel()
	_, err := pgoutbox.New(t.Context(), nil)
	mentions(t, err, "pool")
	_, err = pgoutbox.NewPGPubSub(t.Context(), nil)
	mentions(t, err, "pool")
	mentions(t, pgoutbox.Migrate(t.Context(), nil), "pool")
}

func TestBadCallOptionsAreRefusedByName(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	flusher := f.record(topic)
	refused := func(err error, name string) {
		t.Helper()
		isError(t, err, pgoutbox.ErrInvalidOption)
		mentions(t, err, name)
	}
	ctx, cancel := context.WithTimeout(f.ctx, patience/4)
	defer cancel()

	for name, opts := range map[string][]pgoutbox.ProcessOpt{
		"WithBatchBytes":   {pgoutbox.WithBatchBytes(0), pgoutbox.WithBatchBytes(-1)},
		"WithFlushTimeout": {pgoutbox.WithFlushTimeout(0), pgoutbox.WithFlushTimeout(-time.Second)},
	} {
		for _, opt := range opts {
			_, err := f.ProcessMessages(ctx, topic, opt)
			refused(err, name)
			refused(f.Subscribe(ctx, topic, pgoutbox.WithProcessOpts(opt)), name)
		}
	}
	refused(f.Subscribe(ctx, topic, pgoutbox.WithConcurrency(0)), "WithConcurrency")
	refused(f.Subscribe(ctx, topic, pgoutbox.WithProcessOpts(pgoutbox.WithOutcome(&pgoutbox.Outcome{}))), "WithOutcome")
	for _, channel := range []string{"", strings.Repeat("c", 64), "a\x00"} {
		_, err := pgoutbox.NewPGPubSub(ctx, f.pool, pgoutbox.WithNotifyChannel(channel))
		refused(err, "WithNotifyChannel")
	}
	equal(t, "deliveries", len(flusher.messages()), 0)

	f.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return nil }, pgoutbox.WithEachConcurrency(0)))
	_, err := f.ProcessMessages(ctx, topic)
	refused(err, "WithEachConcurrency")
}

func TestEveryCallChecksItsTopic(t *testing.T) {
	f := setup(t)
	for _, name := range []string{"", "a\x00", strings.Repeat("t", 256)} {
		f.record(name)
		_, err := f.ProcessMessages(f.ctx, name)
		isError(t, err, pgoutbox.ErrInvalidTopic)
		isError(t, f.Subscribe(f.ctx, name), pgoutbox.ErrInvalidTopic)
		isError(t, f.AcquireTopic(f.ctx, name), pgoutbox.ErrInvalidTopic)
	}
}
