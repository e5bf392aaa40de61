package integration

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// meter notes how much each use of a pool's one connection has read.
type meter struct {
	mu    sync.Mutex
	costs []int64
}

func (m *meter) inPool(f *fixture) func(*pgxpool.Config) {
	var before int64
	return func(c *pgxpool.Config) {
		c.MaxConns = 1
		c.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
			m.mu.Lock()
			defer m.mu.Unlock()
			var now int64
			if err := conn.QueryRow(ctx, f.sql(readSoFar)).Scan(&now); err != nil {
				return false, err
			}
			if now > before { // Otherwise nothing was read, or the counters were reported and began again.
				m.costs = append(m.costs, now-before)
			}
			// The server reports them after any statement, if it has not for half a second or so. When
			// uses are that far apart, the statement is always the one above. So they are read again.
			err := conn.QueryRow(ctx, f.sql(readSoFar)).Scan(&before)
			return err == nil, err
		}
	}
}

// How many uses of a connection take in a few polls, and a few rounds of anything else. A
// pattern's polls are seconds apart on a loaded machine, since each rests for longer than it took.
const fewPolls, fewRounds = 5, 30

// awaitCheap calls look until inARow uses in a row, from now on, have each read no more than limit.
func (m *meter) awaitCheap(t *testing.T, inARow int, limit int64, look func()) {
	t.Helper()
	m.mu.Lock()
	m.costs = nil
	m.mu.Unlock()
	defer func() {
		if t.Failed() {
			m.mu.Lock()
			defer m.mu.Unlock()
			t.Logf("the last uses read %v rows and pages", m.costs[max(len(m.costs)-inARow, 0):])
		}
	}()
	pgtest.Eventually(t, "the looks to skip the dead rows", func() bool {
		look()
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.costs) >= inARow && slices.Max(m.costs[len(m.costs)-inARow:]) <= limit
	})
}

// leaveDeadRows leaves n dead rows in a key's lane of the topic, and some of every kind that waits.
func (f *fixture) leaveDeadRows(n int) {
	f.t.Helper()
	noError(f.t, pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
		for _, statement := range []string{
			`INSERT INTO {schema}.messages (event_id, lane, topic, key, payload)
				SELECT gen_random_uuid(), 20, 'orders', 'k', '' FROM generate_series(1, $1::int)`,
			`INSERT INTO {schema}.waiting (id, queued_at, due_at, event_id, lane, topic, key, payload)
				SELECT nextval('{schema}.message_ids'), now(), CASE WHEN i % 2 = 0 THEN now() END, gen_random_uuid(), 2, 'orders', 'k', ''
				FROM generate_series(1, least($1::int, 5000)) i`,
			`INSERT INTO {schema}.holds (topic, key, lane, from_id, message_id, due_at)
				SELECT 'orders', i::text, 20, 0, 0, now() FROM generate_series(1, least($1::int, 5000)) i`,
		} {
			if _, err := tx.Exec(f.ctx, f.sql(statement), n); err != nil {
				return err
			}
		}
		_, err := tx.Exec(f.ctx, f.sql("DELETE FROM {schema}.messages; DELETE FROM {schema}.waiting; DELETE FROM {schema}.holds"))
		return err
	}))
}

