package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// One subscription serves every tenant's topic. A tenant that is down delays no other.
func ExampleClient_SubscribePattern() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool)
	check(err)

	for _, tenant := range []string{"acme", "globex", "initech"} {
		check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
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
	fmt.Println(errors.Is(<-ended, pgoutbox.ErrClosed))
	// Unordered output:
	// tenant.globex: welcome
	// tenant.initech: welcome
	// true
}
