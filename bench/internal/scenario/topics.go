package scenario

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// busyTopics measures busy topics end to end, each with its own subscription: alone,
// or among 10,000 of which 1,000 have an idle subscription.
func busyTopics(count int64, crowded bool) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		busy := topicNames("busy", min(count, t.size(count, 2)))
		// With an expiration, every topic is maintenance's business too.
		outbox, err := t.openFreshOutbox(ctx, contender.Options{Topics: busy}, pgoutbox.WithDefaultExpiration(24*time.Hour))
		if err != nil {
			return nil, err
		}
		// Shorter than the time box, so that the idle subscriptions' polls fall inside it.
		outbox.SubscribeOpts = []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(time.Second)}
		if crowded {
			idle := t.size(1000, 5)
			if err := t.addOneToEach(ctx, outbox, topicNames("unread", t.size(10_000, 50)-idle-int64(len(busy)))); err != nil {
				return nil, err
			}
			if err := t.subscribeIdle(ctx, outbox, idle); err != nil {
				return nil, err
			}
		}
		p := t.producers(outbox, busy, 32, 1)
		p.warmUp *= 2 // Or the crowd's setup would warm the pool for one side only.
		return t.timeEndToEnd(ctx, outbox, p)
	}
}

// idleQueries counts the statements that a client with 1,000 idle subscriptions sends per poll interval.
func idleQueries(ctx context.Context, t *trial) (metrics, error) {
	var statements statementCounter
	if err := t.useFresh(ctx, backlog{}, statements.attach); err != nil {
		return nil, err
	}
	outbox, err := t.openOutbox(ctx, contender.Options{})
	if err != nil {
		return nil, err
	}
	interval := t.duration(500 * time.Millisecond)
	outbox.SubscribeOpts = []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(interval)}
	if err := t.subscribeIdle(ctx, outbox, t.size(1000, 5)); err != nil {
		return nil, err
	}
	perPoll, err := statements.perPoll(ctx, interval)
	return metrics{"": perPoll}, err
}

// subscribeIdle adds count subscriptions to the client, and returns when each has shown, with one message, that it works.
func (t *trial) subscribeIdle(ctx context.Context, outbox *contender.Outbox, count int64) error {
	topics := topicNames("idle", count)
	if err := t.addOneToEach(ctx, outbox, topics); err != nil {
		return err
	}
	ledger := &workload.Ledger{}
	if err := t.consume(ctx, ledger, ledger.Deliver, outbox.On(topics)).Wait(count); err != nil {
		return err
	}
	return ledger.Check(count)
}

func (t *trial) addOneToEach(ctx context.Context, queue contender.Queue, topics []string) error {
	return pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
		for n, topic := range topics {
			if err := queue.Add(ctx, tx, topic, [][]byte{workload.Payload(int64(n))}); err != nil {
				return err
			}
		}
		return nil
	})
}

// statementCounter counts statements in the protocol's trace, which, unlike pgx's tracers, misses none.
type statementCounter struct{ atomic.Int64 }

func (c *statementCounter) attach(config *pgx.ConnConfig) {
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		frontend := pgproto3.NewFrontend(r, w)
		frontend.Trace(c, pgproto3.TracerOptions{SuppressTimestamps: true})
		return frontend
	}
}

func (c *statementCounter) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("F\tExecute\t")) || bytes.HasPrefix(line, []byte("F\tQuery\t")) {
		c.Add(1)
	}
	return len(line), nil
}

// perPoll lets the client settle for two poll intervals, and returns how many statements it sends in each of the next few.
func (c *statementCounter) perPoll(ctx context.Context, interval time.Duration) (float64, error) {
	const polls = 4
	if err := sleep(ctx, 2*interval); err != nil {
		return 0, err
	}
	before := c.Load()
	if before == 0 {
		return 0, errors.New("the statement counter saw none of the statements so far")
	}
	err := sleep(ctx, polls*interval)
	return float64(c.Load()-before) / polls, err
}
