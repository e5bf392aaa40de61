package scenario

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// smallClaims measures a claim of two messages, which is nearly all fixed cost: unkeyed, keyed and in bare SQL.
func smallClaims(ctx context.Context, t *trial) (metrics, error) {
	if err := t.useFresh(ctx, backlog{}); err != nil {
		return nil, err
	}
	unkeyed, err := t.openClaimant(ctx, "unkeyed", 0)
	if err != nil {
		return nil, err
	}
	keyed, err := t.openClaimant(ctx, "keyed", busyKeys)
	if err != nil {
		return nil, err
	}
	bare := &claimant{pool: t.pool, topic: topic}
	sql, err := contender.OpenBare(ctx, t.pool, topic, bare.ledger.Deliver)
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error { return sql.Close(context.WithoutCancel(ctx)) })
	bare.queue, bare.claim = sql, sql.Claim
	return inTurn(ctx, t.size(500, 3), map[string]*claimant{".unkeyed": unkeyed, ".keyed": keyed, ".bare": bare})
}

// openProducer measures a claim of two messages in a database where one producer's transaction has stayed
// open while 300,000 others were delivered. It compares that with a database where nothing has happened.
func openProducer(ctx context.Context, t *trial) (metrics, error) {
	inFreshDatabase := func() (*claimant, error) {
		if err := t.useFresh(ctx, backlog{}); err != nil {
			return nil, err
		}
		return t.openClaimant(ctx, topic, 0)
	}
	clean, err := inFreshDatabase()
	if err != nil {
		return nil, err
	}
	behind, err := inFreshDatabase()
	if err != nil {
		return nil, err
	}
	mold, err := contender.NewMold(ctx, behind.pool, new(contender.Outbox).Table(topic), addOne(ctx, behind.queue, topic))
	if err != nil {
		return nil, err
	}

	producer, err := behind.pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = producer.Rollback(context.WithoutCancel(ctx)) }()
	if err := addOne(ctx, behind.queue, "other")(producer); err != nil {
		return nil, err
	}
	behind.added = t.size(300_000, 100)
	if err := mold.Fill(ctx, 0, behind.added); err != nil {
		return nil, err
	}
	if err := behind.catchUp(ctx); err != nil {
		return nil, err
	}
	result, err := inTurn(ctx, t.size(50, 3), map[string]*claimant{".clean": clean, ".behind": behind})
	// The commit fails if the server ended the transaction early.
	return result, errors.Join(err, producer.Commit(ctx))
}

// inTurn has the claimants take turns, so that a change in the machine's speed affects
// all of them alike. It returns the median milliseconds of each, under its name.
func inTurn(ctx context.Context, turns int64, claimants map[string]*claimant) (metrics, error) {
	warmUpTurns := turns / 5
	costs := map[string][]float64{}
	for range warmUpTurns + turns {
		for name, c := range claimants { // The order differs from turn to turn.
			cost, err := c.timeTwo(ctx)
			if err != nil {
				return nil, err
			}
			costs[name] = append(costs[name], milliseconds(cost))
		}
	}
	result := metrics{}
	for name, c := range claimants {
		if err := c.ledger.Check(c.added); err != nil {
			return nil, err
		}
		result[name] = report.Median(costs[name][warmUpTurns:])
	}
	return result, nil
}

// claimant adds messages to one topic, and claims them itself.
type claimant struct {
	pool  *pgxpool.Pool
	queue contender.Adder
	topic string
	// claim delivers one batch to the ledger, commits, and returns the size of the batch.
	claim  func(context.Context) (int, error)
	ledger workload.Ledger
	added  int64
}

// openClaimant opens a pgoutbox client that claims with ProcessMessages.
func (t *trial) openClaimant(ctx context.Context, topic string, keys int) (*claimant, error) {
	outbox, err := t.openOutbox(ctx, contender.Options{Topics: []string{topic}, Keys: keys})
	if err != nil {
		return nil, err
	}
	c := &claimant{pool: t.pool, queue: outbox, topic: topic, claim: func(ctx context.Context) (int, error) {
		msgs, err := outbox.ProcessMessages(ctx, topic)
		return len(msgs), err
	}}
	outbox.DeliverTo(c.ledger.Deliver)
	return c, nil
}

// timeTwo commits two messages, and returns how long it then takes to deliver them.
func (c *claimant) timeTwo(ctx context.Context) (time.Duration, error) {
	payloads := [][]byte{workload.Payload(c.added), workload.Payload(c.added + 1)}
	if err := pgx.BeginFunc(ctx, c.pool, func(tx pgx.Tx) error { return c.queue.Add(ctx, tx, c.topic, payloads) }); err != nil {
		return 0, err
	}
	c.added += 2
	start := time.Now()
	err := c.catchUp(ctx)
	return time.Since(start), err
}

// catchUp claims until every message that was added has arrived.
func (c *claimant) catchUp(ctx context.Context) error {
	for c.ledger.Count() < c.added {
		n, err := c.claim(ctx)
		if err != nil {
			return err
		}
		if n == 0 {
			return errors.New("a claim found nothing while messages were ready")
		}
	}
	return nil
}
