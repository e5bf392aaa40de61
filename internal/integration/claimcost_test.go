package integration

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const (
	costBatch = 20
	// costLimit allows for a few visits to each row of a batch, and a probe of every lane.
	costLimit = 1500
	// readSoFar counts the rows and index entries read, dead ones too, and the pages visited, that this backend has
	// not yet reported to the server's statistics.
	readSoFar = `SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_blocks_fetched(oid))::bigint
		FROM pg_class WHERE relnamespace = '{schema}'::regnamespace`
)

// metered returns a client with one connection, so that its claims meet the same cached plans and counters.
func (f *fixture) metered(tune ...func(*pgxpool.Config)) *fixture {
	return f.withPool(append(tune, poolSize(1))...).start(pgoutbox.WithMaintenance(false))
}

// awaitReportedCounters waits until what the client's connection has read so far no longer counts.
func (f *fixture) awaitReportedCounters() {
	f.t.Helper()
	canFlush := scalar[bool](f, "SELECT to_regproc('pg_stat_force_next_flush') IS NOT NULL")
	pgtest.Eventually(f.t, "the counters to be reported", func() bool {
		if canFlush {
			f.exec("SELECT pg_stat_force_next_flush()")
		}
		return scalar[int64](f, readSoFar) == 0
	})
}

// claimCost delivers one batch of the topic, and returns how much its claim read.
func (f *fixture) claimCost() (cost int64) {
	f.t.Helper()
	f.awaitReportedCounters()
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		return ctx.Tx().QueryRow(ctx, f.sql(readSoFar)).Scan(&cost)
	})
	equal(f.t, "batch", len(f.process(topic, pgoutbox.WithBatchSize(costBatch))), costBatch)
	equal(f.t, "the counters work", cost >= costBatch, true)
	return cost
}

func (f *fixture) checkClaimCost(when string) {
	f.t.Helper()
	if cost := f.claimCost(); cost > costLimit {
		f.t.Errorf("%s: a claim of %d read %d rows and pages", when, costBatch, cost)
	}
}

func TestNewClientPassesDeadRowsOnlyOnce(t *testing.T) {
	for name, key := range map[string]string{"unkeyed": "", "keyed": "k"} {
		t.Run(name, func(t *testing.T) {
			f := withOldSnapshot(t)
			f.fill(topic, key, deadRows)
			f.drain(topic)
			f.fill(topic, key, 2*costBatch)
			if cost := f.metered().claimCost(); cost < deadRows || cost > deadRows+costLimit {
				t.Errorf("behind %d dead rows, the first claim read %d rows and pages", deadRows, cost)
			}
		})
	}
}

func TestClaimCostsOneBatchWithStatisticsOfAnEmptyTable(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec("ALTER TABLE {schema}.messages SET (autovacuum_enabled = off); ANALYZE {schema}.messages, {schema}.waiting")
	consumers := map[string]*fixture{}
	for _, mode := range []string{"auto", "force_generic_plan", "force_custom_plan"} {
		consumers[mode] = f.metered(runtimeParam("plan_cache_mode", mode))
		for range 20 {
			consumers[mode].drain(topic, pgoutbox.WithBatchSize(costBatch))
		}
	}
	f.fill(topic, "", long.Size(200_000, 20_000))
	for mode, consumer := range consumers {
		consumer.checkClaimCost(mode)
		consumer.checkClaimCost(mode + ", again")
	}
}

func TestClaimCostIgnoresOtherTopicsAndWaitingMessages(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithRetry(retryLater))
	const many = 5000
	f.fill("before", "", many)
	f.fill("zafter", "k", many)
	f.exec("SELECT {schema}.add_message('orders', 'delayed', delay => interval '1 hour') FROM generate_series(1, $1)", many)
	stuck := append(spread(2000, 1), keyed("stuck", "head")...)
	f.add(topic, stuck...)
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		for _, m := range msgs {
			if m.Key != "" {
				failures.Add(m, errBoom)
			}
		}
		return failures.Err()
	})
	for f.rows("messages") > 2*many {
		f.add(topic, plain("a success, so that this is no outage")...)
		isError(t, await(t, "a pass", f.goProcess(topic, pgoutbox.WithBatchSize(many))), errBoom)
	}
	f.fill(topic, "stuck", many)
	f.drain(topic)
	f.exec("VACUUM ANALYZE {schema}.messages, {schema}.waiting")

	consumer := f.metered()
	consumer.drain(topic)
	for _, key := range []string{"", "free"} {
		f.fill(topic, key, many)
		consumer.checkClaimCost(fmt.Sprintf("key %q", key))
		consumer.drain(topic)
	}
	noError(t, consumer.AcquireTopic(f.ctx, topic))
	f.fill(topic, "", many)
	f.fill(topic, "free", many)
	consumer.checkClaimCost("exclusive")
}

func TestClaimCostIgnoresDeadRowsThatVacuumCannotClear(t *testing.T) {
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	// An old transaction that reads the outbox, and writes elsewhere, but adds no message.
	_, err := f.begin().Exec(f.ctx, f.sql(`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
		SELECT count(*) FROM {schema}.messages; SELECT pg_current_xact_id()`))
	noError(t, err)

	consumer := f.metered()
	for _, key := range []string{"", "k"} {
		f.fill(topic, key, 10_000)
		consumer.drain(topic)
		pgtest.Eventually(t, fmt.Sprintf("claims of key %q to skip the dead rows", key), func() bool {
			f.fill(topic, key, costBatch)
			return consumer.claimCost() <= costLimit
		})
	}
}
