package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/pgoutbox/pgoutbox"
)

const createOrders = `CREATE TABLE IF NOT EXISTS orders (
	id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	customer text NOT NULL,
	item     text NOT NULL
)`

type Order struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Item     string `json:"item"`
}

// ordersPlaced is the topic "orders.placed". Each of its messages is an Order.
const ordersPlaced pgoutbox.JSONTopic[Order] = "orders.placed"

// placeOrder stores the order and its event in tx, and sets the order's ID.
func placeOrder(ctx context.Context, outbox *pgoutbox.Client, tx pgx.Tx, order *Order) error {
	const insert = "INSERT INTO orders (customer, item) VALUES ($1, $2) RETURNING id"
	if err := tx.QueryRow(ctx, insert, order.Customer, order.Item).Scan(&order.ID); err != nil {
		return err
	}
	return ordersPlaced.Add(ctx, outbox, tx, *order, pgoutbox.MessageOpts{Key: order.Customer})
}

func postOrder(outbox *pgoutbox.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var order Order
		if err := json.NewDecoder(r.Body).Decode(&order); err != nil || order.Customer == "" || order.Item == "" {
			http.Error(w, "send JSON with a customer and an item", http.StatusBadRequest)
			return
		}
		err := pgx.BeginFunc(r.Context(), outbox, func(tx pgx.Tx) error {
			return placeOrder(r.Context(), outbox, tx, &order)
		})
		if err != nil {
			slog.Error("cannot place an order", "error", err)
			http.Error(w, "cannot place the order", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "placed order %d\n", order.ID)
	}
}
