package scenario

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

const (
	ordersTable = `CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, customer bigint NOT NULL, total_cents bigint NOT NULL)`
	insertOrder = `INSERT INTO orders (customer, total_cents) VALUES ($1, 1999)`

	warmUp  = 500 * time.Millisecond
	timeBox = 2 * time.Second
)

// beginner is where transactions come from: a pool, or a pgoutbox client.
type beginner interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// producers run business transactions side by side, each of which adds messages to one topic.
type producers struct {
	pool *pgxpool.Pool
	// begin is the pool, unless the adds are to ride on the commit.
	begin  beginner
	queue  contender.Adder
	topics []string
	count  int
	perTx  int64
	// apart has each message go to the next topic, in an add of its own.
	apart bool
	// warmUp lets every connection open and prepare its statements. timeBox is how long is measured after it.
	warmUp, timeBox time.Duration
	// pace, if set, is the time from one transaction to the next, over all producers.
	pace time.Duration
	// watch, if set, is started for a transaction's messages just before it commits.
	watch *workload.Stopwatch

	transactions atomic.Int64
}

func (t *trial) producers(queue contender.Adder, topics []string, count int, perTx int64) *producers {
	// Even a tiny run has several, but does not spend its time opening connections.
	count = min(count, int(t.size(int64(count)*100, 2)))
	return &producers{pool: t.pool, begin: t.pool, queue: queue, topics: topics, count: count, perTx: perTx, warmUp: warmUp, timeBox: timeBox}
}

// added is how many messages have been committed, once run has returned nil.
func (p *producers) added() int64 { return p.transactions.Load() * p.perTx }

// run produces for d. Every producer commits at least once.
func (p *producers) run(ctx context.Context, d time.Duration) error {
	return p.runUntil(ctx, func(elapsed time.Duration) bool { return elapsed >= d })
}

// runUntil is run, except that each producer asks done after each commit.
func (p *producers) runUntil(ctx context.Context, done func(elapsed time.Duration) bool) error {
	start, first := time.Now(), p.transactions.Load()
	group, ctx := errgroup.WithContext(ctx)
	for range p.count {
		group.Go(func() error {
			for {
				n := p.transactions.Add(1) - 1
				if p.pace > 0 {
					time.Sleep(time.Until(start.Add(time.Duration(n-first) * p.pace)))
				}
				err := pgx.BeginFunc(ctx, p.begin, func(tx pgx.Tx) error {
					if p.watch != nil {
						defer p.watch.Start(n*p.perTx, p.perTx)
					}
					return p.write(ctx, tx, n)
				})
				if err != nil || done(time.Since(start)) {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// write is the body of transaction number n.
func (p *producers) write(ctx context.Context, tx pgx.Tx, n int64) error {
	if _, err := tx.Exec(ctx, insertOrder, n); err != nil {
		return err
	}
	payloads := make([][]byte, p.perTx)
	for i := range p.perTx {
		payloads[i] = workload.Payload(n*p.perTx + i)
	}
	if !p.apart {
		return p.queue.Add(ctx, tx, p.topics[n%int64(len(p.topics))], payloads)
	}
	for i := range payloads {
		if err := p.queue.Add(ctx, tx, p.topics[i%len(p.topics)], payloads[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

func topicNames(prefix string, count int64) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "_", i)
	}
	return names
}
