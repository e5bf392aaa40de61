package pgoutbox_test

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// A receiver asks about an event. Find shows where each copy of it is.
func ExampleClient_Find() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithTopicArchive("refunds", 24*time.Hour))
	check(err)
	defer func() { check(outbox.Close(ctx)) }()

	eventID := uuid.New()
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "refunds", []pgoutbox.MessageOpts{{EventID: eventID, Payload: []byte("refund 7")}})
	}))
	outbox.AddFlusher("refunds", outbox.FanOut("refunds.bank", "refunds.mail"))
	_, err = outbox.ProcessMessages(ctx, "refunds")
	check(err)

	found, err := outbox.Find(ctx, pgoutbox.FindFilter{EventID: eventID})
	check(err)
	for _, msg := range found {
		fmt.Printf("%s: %s\n", msg.Topic, msg.State)
	}

	erased, err := outbox.Erase(ctx, pgoutbox.FindFilter{EventID: eventID})
	check(err)
	fmt.Println("erased", erased)
	// Output:
	// refunds.bank: ready
	// refunds.mail: ready
	// refunds: archived
	// erased 3
}
