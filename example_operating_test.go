package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// Stats counts a topic's messages, and says what is wrong with it. Nobody delivers this one, because it is paused.
func ExampleClient_Stats() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	check(outbox.Pause(ctx, "exports"))
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "exports", []pgoutbox.MessageOpts{
			{Payload: []byte("sales")},
			{Payload: []byte("stock")},
			{Payload: []byte("taxes"), Delay: time.Hour},
		})
	}))

	topics, err := outbox.Stats(ctx, "exports")
	check(err)
	for _, topic := range topics {
		worst := topic.Findings[0]
		fmt.Printf("%s: %v ready, %v delayed, %s (%v)\n", topic.Topic, topic.Ready, topic.Delayed, worst.State, worst.Severity)
	}
	// Output: exports: 2 ready, 1 delayed, paused (warning)
}

// A destination that is down shows in Health. The client still counts as ready, since a restart would not help.
func ExampleClient_Health() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx, pgoutbox.WithHealthThreshold(1))
	defer done()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "alerts", []pgoutbox.MessageOpts{{Payload: []byte("disk full")}})
	}))
	outbox.AddFlusher("alerts", pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		return pgoutbox.Unavailable(errors.New("connection refused"))
	}))
	if _, err := outbox.ProcessMessages(ctx, "alerts"); err != nil {
		fmt.Println("the flush has failed")
	}

	health := outbox.Health()
	fmt.Println("ready:", health.Err() == nil)
	for topic, finding := range health.Findings {
		fmt.Println(topic, "is", finding.State)
	}
	// Output:
	// the flush has failed
	// ready: true
	// alerts is failing
}

// A receiver asks about an event. Find shows where each copy of it is.
func ExampleClient_Find() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx, pgoutbox.WithTopicArchive("refunds", 24*time.Hour))
	defer done()

	eventID := uuid.New()
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "refunds", []pgoutbox.MessageOpts{{EventID: eventID, Payload: []byte("refund 7")}})
	}))
	outbox.AddFlusher("refunds", outbox.FanOut("refunds.bank", "refunds.mail"))
	_, err := outbox.ProcessMessages(ctx, "refunds")
	check(err)

	found, err := outbox.Find(ctx, pgoutbox.FindFilter{EventID: eventID})
	check(err)
	for _, msg := range found {
		fmt.Printf("%s: %s\n", msg.Topic, msg.State)
	}
	// Output:
	// refunds.bank: ready
	// refunds.mail: ready
	// refunds: archived
}

// A customer asks to be forgotten. A header names them, so their messages go, in every topic and state.
func ExampleClient_Erase() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx)
	defer done()

	ada, bob := map[string]string{"customer": "ada"}, map[string]string{"customer": "bob"}
	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "newsletter", []pgoutbox.MessageOpts{
			{Headers: ada, Payload: []byte("news for Ada")},
			{Headers: ada, Payload: []byte("more news for Ada"), Delay: time.Hour},
			{Headers: bob, Payload: []byte("news for Bob")},
		})
	}))

	erased, err := outbox.Erase(ctx, pgoutbox.FindFilter{Headers: ada})
	check(err)
	fmt.Println("erased", erased)

	outbox.AddFlusher("newsletter", pgoutbox.EachMessage(printPayload))
	_, err = outbox.ProcessMessages(ctx, "newsletter")
	check(err)
	// Output:
	// erased 2
	// news for Bob
}

// A receiver has lost what it was sent. The topic has an archive, so it can be sent again.
func ExampleClient_Replay() {
	ctx := context.Background()
	outbox, done := exampleOutbox(ctx, pgoutbox.WithTopicArchive("stock", 7*24*time.Hour))
	defer done()
	outbox.AddFlusher("stock", pgoutbox.EachMessage(printPayload))

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "stock", []pgoutbox.MessageOpts{{Payload: []byte("12 teapots")}})
	}))
	_, err := outbox.ProcessMessages(ctx, "stock")
	check(err)

	replayed, err := outbox.Replay(ctx, pgoutbox.ReplayFilter{Topic: "stock", From: time.Now().Add(-time.Hour)})
	check(err)
	fmt.Println("replayed", replayed)
	_, err = outbox.ProcessMessages(ctx, "stock")
	check(err)
	// Output:
	// 12 teapots
	// replayed 1
	// 12 teapots
}

// A step of the deploy creates the tables, so that the service's own role needs no right to.
func ExampleMigrate() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()
	inSchema := pgoutbox.WithSchema("shop_outbox")
	report := func() {
		status, err := pgoutbox.MigrationStatus(ctx, pool, inSchema)
		check(err)
		fmt.Println("needs a migration:", status.Current < status.Latest)
	}

	// In the deploy:
	report()
	check(pgoutbox.Migrate(ctx, pool, inSchema))
	report()

	// In the service:
	outbox, err := pgoutbox.New(ctx, pool, inSchema, pgoutbox.WithAutoMigrate(false))
	check(err)
	check(outbox.Close(ctx))
	// Output:
	// needs a migration: true
	// needs a migration: false
}
