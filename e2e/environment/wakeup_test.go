package environment

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSilentListenerIsReplaced(t *testing.T) {
	t.Parallel()
	silenceListener(t)
}

// silenceListener returns the time from the start of the silence until every topic is drained.
func silenceListener(t testing.TB) time.Duration {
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
}

// PostgreSQL cannot prepare a transaction that has run NOTIFY. The manual lists the adds that do.
func TestWhichAddsCanBePrepared(t *testing.T) {
	t.Parallel()
	pool := pgtest.PoolAt(t, pgtest.Database(t))
	inGo := func(opts ...pgoutbox.OutboxOpt) func(pgx.Tx) error {
		a := newApp(t, pool, opts...)
		return func(tx pgx.Tx) error {
			return a.AddMessages(t.Context(), tx, "orders", []pgoutbox.MessageOpts{text("x")})
		}
	}
	inSQL := func(arguments string) func(pgx.Tx) error {
		return func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "SELECT outbox.add_message('orders', 'x'"+arguments+")")
			return err
		}
	}
	gid := "'" + pool.Config().ConnConfig.Database + "'"
	for name, c := range map[string]struct {
		add      func(pgx.Tx) error
		prepares bool
	}{
		"no PubSub":              {inGo(), true},
		"WithFollowUpOnly":       {inGo(wakeUps(t, pool, pgoutbox.WithFollowUpOnly())), true},
		"NewPGPubSub":            {inGo(wakeUps(t, pool)), false},
		"SQL with no channel":    {inSQL(", channel => NULL"), true},
		"SQL with the usual one": {inSQL(""), false},
	} {
		tx, err := pool.Begin(t.Context())
		must(t, err)
		must(t, c.add(tx))
		_, err = tx.Exec(t.Context(), "PREPARE TRANSACTION "+gid)
		must(t, tx.Rollback(t.Context())) // only frees the connection
		if err == nil {
			execute(t, pool, "COMMIT PREPARED "+gid)
		}
		if (err == nil) != c.prepares || err != nil && !strings.Contains(err.Error(), "NOTIFY") {
			t.Errorf("%s: PREPARE TRANSACTION returned %v", name, err)
		}
	}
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
