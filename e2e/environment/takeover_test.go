package environment

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// exclusiveRig has a poll and a flush timeout that no test outlasts. So only a takeover can get
// a message delivered once the holder is gone.
func exclusiveRig(t testing.TB, databaseURL string, lease time.Duration) *rig.Rig {
	return rig.New(t, rig.Config{
		URL: databaseURL, Lease: lease, Poll: time.Hour, FlushTimeout: time.Hour,
		Topics: map[string]history.Topic{"ledger": {Exclusive: true, Ledger: true}},
	})
}

func TestStandbyReplacesAKilledHolder(t *testing.T) {
	t.Parallel()
	killHolder(t)
}

// killHolder returns the time from the kill to the standby's first delivery.
func killHolder(t testing.TB) time.Duration {
	databaseURL := pgtest.Database(t)
	r := exclusiveRig(t, databaseURL, time.Hour) // so the lease cannot be what ends the wait
	producer, holder := r.Producer(), r.Consumer()
	r.AwaitDelivery(producer.Add("ledger", 3))
	standby := r.Consumer()
	admin := pgtest.PoolAt(t, databaseURL)
	pgtest.Eventually(t, "the standby to connect", func() bool {
		return query[bool](t, admin, "SELECT count(*) > 1 FROM outbox.sessions")
	})

	kill := r.Fault(history.Fault{Kind: "kill", Process: holder.Process(), Severs: true}, holder.Kill)
	delivery := r.AwaitDelivery(producer.Add("ledger", 3))
	if delivery.Process != standby.Process() {
		t.Errorf("%s delivered, want %s", delivery.Process, standby.Process())
	}
	must(t, history.Check(r.Finish()).Err())
	return delivery.Began - kill.Began
}

func TestStandbyReplacesAHolderFrozenInAFlush(t *testing.T) {
	t.Parallel()
	freezeHolder(t)
}

// freezeHolder returns the time from the freeze to the standby's first delivery, which includes the lease.
func freezeHolder(t testing.TB) time.Duration {
	const lease = 2 * time.Second
	r := exclusiveRig(t, pgtest.Database(t), lease)
	took := r.FreezeHolderInFlush("ledger")
	h := r.Finish()
	must(t, history.Check(h).Err())
	if frozen := h.Flushes[0]; frozen.Acked || h.Ledger[0].Process == frozen.Process {
		t.Error("the frozen holder committed its flush")
	}
	return took
}
