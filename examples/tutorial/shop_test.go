package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/outboxtest"
)

const topic = string(ordersPlaced)

func TestAnOrderThatRollsBackSendsNoReceipt(t *testing.T) {
	_, outbox := newShop(t)
	sendReceipts(outbox, t.TempDir())

	declined := errors.New("the card was declined")
	err := pgx.BeginFunc(t.Context(), outbox, func(tx pgx.Tx) error {
		must(t, placeOrder(t.Context(), outbox, tx, &Order{Customer: "ada", Item: "kettle"}))
		outboxtest.RequirePayloads(t, outboxtest.Added(t, tx, topic), `{"id":1,"customer":"ada","item":"kettle"}`)
		return declined
	})
	if !errors.Is(err, declined) {
		t.Fatal(err)
	}

	if delivered := outboxtest.Drain(t, outbox, topic); len(delivered) > 0 {
		t.Errorf("delivered %d messages, want none", len(delivered))
	}
}

func TestAReceiptThatFailsIsRetried(t *testing.T) {
	pool, outbox := newShop(t)
	dir := filepath.Join(t.TempDir(), "receipts")
	sendReceipts(outbox, dir)
	must(t, pgx.BeginFunc(t.Context(), outbox, func(tx pgx.Tx) error {
		return placeOrder(t.Context(), outbox, tx, &Order{Customer: "ada", Item: "kettle"})
	}))

	if _, err := outbox.ProcessMessages(t.Context(), topic); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("got %v, want an error about the missing directory", err)
	}

	must(t, os.Mkdir(dir, 0o755))
	outboxtest.MakeDue(t, pool, topic)
	outboxtest.Drain(t, outbox, topic)

	receipt, err := os.ReadFile(filepath.Join(dir, "1.txt"))
	must(t, err)
	if want := "Thank you, ada, for ordering a kettle.\n"; string(receipt) != want {
		t.Errorf("got the receipt %q, want %q", receipt, want)
	}
}

// newShop gives the test an empty database of its own, on the server at DATABASE_URL.
func newShop(t *testing.T) (*pgxpool.Pool, *pgoutbox.Client) {
	t.Helper()
	if os.Getenv("DATABASE_URL") == "" {
		t.Skip("set DATABASE_URL to run this test")
	}
	ctx := context.Background() // t.Context() ends before the cleanups run.
	admin, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	must(t, err)
	t.Cleanup(admin.Close)

	name := "shop_test_" + strings.ToLower(rand.Text())
	_, err = admin.Exec(ctx, "CREATE DATABASE "+name)
	must(t, err)
	t.Cleanup(func() {
		_, err := admin.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
		must(t, err)
	})

	config := admin.Config()
	config.ConnConfig.Database = name
	pool, err := pgxpool.NewWithConfig(ctx, config)
	must(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, createOrders)
	must(t, err)

	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithRetry(pgoutbox.RetryPolicy{}))
	must(t, err)
	t.Cleanup(func() { must(t, outbox.Close(ctx)) })
	return pool, outbox
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
