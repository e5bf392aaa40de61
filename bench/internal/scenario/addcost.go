package scenario

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// The ways of adding differ by a few hundredths, and the machine's speed drifts by far more. So
// they share a database and a pool, and take many short turns.

// addShape is the transactions whose cost is measured.
type addShape struct {
	producers int
	perTx     int64
	// apart gives each message a topic of its own.
	apart bool
	// roundTrip is added to each of the connections' requests.
	roundTrip time.Duration
}

// way is producers, and where their transactions come from.
type way struct {
	metric string
	*producers
	from beginner
}

// turns is how many each way gets. Each starts with leadIn, which is not timed: wake-ups adapt to
// the load, and those of the turn before die down.
type turns struct {
	count         int64
	leadIn, timed time.Duration
}

// addCost measures the same transactions with each way of adding, and with no outbox.
func addCost(shape addShape) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		if err := t.useFresh(ctx, backlog{}, delayed(shape.roundTrip)); err != nil {
			return nil, err
		}
		topics := oneTopic.Topics
		if shape.apart {
			topics = topicNames(topic, shape.perTx)
		}
		outbox, err := t.openOutbox(ctx, contender.Options{Topics: topics})
		if err != nil {
			return nil, err
		}
		raw, err := contender.Raw.Open(ctx, t.pool, contender.Options{})
		if err != nil {
			return nil, err
		}
		addingTo := func(queue contender.Adder) *producers {
			p := t.producers(queue, topics, shape.producers, shape.perTx)
			p.apart = shape.apart
			return p
		}
		ours, theirs := addingTo(outbox), addingTo(raw)
		result, err := t.inTurns(ctx, turns{10, 100 * time.Millisecond, 300 * time.Millisecond},
			way{report.Begin.Metric, ours, outbox}, way{report.Ordinary.Metric, ours, t.pool},
			way{report.Raw.Metric, theirs, t.pool}, way{report.NoOutbox.Metric, addingTo(contender.NoOutbox), t.pool})
		if err != nil {
			return nil, err
		}
		return result, errors.Join(
			t.audit(ctx, outbox.Table(topic), &workload.Ledger{}, ours.added()),
			t.audit(ctx, raw.Table(topic), &workload.Ledger{}, theirs.added()))
	}
}

// sqlAddCost measures the SQL function add_message while a subscriber delivers, and a raw INSERT that nobody reads.
func sqlAddCost(ctx context.Context, t *trial) (metrics, error) {
	outbox, err := t.openFreshOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	raw, err := contender.Raw.Open(ctx, t.pool, contender.Options{})
	if err != nil {
		return nil, err
	}
	ledger := &workload.Ledger{}
	consumer := t.consume(ctx, ledger, ledger.Deliver, outbox)
	ours := t.producers(contender.AddMessage, oneTopic.Topics, 32, 1)
	result, err := t.inTurns(ctx, turns{4, time.Second, time.Second},
		way{".function", ours, t.pool}, way{report.Raw.Metric, t.producers(raw, oneTopic.Topics, 32, 1), t.pool})
	if err != nil {
		return nil, err
	}
	return result, errors.Join(consumer.Wait(ours.added()), consumer.Stop(), ledger.Check(ours.added()))
}

// inTurns returns each way's rate over all of its turns. One more turn comes first, to open and warm the connections.
func (t *trial) inTurns(ctx context.Context, turns turns, ways ...way) (metrics, error) {
	added, took := make([]int64, len(ways)), make([]time.Duration, len(ways))
	for turn := range 1 + int(t.size(turns.count, 1)) {
		for i := range ways {
			i = (i + turn) % len(ways)
			p := ways[i].producers
			p.begin = ways[i].from
			if err := p.run(ctx, t.duration(turns.leadIn)); err != nil {
				return nil, err
			}
			before, start := p.added(), time.Now()
			if err := p.run(ctx, t.duration(turns.timed)); err != nil {
				return nil, err
			}
			if turn > 0 {
				added[i], took[i] = added[i]+p.added()-before, took[i]+time.Since(start)
			}
		}
	}
	result := metrics{}
	for i, way := range ways {
		result[way.metric] = float64(added[i]) / took[i].Seconds()
	}
	return result, nil
}

// delayed holds each write back. pgx makes one for each round trip, so that stands in for a slow link.
func delayed(by time.Duration) func(*pgx.ConnConfig) {
	return func(config *pgx.ConnConfig) {
		if by == 0 {
			return
		}
		dial := config.DialFunc
		config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return delayedConn{conn, by}, nil
		}
	}
}

type delayedConn struct {
	net.Conn
	by time.Duration
}

func (c delayedConn) Write(p []byte) (int, error) {
	time.Sleep(c.by)
	return c.Conn.Write(p)
}
