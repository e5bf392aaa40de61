package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// A whole service: wake-ups, a retry policy, a logger, and a shutdown that repeats no message.
func ExampleClient_Run() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool := examplePool(ctx)
	defer pool.Close()
	wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool)
	check(err)
	outbox, err := pgoutbox.New(ctx, pool,
		pgoutbox.WithPubSub(wakeUps), pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), pgoutbox.WithSlog(slog.Default()))
	check(err)

	outbox.AddFlusher("signups", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		stop() // As if a signal had come in the middle of this flush.
		fmt.Printf("welcome, %s\n", msg.Payload)
		return nil
	}))
	// A request handler would do this, while Run is running.
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "signups", []pgoutbox.MessageOpts{{Payload: []byte("Ada")}})
	}))

	check(outbox.Run(ctx))

	left, err := outbox.CountPending(context.Background(), "signups")
	check(err)
	fmt.Println("left to repeat:", left)
	check(outbox.Close(context.Background()))
	// Output:
	// welcome, Ada
	// left to repeat: 0
}

// Subscribe delivers one topic, with options of its own. Close ends it cleanly.
func ExampleClient_Subscribe() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	resized := make(chan string, 1)
	outbox.AddFlusher("photos", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		resized <- string(msg.Payload)
		return nil
	}))
	ended := make(chan error)
	go func() {
		ended <- outbox.Subscribe(ctx, "photos", pgoutbox.WithConcurrency(2), pgoutbox.WithPollInterval(50*time.Millisecond))
	}()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "photos", []pgoutbox.MessageOpts{{Payload: []byte("cat.jpg")}})
	}))
	fmt.Println("resized", <-resized)
	check(outbox.Close(ctx))
	fmt.Println("ended by Close:", errors.Is(<-ended, pgoutbox.ErrClosed))
	// Output:
	// resized cat.jpg
	// ended by Close: true
}

// The topic's type is declared once. The compiler then checks both the adding and the handling.
func ExampleJSONTopic() {
	type OrderPaid struct {
		Order string `json:"order"`
		Cents int    `json:"cents"`
	}
	const payments pgoutbox.JSONTopic[OrderPaid] = "payments"

	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return payments.Add(ctx, outbox, tx, OrderPaid{Order: "order-1", Cents: 1250}, pgoutbox.MessageOpts{Key: "order-1"})
	}))

	payments.Handle(outbox, func(_ context.Context, paid OrderPaid, msg *pgoutbox.Message) error {
		fmt.Printf("%d cents for %s, stored as %s\n", paid.Cents, paid.Order, msg.Payload)
		return nil
	})
	_, err := outbox.ProcessMessages(ctx, string(payments))
	check(err)
	// Output: 1250 cents for order-1, stored as {"order":"order-1","cents":1250}
}

// One event goes to two destinations. Each gets a topic of its own, so one that is down delays only itself.
func ExampleClient_FanOut() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	send := pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("%s: %s\n", msg.Topic, msg.Payload)
		return nil
	})
	outbox.AddFlusher("prices", outbox.FanOut("prices.search", "prices.cache"))
	outbox.AddFlusher("prices.search", send)
	outbox.AddFlusher("prices.cache", send)

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "prices", []pgoutbox.MessageOpts{{Payload: []byte("tea costs 3")}})
	}))
	for _, topic := range []string{"prices", "prices.search", "prices.cache"} { // Run would deliver all three.
		_, err := outbox.ProcessMessages(ctx, topic)
		check(err)
	}
	// Output:
	// prices.search: tea costs 3
	// prices.cache: tea costs 3
}

// A middleware runs around every flush of every topic.
func ExampleWithMiddleware() {
	ctx := context.Background()
	announce := func(topic string, next pgoutbox.Flusher) pgoutbox.Flusher {
		return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			fmt.Printf("flushing %d messages of %s\n", len(msgs), topic)
			return next.Flush(ctx, msgs)
		})
	}
	outbox, done := exampleOutbox(ctx, pgoutbox.WithMiddleware(announce))
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "doors", []pgoutbox.MessageOpts{{Payload: []byte("opened")}, {Payload: []byte("closed")}})
	}))
	outbox.AddFlusher("doors", pgoutbox.EachMessage(printPayload))
	_, err := outbox.ProcessMessages(ctx, "doors")
	check(err)
	// Output:
	// flushing 2 messages of doors
	// opened
	// closed
}

// A request can send its own messages straight after its commit. What it fails to send stays for a subscriber.
func ExampleWithMessageIDs() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()
	outbox.AddFlusher("codes", pgoutbox.NewNopFlusher())

	var ids []int64
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "codes", []pgoutbox.MessageOpts{{Payload: []byte("481516")}}, pgoutbox.WithAddedIDs(&ids))
	}))
	sent, err := outbox.ProcessMessages(ctx, "codes", pgoutbox.WithMessageIDs(ids...))
	check(err)
	fmt.Printf("%s\n", sent[0].Payload)
	// Output: 481516
}
