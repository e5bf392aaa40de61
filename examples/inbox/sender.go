package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
)

// pay adds the event. The sender's own writes would share the transaction.
func pay(ctx context.Context, outbox *pgoutbox.Client, p payment) error {
	return pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return topic.Add(ctx, outbox, tx, p, pgoutbox.MessageOpts{Key: p.Account})
	})
}

// relay delivers the topic to a stream until ctx ends.
func relay(ctx context.Context, outbox *pgoutbox.Client, client *goredis.Client, stream string) error {
	flusher, err := redis.New(client, stream)
	if err != nil {
		return err
	}
	outbox.AddFlusher(string(topic), loseFirstAck(flusher))
	return outbox.Run(ctx, pgoutbox.WithPollInterval(100*time.Millisecond), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1)))
}

// loseFirstAck stages the accident that makes duplicates: the broker stores a message, and the sender never hears.
func loseFirstAck(next pgoutbox.Flusher) pgoutbox.Flusher {
	lost := false
	return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		err := next.Flush(ctx, msgs)
		if err == nil && !lost {
			lost = true
			return pgoutbox.Unavailable(errors.New("the acknowledgement was lost"))
		}
		return err
	})
}
