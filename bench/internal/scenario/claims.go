package scenario

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// claimedMessages is how many messages a measurement of one claim's cost takes.
func (e *Env) claimedMessages() int64 { return e.size(60, 2) * contender.BatchSize }

// timeClaims delivers count messages, and returns the milliseconds that each call took.
func timeClaims(ctx context.Context, outbox *contender.Outbox, count int64) ([]float64, error) {
	var costs []float64
	for left := count; left > 0; {
		start := time.Now()
		msgs, err := outbox.ProcessMessages(ctx, topic)
		if err != nil {
			return nil, err
		}
		if len(msgs) == 0 {
			return nil, fmt.Errorf("a claim found nothing with %d messages to go", left)
		}
		costs = append(costs, milliseconds(time.Since(start)))
		left -= int64(len(msgs))
	}
	return costs, nil
}

// claimCost opens a client on a backlog whose oldest message is first, and measures its median claim.
func (t *trial) claimCost(ctx context.Context, first int64) (metrics, error) {
	outbox, err := t.openOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	ledger := &workload.Ledger{First: first}
	outbox.DeliverTo(ledger.Deliver)
	costs, err := timeClaims(ctx, outbox, t.claimedMessages())
	if err != nil {
		return nil, err
	}
	return metrics{"": report.Median(costs)}, ledger.Check(t.claimedMessages())
}

func claimFrom(of func(e *Env) backlog) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		if err := t.useFresh(ctx, of(t.Env)); err != nil {
			return nil, err
		}
		return t.claimCost(ctx, 0)
	}
}

func claimFromLarge(ctx context.Context, t *trial) (metrics, error) {
	large, err := t.useLarge(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { large.next += t.claimedMessages() }()
	return t.claimCost(ctx, large.next)
}

func statsOfLarge(ctx context.Context, t *trial) (metrics, error) {
	if _, err := t.useLarge(ctx); err != nil {
		return nil, err
	}
	outbox, err := t.openOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	stats, err := outbox.Stats(ctx)
	elapsed := time.Since(start)
	if err != nil {
		return nil, err
	}
	if len(stats) != 1 || stats[0].Ready.N == 0 {
		return nil, fmt.Errorf("the statistics do not show the backlog: %+v", stats)
	}
	return metrics{"": milliseconds(elapsed)}, nil
}

// oldSnapshot passes 2M messages, a tenth at a time, while a snapshot keeps vacuum from clearing any.
func oldSnapshot(ctx context.Context, t *trial) (metrics, error) {
	outbox, err := t.openFreshOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	mold, err := contender.NewMold(ctx, t.pool, outbox.Table(topic), addOne(ctx, outbox, topic))
	if err != nil {
		return nil, err
	}
	ledger := &workload.Ledger{}
	outbox.DeliverTo(ledger.Deliver)
	pass := func(outbox *contender.Outbox, count int64) (rate, claim float64, err error) {
		if err := mold.Fill(ctx, ledger.Count(), count); err != nil {
			return 0, 0, err
		}
		start := time.Now()
		costs, err := timeClaims(ctx, outbox, count)
		if err != nil {
			return 0, 0, err
		}
		return perSecond(count, start), report.Median(costs), nil
	}

	result, tenth := metrics{}, t.size(200_000, 100)
	if _, result[".clean-claim"], err = pass(outbox, tenth); err != nil {
		return nil, err
	}
	snapshot, err := t.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	defer func() { _ = snapshot.Rollback(context.WithoutCancel(ctx)) }()
	if _, err := snapshot.Exec(ctx, "SELECT count(*) FROM orders"); err != nil {
		return nil, err
	}
	if result[".first"], _, err = pass(outbox, tenth); err != nil {
		return nil, err
	}
	for range 9 {
		if result[".last"], result[".claim"], err = pass(outbox, tenth); err != nil {
			return nil, err
		}
	}

	// A client that starts now does not know where the dead rows end.
	newcomer, err := t.openOutbox(ctx, oneTopic)
	if err != nil {
		return nil, err
	}
	newcomer.DeliverTo(ledger.Deliver)
	if _, result[".new-client"], err = pass(newcomer, contender.BatchSize); err != nil {
		return nil, err
	}
	// The commit fails if the server ended the snapshot early.
	return result, errors.Join(snapshot.Commit(ctx), ledger.Check(11*tenth+contender.BatchSize))
}
