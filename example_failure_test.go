package pgoutbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// A message that keeps failing is retried, and then becomes a dead letter. Its key then goes on.
func ExampleWithRetry() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	outbox, done := exampleOutbox(ctx, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 3, BaseDelay: 10 * time.Millisecond}))
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "printing", []pgoutbox.MessageOpts{
			{Key: "printer-1", Payload: []byte("poster")},
			{Key: "printer-1", Payload: []byte("letter")},
		})
	}))
	outbox.AddFlusher("printing", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("%s, attempt %d\n", msg.Payload, msg.Attempts+1)
		if string(msg.Payload) == "poster" {
			return errors.New("paper jam")
		}
		stop() // Ends the example.
		return nil
	}))
	check(outbox.Run(ctx))

	dead, err := outbox.ListDead(context.Background(), pgoutbox.DeadFilter{Topic: "printing"})
	check(err)
	fmt.Printf("dead: %s (%s)\n", dead[0].Payload, dead[0].LastError)
	// Output:
	// poster, attempt 1
	// poster, attempt 2
	// poster, attempt 3
	// letter, attempt 1
	// dead: poster (paper jam)
}

// No retry can mend a bad address, so the message becomes a dead letter at its first failure.
func ExamplePermanent() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "invitations", []pgoutbox.MessageOpts{
			{Payload: []byte("ada at home")},
			{Payload: []byte("bob@example.com")},
		})
	}))
	outbox.AddFlusher("invitations", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if !bytes.Contains(msg.Payload, []byte("@")) {
			return pgoutbox.Permanent(errors.New("not an email address"))
		}
		return nil
	}))

	var outcome pgoutbox.Outcome
	if _, err := outbox.ProcessMessages(ctx, "invitations", pgoutbox.WithOutcome(&outcome)); err != nil {
		fmt.Printf("%d delivered, %d to retry, %d dead\n", outcome.Delivered, outcome.Retried, outcome.Dead)
	}
	// Output: 1 delivered, 0 to retry, 1 dead
}

// Once the cause is mended, a dead letter can be sent again. It arrives after those that went on without it.
func ExampleClient_RedriveDead() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "shipments", []pgoutbox.MessageOpts{
			{Key: "parcel-1", Payload: []byte("packed")},
			{Key: "parcel-1", Payload: []byte("weighed")},
			{Key: "parcel-1", Payload: []byte("shipped")},
		})
	}))

	understood := map[string]bool{"packed": true, "shipped": true}
	outbox.AddFlusher("shipments", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if !understood[string(msg.Payload)] {
			return pgoutbox.Permanent(errors.New("unknown event"))
		}
		fmt.Printf("%s %s\n", msg.Key, msg.Payload)
		return nil
	}))
	if _, err := outbox.ProcessMessages(ctx, "shipments"); err != nil {
		fmt.Println("part of the batch failed")
	}
	_, err := outbox.ProcessMessages(ctx, "shipments")
	check(err)

	dead, err := outbox.ListDead(ctx, pgoutbox.DeadFilter{Topic: "shipments"})
	check(err)
	fmt.Printf("dead: %s (%s)\n", dead[0].Payload, dead[0].LastError)

	understood["weighed"] = true
	_, err = outbox.RedriveDead(ctx, pgoutbox.DeadFilter{Topic: "shipments"})
	check(err)
	_, err = outbox.ProcessMessages(ctx, "shipments")
	check(err)
	// Output:
	// parcel-1 packed
	// part of the batch failed
	// parcel-1 shipped
	// dead: weighed (unknown event)
	// parcel-1 weighed
}

// A flusher that sends a whole batch names the messages that failed. The others count as delivered.
func ExampleFailures() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "mail", []pgoutbox.MessageOpts{
			{Key: "ada", Payload: []byte("invoice")},
			{Key: "bob", Payload: []byte("invoice")},
			{Key: "bob", Payload: []byte("reminder")},
		})
	}))
	outbox.AddFlusher("mail", pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		for _, msg := range msgs {
			if msg.Key == "bob" {
				failures.Add(msg, errors.New("mailbox full"))
			}
		}
		return failures.Err()
	}))

	delivered, err := outbox.ProcessMessages(ctx, "mail")
	for _, msg := range delivered {
		fmt.Printf("%s got the %s\n", msg.Key, msg.Payload)
	}
	fmt.Println("some will be retried:", err != nil)
	// Output:
	// ada got the invoice
	// some will be retried: true
}

// One customer is over its quota. Its message waits at no cost, and the others go on.
func ExampleSnooze() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "hooks", []pgoutbox.MessageOpts{
			{Key: "ada", Payload: []byte("paid")},
			{Key: "bob", Payload: []byte("paid")},
		})
	}))
	outbox.AddFlusher("hooks", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if msg.Key == "ada" {
			return pgoutbox.Snooze(errors.New("429 Too Many Requests"), time.Minute)
		}
		fmt.Println("sent to", msg.Key)
		return nil
	}))
	if _, err := outbox.ProcessMessages(ctx, "hooks"); err != nil {
		fmt.Println("not all were sent")
	}

	waiting, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: "hooks"})
	check(err)
	fmt.Printf("%s waits after %d attempts: %s\n", waiting[0].Key, waiting[0].Attempts, waiting[0].LastError)
	// Output:
	// sent to bob
	// not all were sent
	// ada waits after 0 attempts: snoozed: 429 Too Many Requests
}

// Run does not return a flusher's errors, since it retries them. The log is where you see them.
func ExampleWithSlog() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey || attr.Key == "id" || attr.Key == "event_id" { // These differ in each run.
				return slog.Attr{}
			}
			return attr
		},
	}))
	outbox, done := exampleOutbox(ctx, pgoutbox.WithSlog(logger))
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "faxes", []pgoutbox.MessageOpts{{Payload: []byte("a secret")}})
	}))
	outbox.AddFlusher("faxes", pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		stop() // Ends the example.
		return pgoutbox.Permanent(errors.New("no such number"))
	}))
	check(outbox.Run(ctx))
	// Output:
	// level=ERROR msg="pgoutbox: a message was dead-lettered" attempt=1 error="no such number" topic=faxes
}
