// Command orders is a small order service: it commits some orders, rolls one back, and prints the events as an
// exclusive subscriber receives them.
//
// It uses DATABASE_URL if that is set, in a schema of its own that it drops afterwards. Otherwise it starts a
// throwaway PostgreSQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/examples/internal/scratch"
)

const topic pgoutbox.JSONTopic[order] = "orders"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := scratch.WithDatabase(ctx, run)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pool *pgxpool.Pool, schema string) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// With wake-ups, a subscriber hears of a commit at once instead of at its next poll.
	wakeups, err := pgoutbox.NewPGPubSub(ctx, pool)
	if err != nil {
		return err
	}
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema), pgoutbox.WithPubSub(wakeups))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, outbox.Close(context.WithoutCancel(ctx))) }()

	shop, err := openShop(ctx, pool, outbox, schema)
	if err != nil {
		return err
	}
	committed := 0
	for _, o := range []order{
		{ID: 1, Item: "kettle", Cents: 3500},
		{ID: 2, Item: "teapot", Cents: 2400},
		{ID: 3, Item: "piano", Cents: 950000},
		{ID: 4, Item: "green tea", Cents: 600},
	} {
		switch err := shop.place(ctx, o); {
		case errors.Is(err, errDeclined):
			fmt.Printf("rolled back order %d (%s): %v\n", o.ID, o.Item, err)
		case err != nil:
			return err
		default:
			fmt.Printf("committed order %d (%s)\n", o.ID, o.Item)
			committed++
		}
	}
	return receive(ctx, outbox, committed)
}

// receive prints events until want of them have arrived. A real service would run until a signal stops it.
func receive(ctx context.Context, outbox *pgoutbox.Client, want int) error {
	running, stop := context.WithCancel(ctx)
	defer stop()

	received := 0
	topic.Handle(outbox, func(_ context.Context, _ order, msg *pgoutbox.Message) error {
		fmt.Printf("received %s %s\n", msg.Headers["type"], msg.Payload)
		if received++; received == want {
			stop()
		}
		return nil // The message is delivered. After an error it would come again.
	})

	// Only one instance at a time holds an exclusive topic, so its events arrive in order.
	if err := outbox.Run(running, pgoutbox.WithExclusive()); err != nil {
		return err
	}
	fmt.Printf("%d orders committed, %d events received\n", want, received)
	return nil
}
