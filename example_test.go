package pgoutbox_test

import (
	"context"
	"fmt"
	"log"
	"testing"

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

// exampleOutbox is [pgoutbox.New] on a pool of its own. done closes both.
func exampleOutbox(ctx context.Context, opts ...pgoutbox.OutboxOpt) (outbox *pgoutbox.Client, done func()) {
	pool := examplePool(ctx)
	outbox, err := pgoutbox.New(ctx, pool, opts...)
	check(err)
	return outbox, func() {
		check(outbox.Close(context.Background()))
		pool.Close()
	}
}

// printPayload stands for the function that would send a message on.
func printPayload(_ context.Context, msg *pgoutbox.Message) error {
	_, err := fmt.Printf("%s\n", msg.Payload)
	return err
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// A message is delivered if its transaction commits, and only then.
//
// In all these examples, examplePool returns a pgx pool, exampleOutbox is New on such a pool,
// printPayload prints a message's payload, and check panics on an error.
func Example() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	for _, order := range []string{"order 1", "order 2", "order 3"} {
		tx, err := outbox.Begin(ctx)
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
	// This delivers one batch. A service calls Run, which keeps delivering.
	_, err = outbox.ProcessMessages(ctx, "orders")
	check(err)
	// Output:
	// order 1
	// order 3
}
