package integration

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestAllStuckKeysAreCountedListedAndRetried(t *testing.T) {
	f := setup(t, slowRetry)
	bad := numbered("bad", 1035) // More than RetryAll takes in one step.
	f.add(topic, append(ownKeys(bad...), plain("unkeyed")...)...)
	f.add("other", ownKeys("other")...)
	f.failOnce("other", errBoom, "other")
	for f.statsOf(topic).Ready.N > 0 {
		f.failOnce(topic, errBoom, append(bad, "unkeyed")...)
	}

	stats := f.statsOf(topic)
	equal(t, "stuck", stats.Stuck, pgoutbox.Count{N: 1035})
	equal(t, "listed in the statistics", len(stats.StuckKeys), 20)
	var listed []string
	for filter := (pgoutbox.StuckFilter{Topic: topic}); ; {
		page, err := f.ListStuckKeys(f.ctx, filter)
		if noError(t, err); len(page) == 0 {
			break
		}
		atMost(t, "a page", len(page), 100)
		for _, key := range page {
			listed, filter.AfterID = append(listed, key.Key), key.MessageID
		}
	}
	sequence(t, "listed by pages", listed, bad...)

	n, err := f.RetryAll(f.ctx, topic)
	noError(t, err)
	equal(t, "waits ended", n, 1036)
	sameSet(t, "delivered", payloads(f.drain(topic)), append(bad, "unkeyed")...)
	equal(t, "delivered from the other topic", len(f.drain("other")), 0)

	_, err = f.RetryAll(f.ctx, "")
	isError(t, err, pgoutbox.ErrInvalidTopic)
	_, err = f.ListStuckKeys(f.ctx, pgoutbox.StuckFilter{Topic: topic, Limit: -1})
	isError(t, err, pgoutbox.ErrInvalidOption)
}

func TestRetryAllWaitsForAHoldThatIsLocked(t *testing.T) {
	f := setup(t, slowRetry)
	f.add(topic, ownKeys("a", "b")...)
	f.failOnce(topic, errBoom, "a", "b")
	parking := f.begin()
	_, err := parking.Exec(f.ctx, f.sql("SELECT FROM {schema}.holds WHERE key = 'a' FOR UPDATE"))
	noError(t, err)

	var n int64
	done := async(func() (err error) { n, err = f.RetryAll(f.ctx, topic); return err })
	pgtest.Eventually(t, "the other key to be due", func() bool {
		return scalar[int](f, "SELECT count(*) FROM {schema}.holds WHERE due_at <= now()") == 1
	})
	noError(t, parking.Rollback(f.ctx))
	noError(t, await(t, "RetryAll", done))
	equal(t, "waits ended", n, 2)
	sameSet(t, "delivered", payloads(f.drain(topic)), "a", "b")
}

func TestAMessageThatIsGivenUpKeepsItsError(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithMaintenanceInterval(tick), pgoutbox.WithDeadLetterOnExpiry(topic, true))
	ids := f.add(topic, ownKeys("by hand", "expires")...)
	f.failOnce(topic, errBoom, "by hand", "expires")
	ids = append(ids, f.add(topic, plain("never tried")...)...)
	noError(t, f.DeadLetter(f.ctx, topic, ids[0], "given up"))
	noError(t, f.DeadLetter(f.ctx, topic, ids[2], "given up"))
	noError(t, f.SetExpiration(f.ctx, topic, time.Millisecond))
	f.waitDrained()

	var reasons []string
	for _, letter := range f.dead(topic) {
		reasons = append(reasons, letter.LastError)
	}
	sequence(t, "reasons", reasons, "given up; its last error: boom", "expired; its last error: boom", "given up")
}
