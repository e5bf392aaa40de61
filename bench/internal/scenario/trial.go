package scenario

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// topic is the one that scenarios use when they need only one.
const topic = "events"

// busyKeys is how many keys the messages of keyed producers are spread over.
const busyKeys = 1000

var oneTopic = contender.Options{Topics: []string{topic}}

// metrics are a trial's figures, by what is appended to the trial's name.
type metrics map[string]float64

// trial is one measurement of one contender. Like a test, it cleans up what it opened.
type trial struct {
	*Env
	contender contender.Contender
	// given is the figure of the scenario's first measurement, if it has one.
	given    float64
	pool     *pgxpool.Pool
	cleanups []func() error
}

func (t *trial) cleanup(f func() error) { t.cleanups = append(t.cleanups, f) }

func (t *trial) finish() error {
	var errs []error
	for _, f := range slices.Backward(t.cleanups) {
		errs = append(errs, f())
	}
	return errors.Join(errs...)
}

// use connects the trial to a database.
func (t *trial) use(ctx context.Context, database string, tune ...func(*pgx.ConnConfig)) error {
	pool, err := t.connect(ctx, database, tune...)
	if err != nil {
		return err
	}
	t.pool = pool
	t.cleanup(func() error {
		pool.Close()
		return nil
	})
	_, err = pool.Exec(ctx, ordersTable)
	return err
}

// useFresh connects the trial to a new database that holds the backlog, which may be zero.
func (t *trial) useFresh(ctx context.Context, b backlog, tune ...func(*pgx.ConnConfig)) error {
	source, err := t.template(ctx, t.contender, b)
	if err != nil {
		return err
	}
	database, err := t.create(ctx, source)
	if err != nil {
		return err
	}
	t.cleanup(func() error { return t.drop(ctx, database) })
	return t.use(ctx, database, tune...)
}

// open opens the trial's contender.
func (t *trial) open(ctx context.Context, opts contender.Options) (contender.Queue, error) {
	queue, err := t.contender.Open(ctx, t.pool, opts)
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error { return queue.Close(context.WithoutCancel(ctx)) })
	return queue, nil
}

// openFresh is useFresh and then open.
func (t *trial) openFresh(ctx context.Context, b backlog, opts contender.Options) (contender.Queue, error) {
	if err := t.useFresh(ctx, b); err != nil {
		return nil, err
	}
	return t.open(ctx, opts)
}

// openOutbox opens a pgoutbox client.
func (t *trial) openOutbox(ctx context.Context, opts contender.Options, more ...pgoutbox.OutboxOpt) (*contender.Outbox, error) {
	outbox, err := contender.OpenOutbox(ctx, t.pool, opts, more...)
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error { return outbox.Close(context.WithoutCancel(ctx)) })
	return outbox, nil
}

// openFreshOutbox is openOutbox on a new, empty database.
func (t *trial) openFreshOutbox(ctx context.Context, opts contender.Options, more ...pgoutbox.OutboxOpt) (*contender.Outbox, error) {
	if err := t.useFresh(ctx, backlog{}); err != nil {
		return nil, err
	}
	return t.openOutbox(ctx, opts, more...)
}

// consume runs the queues' consumers, until the end of the trial at the latest.
func (t *trial) consume(ctx context.Context, ledger *workload.Ledger, deliver func([]byte), queues ...contender.Queue) *workload.Consumer {
	consumers := make([]func(context.Context) error, len(queues))
	for i, queue := range queues {
		consumers[i] = func(ctx context.Context) error { return queue.Consume(ctx, deliver) }
	}
	consumer := workload.Consume(ctx, ledger, consumers...)
	t.cleanup(consumer.Stop)
	return consumer
}

// audit checks that each of count messages has either arrived or is still in the table.
func (t *trial) audit(ctx context.Context, table contender.Table, ledger *workload.Ledger, count int64) error {
	if ledger.Count() < count {
		if err := table.Pending(ctx, t.pool, ledger.Pending); err != nil {
			return err
		}
	}
	return ledger.Check(count)
}

func perSecond(count int64, since time.Time) float64 {
	return float64(count) / time.Since(since).Seconds()
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
