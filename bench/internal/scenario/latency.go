package scenario

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// timeSingly sends messages one at a time, and returns how many milliseconds after the time
// that send gives each of them reached the consumer. The first few, which warm up, are left out.
func (t *trial) timeSingly(ctx context.Context, queue contender.Queue, skip, count int64, send func(n int64) (time.Time, error)) ([]float64, error) {
	var arrival atomic.Pointer[time.Time]
	ledger := &workload.Ledger{}
	consumer := t.consume(ctx, ledger, func(payload []byte) {
		arrival.Store(new(time.Now()))
		ledger.Deliver(payload)
	}, queue)

	var waits []float64
	for n := range skip + count {
		from, err := send(n)
		if err != nil {
			return nil, err
		}
		if err := consumer.Wait(n + 1); err != nil {
			return nil, err
		}
		waits = append(waits, milliseconds(arrival.Load().Sub(from)))
	}
	return waits[skip:], errors.Join(consumer.Stop(), ledger.Check(skip+count))
}

// idleLatency measures the time from calling commit to the flush.
func idleLatency(ctx context.Context, t *trial) (metrics, error) {
	queue, err := t.openFresh(ctx, backlog{}, contender.Options{Topics: oneTopic.Topics, Load: contender.Light})
	if err != nil {
		return nil, err
	}
	p := t.producers(queue, oneTopic.Topics, 1, 1)
	waits, err := t.timeSingly(ctx, queue, t.size(10, 1), t.size(200, 3), func(n int64) (committing time.Time, err error) {
		// The consumer goes idle, and a poller is met at a random point of its cycle.
		time.Sleep(3*time.Millisecond + rand.N(10*time.Millisecond))
		err = pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
			defer func() { committing = time.Now() }()
			return p.write(ctx, tx, n)
		})
		return committing, err
	})
	if err != nil {
		return nil, err
	}
	return latencies(waits), nil
}

// latencyUnderLoad measures the same while messages arrive at a quarter of pgoutbox's top rate.
// Every contender is offered that rate, and the producers never wait for the consumer.
func latencyUnderLoad(keys int) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		queue, err := t.openFresh(ctx, backlog{}, contender.Options{Topics: oneTopic.Topics, Load: contender.Light, Keys: keys})
		if err != nil {
			return nil, err
		}
		return t.timeEndToEnd(ctx, queue, t.pacedProducers(queue, oneTopic.Topics))
	}
}

// tenantsUnderLoad is latencyUnderLoad with the messages spread over 1,000 topics, under one pattern.
func tenantsUnderLoad(ctx context.Context, t *trial) (metrics, error) {
	topics := topicNames(tenant, t.size(1000, 2))
	outbox, err := t.openFreshOutbox(ctx, contender.Options{Topics: topics, Keys: busyKeys})
	if err != nil {
		return nil, err
	}
	outbox.Pattern = allTenants
	return t.timeEndToEnd(ctx, outbox, t.pacedProducers(outbox, topics))
}

// pacedProducers offer a quarter of pgoutbox's top rate. They run for longer than others,
// or one slow write to the disk would be the whole of the slowest hundredth.
func (t *trial) pacedProducers(queue contender.Adder, topics []string) *producers {
	p := t.producers(queue, topics, 32, 1)
	p.pace = time.Duration(float64(time.Second) / (t.given / 4))
	p.warmUp, p.timeBox = 6*warmUp, 4*timeBox
	return p
}

// latencies sums up waits as their median and their 99th percentile.
func latencies(waits []float64) metrics {
	return metrics{report.P50: report.Median(waits), report.P99: report.Quantile(waits, 0.99)}
}

// delayedLateness measures how long after it is due a message from another client arrives, when polling cannot help.
func delayedLateness(ctx context.Context, t *trial) (metrics, error) {
	consumer, err := t.openFreshOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	consumer.SubscribeOpts = []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(time.Minute)}
	producer, err := t.openOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	waits, err := t.timeSingly(ctx, consumer, 0, t.size(6, 2), func(n int64) (time.Time, error) {
		delay := t.duration(time.Duration(n+1) * 100 * time.Millisecond)
		// Counted from before the transaction, so that lateness is never understated.
		due := time.Now().Add(delay)
		return due, pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
			return producer.AddMessages(ctx, tx, topic, []pgoutbox.MessageOpts{{Payload: workload.Payload(n), Delay: delay}})
		})
	})
	if err != nil {
		return nil, err
	}
	if early := -slices.Min(waits); early > 1 {
		return nil, fmt.Errorf("a delayed message arrived %.1f ms early", early)
	}
	return metrics{"": slices.Max(waits)}, nil
}
