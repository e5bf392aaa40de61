package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// TestMain stops the examples' PostgreSQL. The library's tests are in internal/integration.
func TestMain(m *testing.M) { pgtest.Main(m) }

// examplePool connects to a throwaway PostgreSQL. Use your own pool.
func examplePool(ctx context.Context) *pgxpool.Pool {
	server, err := pgtest.Shared()
	check(err)
	pool, err := pgxpool.New(ctx, server.URL())
	check(err)
	return pool
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// A message is delivered if its transaction commits, and only then.
func Example() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	for _, order := range []string{"order 1", "order 2", "order 3"} {
		tx, err := pool.Begin(ctx)
		check(err)
		// Your own writes go in tx too.
		check(outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{{Payload: []byte(order)}}))
		if order == "order 2" {
			check(tx.Rollback(ctx))
		} else {
			check(tx.Commit(ctx))
		}
	}

	outbox.AddFlusher("orders", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("%s\n", msg.Payload)
		return nil
	}))
	_, err = outbox.ProcessMessages(ctx, "orders")
	check(err)
	// Output:
	// order 1
	// order 3
}

// With a PubSub, a commit wakes the subscriber, which otherwise waits for its next poll.
func ExampleClient_Subscribe() {
	ctx, stop := context.WithCancel(context.Background())
	pool := examplePool(ctx)
	defer pool.Close()
	defer stop()
	wakeUps, err := pgoutbox.NewPGPubSub(ctx, pool)
	check(err)
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithPubSub(wakeUps))
	check(err)
	defer func() { check(outbox.Close(context.Background())) }()

	outbox.AddFlusher("signups", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		fmt.Printf("welcome, %s\n", msg.Payload)
		stop()
		return nil
	}))
	stopped := make(chan error)
	go func() { stopped <- outbox.Subscribe(ctx, "signups") }()

	check(pgx.BeginFunc(context.Background(), pool, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "signups", []pgoutbox.MessageOpts{{Payload: []byte("Ada")}})
	}))
	fmt.Println(<-stopped)
	// Output:
	// welcome, Ada
	// context canceled
}

// A failure holds back only its own key. A dead letter releases the key, and can be sent again later.
func ExampleClient_RedriveDead() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "parcels", []pgoutbox.MessageOpts{
			{Key: "parcel-1", Payload: []byte("packed")},
			{Key: "parcel-1", Payload: []byte("weighed")},
			{Key: "parcel-1", Payload: []byte("shipped")},
		})
	}))

	understood := map[string]bool{"packed": true, "shipped": true}
	outbox.AddFlusher("parcels", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if !understood[string(msg.Payload)] {
			return pgoutbox.Permanent(errors.New("unknown event"))
		}
		fmt.Printf("%s %s\n", msg.Key, msg.Payload)
		return nil
	}))
	if _, err := outbox.ProcessMessages(ctx, "parcels"); err != nil {
		fmt.Println("part of the batch failed")
	}
	_, err = outbox.ProcessMessages(ctx, "parcels")
	check(err)

	dead, err := outbox.ListDead(ctx, pgoutbox.DeadFilter{Topic: "parcels"})
	check(err)
	fmt.Printf("dead: %s (%s)\n", dead[0].Payload, dead[0].LastError)

	understood["weighed"] = true
	_, err = outbox.RedriveDead(ctx, pgoutbox.DeadFilter{Topic: "parcels"})
	check(err)
	_, err = outbox.ProcessMessages(ctx, "parcels")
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
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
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
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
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
	_, _ = outbox.ProcessMessages(ctx, "hooks") // It returns ada's error.

	waiting, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: "hooks"})
	check(err)
	fmt.Printf("%s waits after %d attempts: %s\n", waiting[0].Key, waiting[0].Attempts, waiting[0].LastError)
	// Output:
	// sent to bob
	// ada waits after 0 attempts: snoozed: 429 Too Many Requests
}

// A call that takes long goes on by itself. Other keys do not wait for it, and Close does.
func ExampleWithDetachAfter() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	add := func(key string) {
		check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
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
	go func() { _ = outbox.Subscribe(ctx, "reports", pgoutbox.WithPollInterval(10*time.Millisecond)) }()

	<-slowStarted
	add("quick")
	<-quickDone
	check(outbox.Close(ctx))
	// Output:
	// sent to quick
	// sent to slow
}

// A request can send its own messages straight after its commit. What it fails to send stays for a subscriber.
func ExampleWithMessageIDs() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
	outbox.AddFlusher("codes", pgoutbox.NewNopFlusher())

	var ids []int64
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "codes", []pgoutbox.MessageOpts{{Payload: []byte("481516")}}, pgoutbox.WithAddedIDs(&ids))
	}))
	sent, err := outbox.ProcessMessages(ctx, "codes", pgoutbox.WithMessageIDs(ids...))
	check(err)
	fmt.Printf("%s\n", sent[0].Payload)
	// Output: 481516
}

// A receiver may get an event twice. The inbox lets it act once.
func ExampleClient_HandleOnce() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	inbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(inbox.Close(ctx)) }()

	eventID := uuid.New()
	for range 2 {
		check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			ran, err := inbox.HandleOnce(ctx, tx, "billing", eventID, func(context.Context) error {
				fmt.Println("charging the card")
				return nil
			})
			fmt.Println("ran:", ran)
			return err
		}))
	}
	// Output:
	// charging the card
	// ran: true
	// ran: false
}