func TestLooksAtATopicStopPassingItsDeadRows(t *testing.T) {
	long.Test(t, "it leaves 150,000 dead rows")
	// So many fill some 600 pages of the index. A look at a topic by name passes not even those.
	const dead, byName = 150_000, 500
	f := withOldSnapshot(t)
	f.drain(topic) // The first claim gives the database its epoch.
	f.openProducer("other", pgoutbox.MessageOpts{Payload: []byte("open"), Delay: time.Hour})
	f.leaveDeadRows(dead)

	stats := func(topics ...string) func(*fixture) {
		return func(f *fixture) {
			_, err := f.Stats(f.ctx, topics...)
			noError(f.t, err)
		}
	}
	idle := func(*fixture) {}
	expiring := func(opt pgoutbox.OutboxOpt) []pgoutbox.OutboxOpt {
		return []pgoutbox.OutboxOpt{opt, pgoutbox.WithMaintenance(true), pgoutbox.WithMaintenanceInterval(5 * tick)}
	}
	for _, c := range []struct {
		name        string
		uses        int
		limit       int64
		opts        []pgoutbox.OutboxOpt
		begin, look func(*fixture)
	}{
		{"statistics of the topic", fewRounds, byName, nil, idle, stats(topic)},
		{"statistics of every topic", fewRounds, costLimit, nil, idle, stats()},
		{"statistics of many topics", fewRounds, dead / 20, nil, idle, stats(append(numbered("t", 70), topic)...)},
		{"HasWork", fewRounds, byName, nil, idle, func(f *fixture) {
			has, err := f.HasWork(f.ctx, topic)
			noError(f.t, err)
			equal(f.t, "HasWork", has, false)
		}},
		{"a poll", fewRounds, byName, nil, func(f *fixture) { f.AddFlusher(topic, pgoutbox.NewNopFlusher()); f.subscribe(topic) }, idle},
		{"a pattern's poll", fewPolls, costLimit, nil, func(f *fixture) { f.subscribePattern("ord*", pgoutbox.NewNopFlusher()) }, idle},
		{"expiry by default", fewRounds, costLimit, expiring(pgoutbox.WithDefaultExpiration(time.Hour)), idle, idle},
		{"expiry of the topic", fewRounds, byName, expiring(pgoutbox.WithTopicExpiration(topic, time.Hour)), idle, idle},
	} {
		t.Run(c.name, func(t *testing.T) {
			own, m := *f, &meter{}
			own.t = t
			client := own.withPool(m.inPool(f)).start(append([]pgoutbox.OutboxOpt{pgoutbox.WithMaintenance(false)}, c.opts...)...)
			c.begin(client)
			m.awaitCheap(t, c.uses, c.limit, func() { c.look(client) })
		})
	}
}

func TestPatternsFirstClaimOfATopicSkipsItsDeadRows(t *testing.T) {
	long.Test(t, "it makes many dead rows")
	f := withOldSnapshot(t)
	f.drain(topic)
	f.leaveDeadRows(deadRows)
	m := &meter{}
	f.withPool(m.inPool(f)).start(pgoutbox.WithMaintenance(false)).subscribePattern("*", pgoutbox.NewNopFlusher())
	m.awaitCheap(t, fewRounds, costLimit, func() {})

	m.mu.Lock()
	m.costs = nil
	m.mu.Unlock()
	f.add(topic, keyed("k", "first")...)
	f.waitDrained()
	f.add(topic, keyed("k", "second")...) // By its delivery the first one's cost has been noted.
	f.waitDrained()
	m.mu.Lock()
	defer m.mu.Unlock()
	if most := slices.Max(m.costs); most > costLimit {
		t.Errorf("a claim read %d rows and pages", most)
	}
}

func TestExpiryWithNoConsumerSkipsDeadRowsAndFindsALateCommit(t *testing.T) {
	long.Test(t, "it makes many dead rows")
	f := withOldSnapshot(t)
	late := f.openProducer(topic, plain("late")...)
	f.leaveDeadRows(deadRows)
	m := &meter{}
	f.withPool(m.inPool(f)).start(pgoutbox.WithTopicExpiration(topic, tick))
	m.awaitCheap(t, fewRounds, costLimit, func() {})
	noError(t, late.Commit(f.ctx))
	f.waitDrained()
}

func TestStatisticsWorkForARoleThatMayOnlyReadTheTables(t *testing.T) {
	f := setup(t)
	role := f.tenantRole("reader")
	f.exec("GRANT USAGE ON SCHEMA {schema} TO " + role + "; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO " + role)
	f.exec("GRANT SELECT ON {schema}.message_ids TO " + role)
	f.drain(topic)
	f.add(topic, plain("a")...)
	start := func() *fixture {
		return f.withPool(runtimeParam("role", role)).start(pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false))
	}
	check := func(reader *fixture) {
		t.Helper()
		stats, err := reader.Stats(f.ctx)
		noError(t, err)
		equal(t, "ready", stats[0].Ready.N, 1)
	}
	early := start()
	check(early)
	f.exec("REVOKE SELECT ON {schema}.message_ids FROM " + role)
	check(early)
	check(start())
}
