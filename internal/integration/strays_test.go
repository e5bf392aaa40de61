package integration

import (
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const strayWarning = "messages that claims had passed over"

// movedTo returns a client of a new outbox whose floors have risen far, as they do when its
// sequence is set before the rows are copied. copyTable brings a table's rows from f.
func (f *fixture) movedTo(log *syncBuffer) (_ *fixture, copyTable func(name string)) {
	target := newFixture(f.t, f.url, pgtest.Schema(f.t)).start(oftenMaintained, pgoutbox.WithLogger(zerolog.New(log)))
	target.exec("SELECT setval('{schema}.message_ids', 1000000)")
	target.churn("")
	return target, func(name string) {
		target.exec("INSERT INTO {schema}." + name + " SELECT * FROM " + f.sql("{schema}.") + name)
	}
}

func TestRowsThatArriveBelowTheFloorsAreFound(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, append(keyed("k", "k1", "k2"), plain("plain")...)...)
	var log syncBuffer
	target, copyTable := f.movedTo(&log)
	delivered := target.record(topic)
	target.subscribe(topic, pgoutbox.WithPollInterval(never))
	equal(t, "a warning with no cause", strings.Contains(log.String(), strayWarning), false)

	copyTable("messages")
	sameSet(t, "deliveries", delivered.wait(t, 3), "k1", "k2", "plain")
	pgtest.Eventually(t, "the warning", func() bool { return strings.Contains(log.String(), strayWarning) })
}

func TestRowsThatArriveWithoutTheirHoldAreFound(t *testing.T) {
	for name, withLaterHold := range map[string]bool{"no hold": false, "a hold that starts later": true} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "no hold")
			f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithMaintenance(false))
			f.add(topic, keyed("k", "failed", "behind")...)
			f.failOnce(topic, errBoom, "failed")
			var log syncBuffer
			target, copyTable := f.movedTo(&log)
			want := []string{"failed", "behind"}
			if withLaterHold {
				other := target.start(pgoutbox.WithRetry(retryLater))
				other.add(topic, keyed("k", "later")...)
				other.failOnce(topic, errBoom, "later")
				want = append(want, "later")
			}

			copyTable("waiting")
			pgtest.Eventually(t, "the warning", func() bool { return strings.Contains(log.String(), strayWarning) })
			_, err := target.RetryNow(f.ctx, topic, "k")
			noError(t, err)
			delivered := target.record(topic)
			target.subscribe(topic)
			sequence(t, "deliveries", delivered.wait(t, len(want)), want...)
		})
	}
}

func TestSequenceThatIsBehindIsWarnedOf(t *testing.T) {
	var log syncBuffer
	f := setup(t, oftenMaintained, pgoutbox.WithLogger(zerolog.New(&log)))
	f.churn("")
	f.add(topic, plain("a")...)
	f.exec("UPDATE {schema}.messages SET id = id + 1000")
	pgtest.Eventually(t, "the warning", func() bool { return strings.Contains(log.String(), "message_ids is behind") })
}

func TestBusyTopicHasNoStrays(t *testing.T) {
	long.Test(t, "it keeps a topic busy")
	var log syncBuffer
	f := setup(t, pgoutbox.WithMaintenanceInterval(tick), pgoutbox.WithRetry(retryAtOnce(3)), pgoutbox.WithLogger(zerolog.New(&log)))
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		for _, m := range msgs {
			if m.ID%7 == 0 && m.Attempts == 0 {
				failures.Add(m, errBoom)
			}
		}
		return failures.Err()
	})
	f.subscribe(topic, pgoutbox.WithConcurrency(3), batchesOf(20))
	for range 60 {
		f.add(topic, append(spread(10, 3), plain("a", "b")...)...)
	}
	f.waitDrained()
	equal(t, "a warning with no cause", strings.Contains(log.String(), strayWarning) || strings.Contains(log.String(), "is behind"), false)
}
