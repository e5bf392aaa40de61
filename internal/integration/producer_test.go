package integration

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// countingConn counts writes. pgx makes one for each round trip, whichever of its APIs is used.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// countedConn returns a connection outside the pool, and its count of round trips.
func (f *fixture) countedConn() (*pgx.Conn, *atomic.Int64) {
	f.t.Helper()
	trips := new(atomic.Int64)
	config := f.pool.Config().ConnConfig
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return countingConn{conn, trips}, err
	}
	conn, err := pgx.ConnectConfig(f.ctx, config)
	noError(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close(f.ctx) })
	return conn, trips
}

// everyKind returns one message for each table or lane that an add can write to.
func everyKind(dedupKey string) []pgoutbox.MessageOpts {
	return []pgoutbox.MessageOpts{
		{Payload: []byte("plain")},
		{Payload: []byte("keyed"), Key: "k", Headers: map[string]string{"h": "v"}},
		{Payload: []byte("urgent"), Priority: 2},
		{Payload: []byte("delayed"), Delay: never},
		{Payload: []byte("deduplicated"), DedupKey: dedupKey},
	}
}

func TestAddCostsOneRoundTrip(t *testing.T) {
	f := withoutClient(t)
	pubsub, _ := f.pgPubSub()
	followUp, _ := f.pgPubSub(pgoutbox.WithFollowUpOnly())
	conn, trips := f.countedConn()

	for name, client := range map[string]*fixture{
		"polling":   f.start(),
		"wake-ups":  f.start(pgoutbox.WithPubSub(pubsub)),
		"follow-up": f.start(pgoutbox.WithPubSub(followUp)),
	} {
		adds := [][]pgoutbox.MessageOpts{plain(numbered("m", 1000)...), everyKind(name)}
		for _, m := range everyKind(name + " alone") {
			adds = append(adds, []pgoutbox.MessageOpts{m})
		}
		for _, msgs := range adds {
			var cost int64
			for range 2 { // The first use of a statement also prepares it.
				tx, err := conn.Begin(f.ctx)
				noError(t, err)
				before := trips.Load()
				noError(t, client.AddMessages(f.ctx, tx, topic, msgs, pgoutbox.WithAddedIDs(new([]int64))))
				cost = trips.Load() - before
				noError(t, tx.Rollback(f.ctx))
			}
			equal(t, fmt.Sprintf("%s, %d from %q: round trips", name, len(msgs), msgs[0].Payload), cost, 1)
		}
	}
}

func TestProducersNeverWaitForEachOther(t *testing.T) {
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			long.Cases(t, "read committed")
			f := withoutClient(t)
			pubsub, _ := f.pgPubSub()
			f = f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithDefaultExpiration(never))
			var txs [2]pgx.Tx
			for i := range txs {
				txs[i] = f.begin()
				_, err := txs[i].Exec(f.ctx, "SET TRANSACTION ISOLATION LEVEL "+string(level)+"; SET LOCAL lock_timeout = '5s'")
				noError(t, err)
			}
			// One goroutine drives both, so any wait of one for the other would time out.
			noError(t, f.AddMessages(f.ctx, txs[0], "x", everyKind("a")))
			noError(t, f.AddMessages(f.ctx, txs[1], "y", everyKind("b")))
			noError(t, f.AddMessages(f.ctx, txs[0], "y", everyKind("c")))
			noError(t, f.AddMessages(f.ctx, txs[1], "x", everyKind("d")))
			noError(t, txs[0].Commit(f.ctx))
			equal(t, "deliveries between the commits", len(f.drain("x")), 4)
			noError(t, f.AddMessages(f.ctx, txs[1], "x", everyKind("e")))
			noError(t, txs[1].Commit(f.ctx))
			equal(t, "deliveries of x", len(f.drain("x")), 8)
			equal(t, "deliveries of y", len(f.drain("y")), 8)
		})
	}
}

func TestProducersNeverWaitForAConsumer(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive(topic, never))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, everyKind("a")...)
	flush := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", flush.entered)

	// A takeover queues behind the open flush, and must not make producers queue behind itself.
	standby := f.start()
	standby.record(topic)
	standby.subscribe(topic, pgoutbox.WithExclusive())
	released := async(func() error { return f.ReleaseTopic(f.ctx, topic) })
	for i := range 10 {
		noError(t, await(t, "an add", async(func() error { return f.tryAdd(topic, everyKind(fmt.Sprint(i))) })))
	}
	flush.open()
	noError(t, await(t, "the flush to end", done))
	noError(t, await(t, "the release", released))
}

func TestAddLeavesTheTransactionsSettingsAlone(t *testing.T) {
	f := setup(t)
	tx := f.begin()
	before := settingsOf(f, tx)
	noError(t, f.AddMessages(f.ctx, tx, topic, everyKind("a")))
	_, err := tx.Exec(f.ctx, f.sql("SELECT {schema}.add_message('orders', 'x'::text)"))
	noError(t, err)
	sequence(t, "settings", settingsOf(f, tx), before...)
}

func settingsOf(f *fixture, tx pgx.Tx) []string {
	f.t.Helper()
	rows, err := tx.Query(f.ctx, `SELECT name || '=' || setting FROM pg_settings
		WHERE name ~ '^(enable_|jit$|search_path|synchronous_commit|plan_cache_mode|lock_timeout|statement_timeout)' ORDER BY 1`)
	noError(f.t, err)
	settings, err := pgx.CollectRows(rows, pgx.RowTo[string])
	noError(f.t, err)
	return settings
}
