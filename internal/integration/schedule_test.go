package integration

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

func (f *fixture) now() time.Time {
	f.t.Helper()
	return scalar[time.Time](f, "SELECT clock_timestamp()")
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	f := setup(t)
	for _, size := range []int{1, 4, 1000} {
		f.add(topic,
			pgoutbox.MessageOpts{Payload: []byte("0a")},
			pgoutbox.MessageOpts{Payload: []byte("1a"), Priority: 1},
			pgoutbox.MessageOpts{Payload: []byte("3a"), Priority: 3},
			pgoutbox.MessageOpts{Payload: []byte("2a"), Priority: 2},
			pgoutbox.MessageOpts{Payload: []byte("3b"), Priority: 3},
			pgoutbox.MessageOpts{Payload: []byte("0b")},
		)
		sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithBatchSize(size))), "3a", "3b", "2a", "1a", "0a", "0b")
	}
}

func TestPriorityGoesBeforeKeyedMessagesAndExclusiveOrder(t *testing.T) {
	f := setup(t)
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, append(keyed("k", "keyed"), plain("plain")...)...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("later"), Delay: never}, pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 1})
	f.add(topic, plain("last")...)
	sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithBatchSize(1))), "urgent", "keyed", "plain", "last")
}

func TestOnlyDueMessagesAreClaimed(t *testing.T) {
	f := setup(t)
	f.add(topic,
		pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never},
		pgoutbox.MessageOpts{Payload: []byte("longest delay"), Delay: 1<<63 - 1},
		pgoutbox.MessageOpts{Payload: []byte("scheduled"), DeliverAt: f.now().Add(never).In(time.FixedZone("", -11*3600))},
		pgoutbox.MessageOpts{Payload: []byte("now")},
		pgoutbox.MessageOpts{Payload: []byte("overdue"), DeliverAt: f.now().Add(-never).In(time.FixedZone("", 11*3600)), Priority: 1},
	)
	sequence(t, "deliveries", payloads(f.drain(topic)), "overdue", "now")
	equal(t, "pending", f.pending(), 3)
}

func TestDelayedMessageArrivesWhenDueWithoutPolling(t *testing.T) {
	const delay = 400 * time.Millisecond
	f := withoutClient(t).waking()
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("distant"), Delay: never})
	arrivals := make(chan time.Time, 1)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		var at time.Time
		err := ctx.Tx().QueryRow(ctx, "SELECT clock_timestamp()").Scan(&at)
		arrivals <- at
		return err
	})
	f.subscribe(topic, pgoutbox.WithPollInterval(never))

	for _, scheduled := range []bool{false, true} {
		tx := f.begin()
		// The delay counts from the add, not from the start of the transaction.
		_, err := tx.Exec(f.ctx, "SELECT pg_sleep(0.2)")
		noError(t, err)
		due := f.now().Add(delay)
		msg := pgoutbox.MessageOpts{Payload: []byte("x"), Delay: delay}
		if scheduled {
			msg.Delay, msg.DeliverAt = 0, due
		}
		noError(t, f.AddMessages(f.ctx, tx, topic, []pgoutbox.MessageOpts{msg}))
		noError(t, tx.Commit(f.ctx))
		if at := await(t, "the delivery", arrivals); at.Before(due) {
			t.Errorf("delivered %v early", due.Sub(at))
		}
	}
}

func TestDelayedMessageKeepsItsIDAndFields(t *testing.T) {
	f := setup(t)
	ids := f.add(topic, pgoutbox.MessageOpts{Payload: []byte("late"), Delay: lull, Priority: 2, Headers: map[string]string{"h": "v"}})
	flusher := f.record(topic)
	f.add(topic, plain("prompt")...)
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	flusher.wait(t, 2)
	for _, m := range flusher.messages() {
		if string(m.Payload) == "late" {
			equal(t, "id", m.ID, ids[0])
			equal(t, "priority", m.Priority, 2)
			equal(t, "header", m.Headers["h"], "v")
			equal(t, "attempts", m.Attempts, 0)
		}
	}
}

func TestDueMessageIsNotStarvedByNewOnes(t *testing.T) {
	f := setup(t)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("due"), Delay: tick})
	f.add(topic, plain(numbered("m", 100)...)...)
	f.exec("SELECT pg_sleep($1)", tick.Seconds())
	f.record(topic)
	sequence(t, "first batch", f.process(topic, pgoutbox.WithBatchSize(2)), "due", "m000000")
}
