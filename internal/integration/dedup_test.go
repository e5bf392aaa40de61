package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// unique makes messages whose payloads are also their dedup keys.
func unique(keys ...string) []pgoutbox.MessageOpts {
	msgs := plain(keys...)
	for i := range msgs {
		msgs[i].DedupKey = keys[i]
	}
	return msgs
}

// waitBlocked waits until a statement that names the schema waits for a lock.
func (f *fixture) waitBlocked() {
	f.t.Helper()
	pgtest.Eventually(f.t, "a lock wait", func() bool {
		return scalar[bool](f, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ ('\m' || $1 || '\M'))`, f.schema)
	})
}

func TestRepeatedDedupKeyAddsNothing(t *testing.T) {
	f := setup(t)
	msgs := unique("z", "a", "z", "m")
	msgs[2].Payload = []byte("the repeat")
	equal(t, "ids", len(f.add(topic, msgs...)), 3)
	sequence(t, "deliveries", payloads(f.drain(topic)), "z", "a", "m")

	equal(t, "ids of a repeat after delivery", len(f.add(topic, unique("a")...)), 0)
	ids := f.add(topic, slices.Concat(unique("y", "a"), plain("p", "p"), unique("b"))...)
	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "y", "p", "p", "b")
	sequence(t, "ids", ids, got[0].ID, got[1].ID, got[2].ID, got[3].ID)

	equal(t, "ids on another topic", len(f.add("other", unique("a")...)), 1)
	equal(t, "ids of a delayed repeat", len(f.add(topic, pgoutbox.MessageOpts{Payload: []byte("x"), DedupKey: "a", Delay: never})), 0)
	equal(t, "pending", f.pending(), 1)
}

func TestDedupKeepsTheOrderOfALargeAdd(t *testing.T) {
	f := setup(t)
	want := numbered("m", 3000)
	slices.Reverse(want)
	f.add(topic, unique(want...)...)
	sequence(t, "deliveries", payloads(f.drain(topic)), want...)
}

func TestSharedDedupKeyWaitsForTheOtherTransaction(t *testing.T) {
	for name, commit := range map[string]bool{"commit": true, "rollback": false} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			first := f.begin()
			noError(t, f.AddMessages(f.ctx, first, topic, unique("d")))
			second := async(func() error { return f.tryAdd(topic, unique("d")) })
			f.waitBlocked()
			if commit {
				noError(t, first.Commit(f.ctx))
			} else {
				noError(t, first.Rollback(f.ctx))
			}
			noError(t, await(t, "the second add", second))
			sequence(t, "deliveries", payloads(f.drain(topic)), "d")
		})
	}
}

func TestDedupKeysInOppositeOrderDoNotDeadlock(t *testing.T) {
	f := setup(t)
	// Both adds stop at the middle key; unsorted, each would by then hold what the other needs next.
	middle := f.begin()
	noError(t, f.AddMessages(f.ctx, middle, topic, unique("m")))
	forward := async(func() error { return f.tryAdd(topic, unique("a", "m", "z")) })
	f.waitBlocked()
	backward := async(func() error { return f.tryAdd(topic, unique("z", "m", "a")) })
	quiet(t, "end of an add", backward)
	noError(t, middle.Commit(f.ctx))
	noError(t, await(t, "an add", forward))
	noError(t, await(t, "an add", backward))
	sameSet(t, "deliveries", payloads(f.drain(topic)), "a", "m", "z")
}

func TestDedupKeyIsFreeOnceItsWindowEnds(t *testing.T) {
	// No maintenance: the window must hold by the clock, not by when a row is cleared away.
	f := setup(t, pgoutbox.WithDedupWindow(time.Second), pgoutbox.WithMaintenance(false))
	start := f.now()
	f.add(topic, unique("d")...)
	pgtest.Eventually(t, "the key to be free", func() bool { return len(f.add(topic, unique("d")...)) == 1 })
	if waited := f.now().Sub(start); waited < time.Second {
		t.Errorf("the key was free after %v", waited)
	}
}
