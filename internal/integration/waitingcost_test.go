package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

// Vacuum mostly finds the table waiting empty, and leaves it its pages. To the planner, every index
// then looks as good as any other, and the one by age would have each lookup read the whole topic.
func TestWaitingMessagesAreFoundByIDWithStatisticsOfAnEmptyTable(t *testing.T) {
	f := bare(t).start(pgoutbox.WithMaintenance(false)) // A reused schema has the counts of its earlier tests.
	f.exec("ALTER TABLE {schema}.waiting SET (autovacuum_enabled = off)")
	crowd := `INSERT INTO {schema}.waiting (id, queued_at, due_at, event_id, lane, topic, payload)
		SELECT nextval('{schema}.message_ids'), now(), now() + interval '1 day', gen_random_uuid(), 0, $1, 'x' FROM generate_series(1, 5000)`
	f.exec(crowd, topic)
	f.exec("DELETE FROM {schema}.waiting")
	// A snapshot of another test can keep vacuum from counting none, so the count is set by hand.
	f.exec("UPDATE pg_class SET reltuples = 0, relpages = pg_relation_size(oid) / 8192 WHERE oid IN " +
		"(SELECT indexrelid FROM pg_index WHERE indrelid = '{schema}.waiting'::regclass UNION SELECT '{schema}.waiting'::regclass)")
	f.exec(crowd, topic)

	c := f.withPool(poolSize(1)).start(pgoutbox.WithMaintenance(false), slowRetry)
	var readSoFar int64
	readByAge := func() (since int64) {
		c.awaitReportedCounters()
		before := readSoFar
		readSoFar = scalar[int64](c, "SELECT pg_stat_get_tuples_returned('{schema}.waiting_by_age'::regclass)")
		return readSoFar - before
	}
	bad := numbered("bad", 5)
	ids := c.add(topic, ownKeys(bad...)...)
	c.failOnce(topic, errBoom, bad...)
	equal(t, "stuck keys", c.statsOf(topic).Stuck.N, 5)
	_, err := c.ListStuckKeys(c.ctx, pgoutbox.StuckFilter{Topic: topic})
	noError(t, err)
	equal(t, "entries read by age for statistics", readByAge(), 0)

	// With one retry that steps aside and the others put back, the claim takes that one again.
	c.exec("UPDATE {schema}.holds SET due_at = clock_timestamp()")
	c.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		failures.Add(msgs[0], errBoom)
		for _, m := range msgs[1:] {
			failures.Add(m, pgoutbox.Unavailable(errBoom))
		}
		return failures.Err()
	})
	_, err = c.ProcessMessages(c.ctx, topic)
	isError(t, err, errBoom)
	equal(t, "entries read by age for a retry", readByAge(), 0)

	noError(t, c.DeleteMessage(c.ctx, topic, ids[0]))
	equal(t, "entries read by age for a removal", readByAge(), 0)

	// Erase ends with a look or two at the whole topic, whatever it has erased.
	erased, err := c.Erase(c.ctx, pgoutbox.FindFilter{Topic: topic, Error: "boom"})
	noError(t, err)
	equal(t, "erased", erased, 4)
	atMost(t, "entries read by age for an erasure", readByAge(), 3*5000)
}
