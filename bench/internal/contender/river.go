package contender

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// riverArgs hands River a payload that is already JSON, as the other contenders get it.
type riverArgs struct{ payload []byte }

func (riverArgs) Kind() string                   { return "message" }
func (a riverArgs) MarshalJSON() ([]byte, error) { return a.payload, nil }

type riverQueue struct {
	client *river.Client[pgx.Tx]
	handle func(payload []byte) error
}

func openRiver(ctx context.Context, pool *pgxpool.Pool, opts Options) (Queue, error) {
	// The intervals and the number of workers are those of River's own benchmark.
	config := &river.Config{
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: 20 * time.Millisecond,
		Queues:            map[string]river.QueueConfig{},
	}
	if opts.Load == Busy {
		// The cooldown also spaces out its NOTIFYs, and with them the producers' waits for the commit lock.
		config.FetchCooldown, config.FetchPollInterval = opts.pollInterval(), opts.pollInterval()
	}
	for _, topic := range opts.Topics {
		config.Queues[topic] = river.QueueConfig{MaxWorkers: 2000}
	}
	q := &riverQueue{}
	return q, q.open(ctx, pool, config)
}

// open creates the tables, and a client from config, to which it adds the logger and the worker.
func (q *riverQueue) open(ctx context.Context, pool *pgxpool.Pool, config *river.Config) error {
	driver := riverpgxv5.New(pool)
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: config.Logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	config.Workers = river.NewWorkers()
	river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		return q.handle(job.EncodedArgs)
	}))
	q.client, err = river.NewClient(driver, config)
	return err
}

func (q *riverQueue) Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	opts := &river.InsertOpts{Queue: topic}
	if len(payloads) == 1 {
		_, err := q.client.InsertTx(ctx, tx, riverArgs{payloads[0]}, opts)
		return err
	}
	jobs := make([]river.InsertManyParams, len(payloads))
	for i, payload := range payloads {
		jobs[i] = river.InsertManyParams{Args: riverArgs{payload}, InsertOpts: opts}
	}
	_, err := q.client.InsertManyFastTx(ctx, tx, jobs)
	return err
}

func (q *riverQueue) Consume(ctx context.Context, deliver func([]byte)) error {
	q.handle = func(payload []byte) error {
		deliver(payload)
		return nil
	}
	return q.Run(ctx)
}

func (q *riverQueue) Run(ctx context.Context) error {
	// Cancelling Start's context would abandon the jobs under way.
	detached := context.WithoutCancel(ctx)
	if err := q.client.Start(detached); err != nil {
		return err
	}
	<-ctx.Done()
	return q.client.Stop(detached)
}

func (*riverQueue) Table(string) Table {
	return Table{
		Name:        "river_job",
		ID:          "id",
		Computed:    map[string]string{"args": workload.PayloadSQL() + "::jsonb", "scheduled_at": "now()"},
		Number:      "(args->>'n')::bigint",
		Undelivered: "state IN ('available', 'running')",
	}
}

func (*riverQueue) Close(context.Context) error { return nil }
