// Package demo plays a small shop on an outbox, so that "pgoutbox demo" has
// something to show: steady traffic, destinations that fail in the usual ways,
// and a topic that nobody reads.
//
// It uses the library's public API, as an application would. Its destinations
// are functions in this process, so no message leaves it. The caller provides the
// database, and a client that was made with [Options].
package demo

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
)

const (
	orders   = "orders"
	emails   = "emails"
	ledger   = "payments.ledger"
	webhooks = "webhooks"
	reports  = "reports.nightly"
)

// Options returns what the shop's client must be created with.
func Options() []pgoutbox.OutboxOpt {
	return []pgoutbox.OutboxOpt{
		pgoutbox.WithTopicRetry(emails, pgoutbox.RetryPolicy{MaxAttempts: 4, BaseDelay: 2 * time.Second, MaxDelay: 10 * time.Second}),
		pgoutbox.WithTopicRetry(orders, pgoutbox.RetryPolicy{MaxAttempts: 5, BaseDelay: 10 * time.Second, MaxDelay: time.Minute}),
		pgoutbox.WithTopicRetry(webhooks, pgoutbox.RetryPolicy{MaxDelay: 4 * time.Second}),
		pgoutbox.WithTopicExpiration(reports, time.Hour),
		pgoutbox.WithTopicArchive(orders, 10*time.Minute),
	}
}

// Run adds and delivers messages until ctx ends, and then returns nil.
func Run(ctx context.Context, client *pgoutbox.Client, pool *pgxpool.Pool) error {
	group, running := errgroup.WithContext(ctx)
	for topic, flusher := range destinations() {
		opts := []pgoutbox.SubscribeOpt{
			pgoutbox.WithPollInterval(500 * time.Millisecond), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(20)),
		}
		if topic == ledger {
			opts = append(opts, pgoutbox.WithExclusive())
		}
		client.AddFlusher(topic, flusher)
		group.Go(func() error { return client.Subscribe(running, topic, opts...) })
	}
	group.Go(func() error { return trade(running, client, pool) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}
