package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
)

const cardLimitCents = 100_000

var errDeclined = errors.New("the card was declined")

type order struct {
	ID    int    `json:"id"`
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

type shop struct {
	outbox *pgoutbox.Client
	table  string
}

func openShop(ctx context.Context, pool *pgxpool.Pool, outbox *pgoutbox.Client, schema string) (*shop, error) {
	table := pgx.Identifier{schema, "orders"}.Sanitize()
	if _, err := pool.Exec(ctx, "CREATE TABLE "+table+" (id int PRIMARY KEY, item text, cents int)"); err != nil {
		return nil, fmt.Errorf("create the orders table: %w", err)
	}
	return &shop{outbox: outbox, table: table}, nil
}

// place stores the order and its event in one transaction: both are committed, or neither is.
func (s *shop) place(ctx context.Context, o order) error {
	return pgx.BeginFunc(ctx, s.outbox, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO "+s.table+" VALUES ($1, $2, $3)", o.ID, o.Item, o.Cents); err != nil {
			return err
		}
		event := pgoutbox.MessageOpts{Headers: map[string]string{"type": "order.placed"}}
		if err := topic.Add(ctx, s.outbox, tx, o, event); err != nil {
			return err
		}
		// This fails after the event was added, and takes the event with it.
		if o.Cents > cardLimitCents {
			return errDeclined
		}
		return nil
	})
}
