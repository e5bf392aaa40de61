package integration

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestFullNotifyQueueFailsNoCommit(t *testing.T) {
	t.Parallel()
	pgtest.SkipBefore(t, 17)
	f := newFixture(t, pgtest.Server(t, localpg.Config{Settings: map[string]string{"max_notify_queue_pages": "64"}}).URL(), "outbox")
	var log syncBuffer
	wakeUps, _ := f.pgPubSub(pgoutbox.WithNotifyLogger(zerolog.New(&log)))
	f = f.start(pgoutbox.WithPubSub(wakeUps))
	delivered := f.record(topic)
	stop := f.subscribe(topic)

	stuck, err := pgx.Connect(f.ctx, f.url)
	noError(t, err)
	defer func() { _ = stuck.Close(f.ctx) }()
	for _, statement := range []string{"LISTEN other", "BEGIN"} {
		_, err = stuck.Exec(f.ctx, statement)
		noError(t, err)
	}
	for err == nil {
		_, err = f.pool.Exec(f.ctx, "SELECT pg_notify('other', repeat('x', 7000))")
	}
	mentions(t, err, "too many notifications")

	f.add(topic, plain("from Go")...)
	f.add(topic, unique("with a dedup key")...)
	f.addInSQL("'orders', 'from SQL'")
	noError(t, pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error { return wakeUps.(pgoutbox.TxPublisher).PubInTx(f.ctx, tx, topic, nil) }))
	sequence(t, "deliveries", delivered.wait(t, 3), "from Go", "with a dedup key", "from SQL")
	mentions(t, wakeUps.Pub(f.ctx, topic, nil), "queue of notifications")
	equal(t, "warnings", strings.Count(log.String(), "queue of notifications"), 1)

	stop()
	noError(t, stuck.Close(f.ctx))
	f.until("the queue to empty", "SELECT pg_notification_queue_usage() < 0.1")
	woken := f.sleeper("woken")
	f.add("woken", plain("again")...)
	woken.wait(t, 1)
}
