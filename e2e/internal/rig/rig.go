// Package rig runs real producer and consumer processes against a database,
// each behind a proxy of its own. It plays their destination, and records the
// history of the run.
package rig

import (
	"cmp"
	"context"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/proxy"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Patience bounds each wait. It only ever delays a failure.
const Patience = 90 * time.Second

const tables = `
CREATE TABLE business (tx bigint NOT NULL);
CREATE TABLE ledger (position bigserial, process text NOT NULL, token bigint NOT NULL, numbers bigint[] NOT NULL)`

// Config describes a rig.
type Config struct {
	// URL is a superuser's, on an empty database.
	URL string
	// Worker is the worker program. The default is [Worker].
	Worker string
	// Env is added to the environment of each worker.
	Env    []string
	Topics map[string]history.Topic
	// Lease is required. Poll, FlushTimeout and BatchSize default as in the outbox.
	Lease, Poll, FlushTimeout time.Duration
	BatchSize                 int
	// Workers is each consumer's concurrency on a shared topic. The default is 2.
	Workers int
	// Snooze is how long the messages of a snoozed key are told to wait.
	Snooze time.Duration
}

// Rig is one run. Its nodes end with the test.
type Rig struct {
	t      testing.TB
	config Config
	// db reaches the current primary, and is spared the network faults.
	db      *pgxpool.Pool
	dbProxy *proxy.Proxy
	nodes   []*Node
	began   time.Time

	mu          sync.Mutex
	history     history.History
	last        history.Instant
	destination destinationState
}

// New prepares the database.
func New(t testing.TB, config Config) *Rig {
	t.Helper()
	if config.Worker == "" {
		config.Worker = Worker(t)
	}
	r := &Rig{t: t, config: config, began: time.Now(), history: history.History{Topics: config.Topics}}
	r.destination.holders = map[string]history.Flush{}
	var address string
	r.dbProxy, address = Proxied(t, config.URL)
	r.db = pgtest.PoolAt(t, address)
	r.must(pgoutbox.Migrate(t.Context(), r.db))
	_, err := r.db.Exec(t.Context(), tables)
	r.must(err)
	return r
}

// Proxied starts a proxy in front of a database, and returns the URL through it.
func Proxied(t testing.TB, databaseURL string) (*proxy.Proxy, string) {
	t.Helper()
	address, err := url.Parse(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	p, err := proxy.Start(address.Host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	address.Host = p.Addr()
	return p, address.String()
}

// Redirect sends every connection to a new primary.
func (r *Rig) Redirect(hostPort string) error {
	err := r.dbProxy.Redirect(hostPort)
	for _, node := range r.nodes {
		err = cmp.Or(err, node.Network.Redirect(hostPort))
	}
	return err
}

// Fault records a fault that lasts as long as inject. It returns the record.
func (r *Rig) Fault(fault history.Fault, inject func()) history.Fault {
	r.record(func(_ *history.History, now history.Instant) { fault.Began = now })
	inject()
	r.record(func(h *history.History, now history.Instant) {
		fault.Ended = now
		h.Faults = append(h.Faults, fault)
	})
	return fault
}

func (r *Rig) record(write func(h *history.History, now history.Instant)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = max(r.last+1, time.Since(r.began))
	write(&r.history, r.last)
}

// Await waits until cond holds for the history so far.
func (r *Rig) Await(what string, cond func(*history.History) bool) {
	r.t.Helper()
	pgtest.Eventually(r.t, what, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return cond(&r.history)
	})
}

// Drain waits until the producers' backends are gone and nothing is pending.
// It gives up, leaving the verdict to the checker, when the backlog stops shrinking.
func (r *Rig) Drain() {
	const left = `SELECT (SELECT count(*) FROM outbox.messages) + (SELECT count(*) FROM outbox.waiting) +
		(SELECT count(*) FROM outbox.calls) +
		(SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'producer%')`
	stuck := awaitNone(func() (n int, err error) {
		err = r.db.QueryRow(r.t.Context(), left).Scan(&n)
		return n, err
	})
	if stuck != 0 {
		r.t.Errorf("the backlog has been stuck at %d for %v", stuck, Patience)
	}
}

// awaitNone waits for as long as count keeps falling, and returns the least that
// it saw. That is -1 if count always failed.
func awaitNone(count func() (int, error)) int {
	fewest, progressed := -1, time.Now()
	for pause := time.Duration(0); time.Since(progressed) < Patience; {
		time.Sleep(pause)
		started := time.Now()
		n, err := count()
		// A count of a long history takes up to a second, and the destination answers nobody meanwhile.
		pause = min(max(10*time.Since(started), 100*time.Millisecond), Patience/4)
		if err != nil {
			continue // a pooled connection from before a crash
		}
		if n == 0 {
			return 0
		}
		if fewest < 0 || n < fewest {
			fewest, progressed = n, time.Now()
		}
	}
	return fewest
}

// Finish stops every node cleanly, and returns the complete history.
func (r *Rig) Finish() *history.History {
	r.t.Helper()
	var stopped sync.WaitGroup
	for _, node := range r.nodes {
		stopped.Go(node.Stop)
	}
	stopped.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.db.Reset()
	ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
	defer cancel()
	r.must(r.readOutcome(ctx))
	return &r.history
}

func (r *Rig) readOutcome(ctx context.Context) error {
	var tx int
	rows, _ := r.db.Query(ctx, "SELECT tx FROM business")
	if _, err := pgx.ForEachRow(rows, []any{&tx}, func() error { r.history.Txs[tx].Stored = true; return nil }); err != nil {
		return err
	}
	rows, _ = r.db.Query(ctx, "SELECT process, token, numbers FROM ledger ORDER BY position")
	ledger, err := pgx.CollectRows(rows, pgx.RowToStructByPos[history.Entry])
	if err != nil {
		return err
	}
	r.history.Ledger = ledger

	var payload []byte
	r.history.Dead = map[int]bool{}
	rows, _ = r.db.Query(ctx, "SELECT payload FROM outbox.dead")
	_, err = pgx.ForEachRow(rows, []any{&payload}, func() error { r.history.Dead[wire.Number(payload)] = true; return nil })
	return err
}

func (r *Rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
