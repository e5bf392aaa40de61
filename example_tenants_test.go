package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// One subscription serves every tenant's topic. A tenant that is down delays no other.
func ExampleClient_SubscribePattern() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	for _, tenant := range []string{"acme", "globex", "initech"} {
		check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
			return outbox.AddMessages(ctx, tx, "tenant."+tenant, []pgoutbox.MessageOpts{{Payload: []byte("welcome")}})
		}))
	}

	sent, ended := make(chan string, 3), make(chan error)
	go func() {
		ended <- outbox.SubscribePattern(ctx, "tenant.*", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
			if msg.Topic == "tenant.acme" {
				return pgoutbox.Unavailable(errors.New("connection refused"))
			}
			sent <- fmt.Sprintf("%s: %s", msg.Topic, msg.Payload)
			return nil
		}))
	}()
	fmt.Println(<-sent)
	fmt.Println(<-sent)
	check(outbox.Close(ctx))
	fmt.Println("ended by Close:", errors.Is(<-ended, pgoutbox.ErrClosed))
	// Unordered output:
	// tenant.globex: welcome
	// tenant.initech: welcome
	// ended by Close: true
}

// One customer adds a burst of messages. The next customer's one message still gets into the first batch.
func ExampleWithFairKeys() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	var msgs []pgoutbox.MessageOpts
	for range 100 {
		msgs = append(msgs, pgoutbox.MessageOpts{Key: "acme", Payload: []byte("import a row")})
	}
	msgs = append(msgs, pgoutbox.MessageOpts{Key: "globex", Payload: []byte("import a row")})
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error { return outbox.AddMessages(ctx, tx, "imports", msgs) }))

	outbox.AddFlusher("imports", pgoutbox.NewNopFlusher())
	// Run takes the same options through WithProcessOpts.
	batch, err := outbox.ProcessMessages(ctx, "imports", pgoutbox.WithBatchSize(2), pgoutbox.WithFairKeys())
	check(err)
	for _, msg := range batch {
		fmt.Println(msg.Key)
	}
	// Unordered output:
	// acme
	// globex
}

// The destination takes 20 messages a second, and no more than 2 at once.
func ExampleWithRateLimit() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	outbox, done := exampleOutbox(ctx)
	defer done()

	msgs := make([]pgoutbox.MessageOpts, 6)
	for i := range msgs {
		msgs[i].Payload = []byte("your table is ready")
	}
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error { return outbox.AddMessages(ctx, tx, "texts", msgs) }))

	sent, largest := 0, 0
	outbox.AddFlusher("texts", pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, batch []*pgoutbox.Message) error {
		largest = max(largest, len(batch))
		if sent += len(batch); sent == len(msgs) {
			stop() // Ends the example.
		}
		return nil
	}))
	check(outbox.Run(ctx, pgoutbox.WithRateLimit(20, 2)))
	fmt.Printf("sent %d, at most %d at once\n", sent, largest)
	// Output: sent 6, at most 2 at once
}

// A call that takes long goes on by itself. Other keys do not wait for it, but a shutdown does.
func ExampleWithDetachAfter() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()
	add := func(key string) {
		check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
			return outbox.AddMessages(ctx, tx, "reports", []pgoutbox.MessageOpts{{Key: key, Payload: []byte("ready")}})
		}))
	}

	slowStarted, quickDone := make(chan struct{}), make(chan struct{})
	outbox.AddFlusher("reports", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if msg.Key == "slow" {
			close(slowStarted)
			<-quickDone
		} else {
			defer close(quickDone)
		}
		fmt.Println("sent to", msg.Key)
		return nil
	}, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(50*time.Millisecond)))
	add("slow")
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- outbox.Run(running, pgoutbox.WithPollInterval(10*time.Millisecond)) }()

	<-slowStarted
	add("quick")
	<-quickDone
	stop()
	check(<-ended)
	// Output:
	// sent to quick
	// sent to slow
}
