package notify

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// busyOutbox has a server of its own, since the end of a silence follows up every open transaction there.
func busyOutbox(t *testing.T) (p *Postgres, r *Router, woken *log) {
	pool := pgtest.PoolAt(t, pgtest.Server(t, localpg.Config{}).URL())
	p = NewPostgres(t.Context(), PostgresConfig{Pool: pool, Channel: DefaultChannel})
	r = routerOn(p, p)
	woken, _ = listenToTenants(t, r)
	return p, r, woken
}

// silentWakeUp makes the topic busy, and returns what an add then gets.
func silentWakeUp(t *testing.T, p *Postgres, r *Router, topic string) (w InsertWakeUp) {
	t.Helper()
	pgtest.Eventually(t, "adds to fall silent", func() bool {
		for range busyAdds {
			p.repeater.count(Note{Topic: topic}.encode())
		}
		w = r.InInsert(topic)
		return w.Channel == ""
	})
	return w
}

func writing(t *testing.T, p *Postgres) pgx.Tx {
	t.Helper()
	tx, err := p.config.Pool.Begin(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = tx.Rollback(t.Context()) })
	_, err = tx.Exec(t.Context(), "SELECT pg_current_xact_id()")
	must(t, err)
	return tx
}

// awaitQuiet waits until the repeats have stopped, and all that they sent has been heard and forgotten.
func awaitQuiet(t *testing.T, p *Postgres, woken *log) {
	t.Helper()
	pgtest.Eventually(t, "the repeats to stop", func() bool {
		p.repeater.mu.Lock()
		defer p.repeater.mu.Unlock()
		return !p.repeater.running
	})
	must(t, p.followUp.sendCommitted(t.Context()))
	must(t, p.Pub(t.Context(), "tenant.last", nil))
	pgtest.Eventually(t, "the last wake-up", func() bool {
		woken.mu.Lock()
		defer woken.mu.Unlock()
		heard := len(woken.texts) > 0 && woken.texts[len(woken.texts)-1] == "tenant.last"
		if heard {
			woken.texts = nil
		}
		return heard
	})
}

func TestBusyTopicIsWokenForItsSilentAdds(t *testing.T) {
	p, r, woken := busyOutbox(t)
	silentWakeUp(t, p, r, "tenant.busy")
	if r.InInsert("tenant.other").Channel == "" {
		t.Error("another topic's adds are silent too")
	}
	pgtest.Eventually(t, "a repeat", func() bool { return len(woken.all()) > 0 })
	awaitQuiet(t, p, woken)
	if r.InInsert("tenant.busy").Channel == "" {
		t.Error("adds are still silent after the repeats have stopped")
	}
}

func TestSilentAddThatCommitsAfterTheRepeatsIsFollowedUp(t *testing.T) {
	for name, slowStatement := range map[string]bool{"a slow transaction": false, "a slow statement": true} {
		t.Run(name, func(t *testing.T) {
			p, r, woken := busyOutbox(t)
			w := silentWakeUp(t, p, r, "tenant.busy")
			if slowStatement {
				awaitQuiet(t, p, woken)
			}
			tx := writing(t, p)
			w.FollowUp(0)
			awaitQuiet(t, p, woken)
			must(t, tx.Commit(t.Context()))
			woken.expect(t, "tenant.busy")
		})
	}
}

func TestOnlyManyTransactionsMakeATopicBusy(t *testing.T) {
	p, r, _ := busyOutbox(t)
	var xid int64
	must(t, writing(t, p).QueryRow(t.Context(), "SELECT pg_current_xact_id()::text::bigint").Scan(&xid))
	p.followUp.checking.Lock() // A check takes the transaction out for a moment, and it then counts as new.
	for range 10 * busyAdds {
		r.InInsert("tenant.one").FollowUp(xid)
	}
	p.followUp.checking.Unlock()
	if r.InInsert("tenant.one").Channel == "" {
		t.Error("one transaction's adds made the topic busy")
	}

	next := xid
	pgtest.Eventually(t, "many transactions to make a topic busy", func() bool {
		for range busyAdds {
			next++
			r.InInsert("tenant.many").FollowUp(next)
		}
		return r.InInsert("tenant.many").Channel == ""
	})
}
