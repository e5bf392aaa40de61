// Command webhooks sends events to four customers, each at its own URL. One is slow to answer and one is
// throttled, and the other two do not notice. sender.go is the part to copy.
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
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/examples/internal/scratch"
)

var events = []string{"placed", "paid", "shipped"}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := scratch.WithDatabase(ctx, run)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "webhooks:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pool *pgxpool.Pool, schema string) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	// The two in trouble come first, so their events are ahead of the others' in the outbox.
	initech, hooli := startCustomer("initech", slow), startCustomer("hooli", throttled)
	acme, globex := startCustomer("acme", healthy), startCustomer("globex", healthy)
	customers := []*customer{initech, hooli, acme, globex}
	endpoints := map[string]webhook.Endpoint{}
	for _, c := range customers {
		defer c.stop()
		endpoints[c.name] = c.endpoint()
	}

	outbox, err := openOutbox(ctx, pool, schema, endpoints)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, outbox.Close(context.WithoutCancel(ctx))) }()
	for _, event := range events {
		for _, c := range customers {
			if err := publish(ctx, outbox, c.name, event); err != nil {
				return err
			}
		}
	}
	go func() { cancel(outbox.Run(ctx)) }()

	fmt.Println("while initech is slow and hooli is throttled:")
	if err := showWhen(ctx, outbox, customers, func(pending []*pgoutbox.PendingMessage) bool {
		return len(pending) <= 2*len(events) && initech.wasCalled() && hooli.wasCalled()
	}); err != nil {
		return err
	}

	initech.recover()
	hooli.recover()
	fmt.Println("once they have recovered:")
	return showWhen(ctx, outbox, customers, func(pending []*pgoutbox.PendingMessage) bool { return len(pending) == 0 })
}

// showWhen waits until the outbox's pending messages satisfy ready, and prints where each customer stands.
func showWhen(ctx context.Context, outbox *pgoutbox.Client, customers []*customer, ready func([]*pgoutbox.PendingMessage) bool) error {
	for {
		pending, err := outbox.Peek(ctx, pgoutbox.PeekFilter{Topic: topic})
		if err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if ready(pending) {
			show(customers, pending)
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func show(customers []*customer, pending []*pgoutbox.PendingMessage) {
	waiting, attempts := map[string]int{}, map[string]int{}
	for _, msg := range pending {
		waiting[msg.Key]++
		attempts[msg.Key] += msg.Attempts
	}
	for _, c := range customers {
		fmt.Printf("  %-7s %s", c.name, c)
		if waiting[c.name] > 0 {
			fmt.Printf("; %d events wait, %d attempts lost", waiting[c.name], attempts[c.name])
		}
		fmt.Println()
	}
}
