package main

import (
	"context"
	"errors"
	"math"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

var (
	errDown     = errors.New("the destination is down")
	errTimedOut = errors.New("the destination did not answer")
	errRefused  = errors.New("the destination refused the message")
	errBusy     = errors.New("the destination asked for the message later")

	quickRetries   = pgoutbox.RetryPolicy{MaxAttempts: 4, BaseDelay: 10 * time.Millisecond, MaxDelay: 200 * time.Millisecond}
	endlessRetries = pgoutbox.RetryPolicy{MaxAttempts: math.MaxInt32, BaseDelay: quickRetries.BaseDelay, MaxDelay: quickRetries.MaxDelay}
)

// consumer flushes every topic, and is the observer that reports commits and lost leases.
type consumer struct {
	config wire.Config
	rig    *rpc.Client
	// stopping ends on SIGTERM.
	stopping context.Context

	mu      sync.Mutex
	flushOf map[claimed]int
}

// claimed stands for one claim of a message. That is its address, since two claims of
// one message can be in flight. But EachMessage passes on copies, so there it is the
// id, and the latest call that succeeded is taken for the one that committed.
type claimed struct {
	address *pgoutbox.Message
	id      int64
}

func (c *consumer) claimOf(msg *pgoutbox.Message) claimed {
	if c.config.Topics[msg.Topic].Detaches {
		return claimed{id: msg.ID}
	}
	return claimed{address: msg}
}

func consume(stopping context.Context, config wire.Config, rig net.Conn) error {
	c := &consumer{config: config, rig: rpc.NewClient(rig), stopping: stopping, flushOf: map[claimed]int{}}
	opts := []pgoutbox.OutboxOpt{pgoutbox.WithObserver(c)}
	for name, topic := range config.Topics {
		switch {
		case topic.NearTrouble():
			opts = append(opts, pgoutbox.WithTopicRetry(name, endlessRetries))
		case topic.Retries:
			opts = append(opts, pgoutbox.WithTopicRetry(name, quickRetries))
		}
	}
	return withOutbox(stopping, config, opts, func(client *pgoutbox.Client, _ *pgxpool.Pool) {
		var subscribers sync.WaitGroup
		patterns := map[string]bool{}
		for name, topic := range config.Topics {
			var flusher pgoutbox.Flusher = c
			if topic.Detaches {
				flusher = c.detaching()
			}
			opts := subscribeOpts(config, topic)
			if topic.Pattern == "" || name == config.Tuning.ByName {
				client.AddFlusher(name, flusher)
				subscribers.Go(func() {
					persist(stopping, func() error { return client.Subscribe(stopping, name, opts...) })
				})
			} else if !patterns[topic.Pattern] {
				patterns[topic.Pattern] = true
				subscribers.Go(func() {
					persist(stopping, func() error { return client.SubscribePattern(stopping, topic.Pattern, flusher, opts...) })
				})
			}
		}
		subscribers.Wait()
	})
}

func subscribeOpts(config wire.Config, topic history.Topic) []pgoutbox.SubscribeOpt {
	mode := pgoutbox.WithConcurrency(config.Workers)
	if topic.Exclusive {
		mode = pgoutbox.WithExclusive()
	} else if topic.Pattern != "" && config.Tuning.OneWorker {
		mode = pgoutbox.WithConcurrency(1)
	}
	pass := []pgoutbox.ProcessOpt{pgoutbox.WithBatchSize(config.BatchSize)}
	if config.FlushTimeout > 0 {
		pass = append(pass, pgoutbox.WithFlushTimeout(config.FlushTimeout))
	}
	if config.Tuning.FairKeys {
		pass = append(pass, pgoutbox.WithFairKeys())
	}
	opts := []pgoutbox.SubscribeOpt{mode, pgoutbox.WithPollInterval(config.Poll), pgoutbox.WithProcessOpts(pass...)}
	if config.Tuning.Burst > 0 {
		opts = append(opts, pgoutbox.WithRateLimit(config.Tuning.PerSecond, config.Tuning.Burst))
	}
	return opts
}

// Flush does not look at ctx once it has called the destination, so only the
// outbox stands between a deposed holder and its commit.
func (c *consumer) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	token, _ := pgoutbox.FencingToken(ctx)
	if c.config.Topics[msgs[0].Topic].Ledger {
		numbers := make([]int, len(msgs))
		for i, msg := range msgs {
			numbers[i] = wire.Number(msg.Payload)
		}
		const write = "INSERT INTO ledger (process, token, numbers) VALUES ($1, $2, $3)"
		if _, err := ctx.Tx().Exec(ctx, write, c.config.Name, token, numbers); err != nil {
			if conn := ctx.Tx().Conn(); c.stopping.Err() != nil && conn != nil && conn.IsClosed() {
				c.call("Destination.WriteCut", msgs[0].Topic, &struct{}{})
			}
			return err
		}
	}
	var failures pgoutbox.Failures
	if err := c.offer(token, msgs, failures.Add); err != nil {
		return err
	}
	return failures.Err()
}

// offer sends msgs to the destination. It tells failed of each that failed by
// itself, and returns an error only if they all failed together.
func (c *consumer) offer(token int64, msgs []*pgoutbox.Message, failed func(*pgoutbox.Message, error)) error {
	request := wire.Flush{Topic: msgs[0].Topic, Token: token, Offers: make([]history.Offer, len(msgs))}
	for i, msg := range msgs {
		request.Offers[i] = history.Offer{Number: wire.Number(msg.Payload), Attempts: msg.Attempts}
		if msg.Topic != msgs[0].Topic {
			request.Topic = c.config.Topics[msgs[0].Topic].Pattern
		}
	}
	var answer wire.Answer
	c.call("Destination.Flush", request, &answer)
	switch {
	case answer.Unavailable:
		return pgoutbox.Unavailable(errDown)
	case answer.TimedOut:
		return errTimedOut
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for i, msg := range msgs {
		switch {
		case slices.Contains(answer.Refused, i):
			failed(msg, errRefused)
		case slices.Contains(answer.Snoozed, i):
			failed(msg, pgoutbox.Snooze(errBusy, c.config.Snooze))
		default:
			c.flushOf[c.claimOf(msg)] = answer.Flush
		}
	}
	return nil
}

func (c *consumer) Observe(_ context.Context, event pgoutbox.Event) {
	switch event.Kind {
	case pgoutbox.EventDelivered:
		c.call("Destination.Ack", c.takeFlushes(event.Messages), &struct{}{})
	case pgoutbox.EventLeaseLost:
		c.call("Destination.LeaseLost", event.Topic, &struct{}{})
	}
}

func (c *consumer) takeFlushes(delivered []*pgoutbox.Message) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	var flushes []int
	for _, msg := range delivered {
		flush, ok := c.flushOf[c.claimOf(msg)]
		if !ok {
			logger.Fatal().Int64("id", msg.ID).Msg("reported as delivered, but no flush of it succeeded")
		}
		delete(c.flushOf, c.claimOf(msg))
		if len(flushes) == 0 || flushes[len(flushes)-1] != flush {
			flushes = append(flushes, flush)
		}
	}
	return flushes
}

func (c *consumer) call(method string, request, answer any) {
	if err := c.rig.Call(method, request, answer); err != nil {
		logger.Fatal().Err(err).Msg("lost the rig")
	}
}

func (*consumer) AddStarted(context.Context, string, int) (map[string]string, func(int, error)) {
	return nil, func(int, error) {}
}

func (*consumer) FlushStarted(ctx context.Context, _ string, _ []*pgoutbox.Message) (context.Context, func(error)) {
	return ctx, func(error) {}
}
