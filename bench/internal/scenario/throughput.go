package scenario

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// peerDrainBox is how long a peer drains before the rest of its backlog is audited instead.
const peerDrainBox = 3 * time.Second

// txKind says whose transactions the producers use.
type txKind uint8

const (
	poolsTx txKind = iota
	// clientsTx is pgoutbox's Begin, which no peer has.
	clientsTx
)

// using returns the producers, set to begin that kind of transaction.
func (p *producers) using(kind txKind) *producers {
	if kind == clientsTx {
		p.begin = p.queue.(beginner)
	}
	return p
}

// add measures producers alone.
func add(count int, perTx int64, kind txKind) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		queue, err := t.openFresh(ctx, backlog{}, oneTopic)
		if err != nil {
			return nil, err
		}
		p := t.producers(queue, oneTopic.Topics, count, perTx).using(kind)
		result, _, err := t.timeProducers(ctx, p, func(int64) error { return nil })
		if err != nil {
			return nil, err
		}
		return result, t.audit(ctx, queue.Table(topic), &workload.Ledger{}, p.added())
	}
}

// endToEnd measures 32 producers together with one consumer for each topic.
func endToEnd(perTx, topics int64, kind txKind) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		opts := contender.Options{Topics: topicNames(topic, min(topics, t.size(1000, 2)))}
		queue, err := t.openFresh(ctx, backlog{}, opts)
		if err != nil {
			return nil, err
		}
		return t.timeEndToEnd(ctx, queue, t.producers(queue, opts.Topics, 32, perTx).using(kind))
	}
}

// timeEndToEnd returns the rate at which the producers' messages are delivered, and how long they took from their commits.
func (t *trial) timeEndToEnd(ctx context.Context, queue contender.Queue, p *producers) (metrics, error) {
	consumer := t.consumeTimed(ctx, queue, p)
	result, first, err := t.timeProducers(ctx, p, consumer.Wait)
	if err != nil {
		return nil, err
	}
	maps.Copy(result, latencies(p.watch.Waits(first, p.added())))
	return result, errors.Join(consumer.Stop(), consumer.Check(p.added()))
}

// consumeTimed runs the queue's consumer, and gives the producers a stopwatch that it stops for each message.
func (t *trial) consumeTimed(ctx context.Context, queue contender.Queue, p *producers) *workload.Consumer {
	ledger := &workload.Ledger{}
	p.watch = &workload.Stopwatch{}
	return t.consume(ctx, ledger, func(payload []byte) {
		p.watch.Stop(workload.Number(payload))
		ledger.Deliver(payload)
	}, queue)
}

// timeProducers warms up, and then times a run of the producers until settled returns for all that they added.
// It also returns the number of the first message of that run.
func (t *trial) timeProducers(ctx context.Context, p *producers, settled func(added int64) error) (_ metrics, first int64, _ error) {
	run := func(d time.Duration) (int64, error) {
		first = p.added()
		if err := p.run(ctx, t.duration(d)); err != nil {
			return 0, err
		}
		return p.added() - first, settled(p.added())
	}
	stopStirring := func() {}
	if p.pace > 0 {
		stopStirring = stir(ctx, p.pool)
	}
	_, err := run(p.warmUp)
	if stopStirring(); err != nil {
		return nil, 0, err
	}
	result, err := t.timed(ctx, func() (int64, error) { return run(p.timeBox) })
	return result, first, err
}

// timed returns the rate of the messages that work counts, and the WAL written for each.
func (t *trial) timed(ctx context.Context, work func() (int64, error)) (metrics, error) {
	walBefore, err := t.walPosition(ctx)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	count, err := work()
	if err != nil {
		return nil, err
	}
	rate := perSecond(count, start)
	walAfter, err := t.walPosition(ctx)
	return metrics{"": rate, ".wal": (walAfter - walBefore) / float64(count)}, err
}

// drain measures one consumer on a backlog of 1M.
func drain(exclusive bool, keys int64) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		b := backlog{ready: t.million(), keys: min(keys, t.million()/10)}
		queue, err := t.openFresh(ctx, b, contender.Options{Topics: oneTopic.Topics, Exclusive: exclusive, Load: contender.Backlog})
		if err != nil {
			return nil, err
		}
		ledger := &workload.Ledger{Keys: b.keys}
		var consumer *workload.Consumer
		result, err := t.timed(ctx, func() (int64, error) {
			consumer = t.consume(ctx, ledger, ledger.Deliver, queue)
			if t.contender.IsPeer() {
				err := consumer.WaitAtMost(b.ready, t.duration(peerDrainBox))
				return ledger.Count(), err
			}
			return b.ready, consumer.Wait(b.ready)
		})
		if err != nil {
			return nil, err
		}
		return result, errors.Join(consumer.Stop(), t.audit(ctx, queue.Table(topic), ledger, b.ready))
	}
}
