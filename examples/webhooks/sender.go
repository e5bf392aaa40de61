package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
)

const topic = "webhooks"

// openOutbox returns an outbox that posts each message to the customer that its key names.
func openOutbox(ctx context.Context, pool *pgxpool.Pool, schema string, endpoints map[string]webhook.Endpoint) (*pgoutbox.Client, error) {
	// A real service would read its table of endpoints here, through a cache.
	lookup := func(_ context.Context, msg *pgoutbox.Message) (webhook.Endpoint, error) {
		endpoint, ok := endpoints[msg.Key]
		if !ok {
			return endpoint, pgoutbox.Permanent(fmt.Errorf("no customer is named %q", msg.Key))
		}
		return endpoint, nil
	}
	// These customers are on loopback, which is refused by default. Leave the option out in production.
	flusher, err := webhook.NewPerCustomer(lookup, webhook.WithAllowedNetworks(netip.MustParsePrefix("127.0.0.1/32")))
	if err != nil {
		return nil, err
	}

	// An endpoint that is down costs no attempts, so the ttl says when to give up on it.
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema),
		pgoutbox.WithTopicExpiration(topic, 72*time.Hour), pgoutbox.WithDeadLetterOnExpiry(topic, true))
	if err != nil {
		return nil, err
	}
	outbox.AddFlusher(topic, flusher)
	return outbox, nil
}

// publish adds an event for one customer. The key keeps that customer's events in order.
func publish(ctx context.Context, outbox *pgoutbox.Client, customer, event string) error {
	payload, err := json.Marshal(map[string]string{"type": event})
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		// The change that the event tells of belongs in this transaction too.
		return outbox.AddMessages(ctx, tx, topic, []pgoutbox.MessageOpts{{Key: customer, Payload: payload}})
	})
}
