package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestStatsOnAHotStandbyAreTrueOrUnknown(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t, localpg.Config{})
	f := newFixture(t, server.URL(), "outbox").start(pgoutbox.WithMaintenance(false))
	noError(t, f.AcquireTopic(f.ctx, "ledger"))
	f.drain(topic)
	f.add(topic, plain("a")...)
	f.add("ledger", plain("a")...)
	f.add("abandoned", plain("a")...)

	replica, err := server.StartStandby(f.ctx, "replica")
	noError(t, err)
	t.Cleanup(func() { noError(t, replica.Stop()) })
	standby := newFixture(t, replica.URL(), "outbox").start(pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false))
	standby.awaitStates(topic, pgoutbox.TopicHealthy)
	standby.awaitStates("ledger", pgoutbox.TopicHealthy)
	standby.awaitStates("abandoned", pgoutbox.TopicNoConsumer)
	equal(t, "consumers", len(standby.statsOf(topic).Consumers), 1)
	equal(t, "has a holder", standby.statsOf("ledger").Holder != nil, true)
	equal(t, "marked, there and on the primary", [2]bool{standby.statsOf(topic).Standby, f.statsOf(topic).Standby}, [2]bool{true, false})

	// A session whose heartbeats stop arriving may be dead, or the standby may be cut off.
	f.add("t.a", plain("a")...)
	f.storePatternSession(never, 0, "t.*")
	standby.awaitStates("t.a", pgoutbox.TopicHealthy)
	noError(t, f.Close(f.ctx))
	f.exec("UPDATE {schema}.sessions SET expires_at = clock_timestamp() + interval '1 second'")
	standby.awaitStates("t.a", pgoutbox.TopicUnknown)
	// Any later commit shows that it is not cut off.
	f.exec("UPDATE {schema}.settings SET max_payload = max_payload")
	standby.awaitStates("t.a", pgoutbox.TopicNoConsumer)
}
