package environment

import (
	"strconv"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSilentListenerIsReplaced(t *testing.T) {
	t.Parallel()
	within(t, 15*time.Second, func(t *testing.T) time.Duration {
		databaseURL := pgtest.Database(t)
		network, proxied := rig.Proxied(t, databaseURL)
		listenerPool, pool := pgtest.PoolAt(t, proxied), pgtest.PoolAt(t, databaseURL)
		t.Cleanup(network.Cut) // or the pool would wait for its silent connections
		consumer := newApp(t, pool, wakeUps(t, listenerPool))
		// This producer sends no wake-ups, so only a reconnect can explain a delivery.
		mute := newApp(t, pool)

		inboxes := map[string]*inbox{}
		for _, topic := range []string{"a", "b", "c"} {
			inboxes[topic] = consumer.subscribe(topic, noPolling)
			for _, payload := range []string{"first", "second"} {
				consumer.add(topic, text(payload))
				inboxes[topic].await(payload)
			}
		}
		network.SilenceOpen()
		silenced := time.Now()
		time.Sleep(time.Second) // lets the drains end that the last wake-ups began
		for topic := range inboxes {
			mute.add(topic, text("missed"))
		}
		for _, in := range inboxes {
			in.await("missed")
		}
		took := time.Since(silenced)

		consumer.add("a", text("after"))
		inboxes["a"].await("after")
		pgtest.Eventually(t, "a healthy listener", func() bool { return consumer.Health().Listener == nil })
		return took
	})
}

func TestPreparedTransactionIsDelivered(t *testing.T) {
	t.Parallel()
	pool := pgtest.PoolAt(t, pgtest.Database(t))
	a := newApp(t, pool, wakeUps(t, pool, pgoutbox.WithFollowUpOnly()))
	orders := a.subscribe("orders", noPolling)

	name := "'" + pool.Config().ConnConfig.Database + "'"
	tx, err := pool.Begin(t.Context())
	must(t, err)
	defer tx.Rollback(t.Context())
	must(t, a.AddMessages(t.Context(), tx, "orders", []pgoutbox.MessageOpts{text("prepared")}))
	_, err = tx.Exec(t.Context(), "PREPARE TRANSACTION "+name)
	must(t, err)
	must(t, tx.Rollback(t.Context())) // only frees the connection

	// The traffic gives the consumer every chance to move past the prepared message's id.
	for i, began := 0, time.Now(); time.Since(began) < 5*time.Second; i++ {
		a.add("orders", text(strconv.Itoa(i)))
		orders.await(strconv.Itoa(i))
		time.Sleep(50 * time.Millisecond)
	}
	delivered := len(orders.received())
	execute(t, pool, "COMMIT PREPARED "+name)
	orders.await("prepared")
	if got := orders.received(); len(got) != delivered+1 || got[delivered] != "prepared" {
		t.Errorf("delivered %q, want the prepared message once, and last", got)
	}
}
