package integration

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

func TestPauseHoldsEveryInstanceUntilResume(t *testing.T) {
	f := setup(t, slowRetry)
	f.stickKey("k", "due retry")
	_, err := f.RetryNow(f.ctx, topic, "k")
	noError(t, err)
	noError(t, f.start().Pause(f.ctx, topic))
	noError(t, f.start().Pause(f.ctx, topic))
	f.add(topic, plain("a")...)
	f.add("mail", plain("m")...)

	equal(t, "paused", f.statsOf(topic).Paused, true)
	equal(t, "delivered by a running instance", len(f.drain(topic)), 0)
	equal(t, "delivered by a new instance", len(f.start().drain(topic)), 0)
	sequence(t, "another topic", payloads(f.drain("mail")), "m")

	noError(t, f.start().Resume(f.ctx, topic))
	equal(t, "paused", f.statsOf(topic).Paused, false)
	sameSet(t, "after the resume", payloads(f.drain(topic)), "a", "due retry")
}

func TestPauseLetsAFlushFinishAndStopsAnExclusiveSubscriber(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a", "b")...)
	gate := f.gate(topic)
	f.subscribe(topic, pgoutbox.WithExclusive(), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(1)))
	sequence(t, "the first flush", payloads(await(t, "a flush", gate.entered)), "a")

	admin := f.start()
	noError(t, admin.Pause(f.ctx, topic))
	gate.open()
	quiet(t, "flush of a paused topic", gate.entered)
	noError(t, admin.Resume(f.ctx, topic))
	sequence(t, "the next flush", payloads(await(t, "a flush", gate.entered)), "b")
}

func TestRetryNowReleasesOneKeyInOrder(t *testing.T) {
	f := setup(t, slowRetry)
	f.stickKey("k", "k1", "k2")
	f.stickKey("other", "o1", "o2")
	f.stickKey("", "unkeyed")
	f.add(topic, keyed("k", "k3")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})
	admin := f.start()
	retry := func(key string, want int64) {
		t.Helper()
		n, err := admin.RetryNow(f.ctx, topic, key)
		noError(t, err)
		equal(t, "messages made due", n, want)
	}

	retry("unknown", 0)
	sequence(t, "before the retry", payloads(f.drain(topic)))
	retry("k", 1)
	msgs := f.drain(topic)
	sequence(t, "the key", payloads(msgs), "k1", "k2", "k3")
	equal(t, "attempts", msgs[0].Attempts, 1)
	retry("", 1)
	sequence(t, "no key", payloads(f.drain(topic)), "unkeyed")
}

// eachRemoval runs test for both ways to take one message out. remove checks what becomes of it.
func eachRemoval(t *testing.T, test func(t *testing.T, f *fixture, remove func(topic string, id int64) error)) {
	t.Parallel()
	t.Run("DeadLetter", func(t *testing.T) {
		f := setup(t, slowRetry)
		admin := f.start()
		test(t, f, func(topic string, id int64) error {
			err := admin.DeadLetter(f.ctx, topic, id, "given up")
			if err == nil && !slices.ContainsFunc(f.dead(topic), func(m *pgoutbox.DeadMessage) bool {
				return m.ID == id && strings.HasPrefix(m.LastError, "given up")
			}) {
				t.Errorf("message %d is not among the dead letters with its reason", id)
			}
			return err
		})
	})
	t.Run("DeleteMessage", func(t *testing.T) {
		f := setup(t, slowRetry)
		admin := f.start()
		test(t, f, func(topic string, id int64) error { return admin.DeleteMessage(f.ctx, topic, id) })
		equal(t, "dead letters", f.rows("dead"), 0)
	})
}

func TestRemovingAStuckMessageReleasesItsSuccessors(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *fixture, remove func(string, int64) error) {
		ids := f.stickKey("k", "a", "b", "c", "d")
		f.add(topic, keyed("k", "e")...)
		noError(t, remove(topic, ids[1]))
		sequence(t, "with only a successor removed", payloads(f.drain(topic)))

		noError(t, remove(topic, ids[0]))
		f.add(topic, keyed("k", "f")...)
		equal(t, "stuck keys", len(f.statsOf(topic).StuckKeys), 0)
		sequence(t, "with the stuck message removed", payloads(f.drain(topic)), "c", "d", "e", "f")
	})
}

func TestRemovingAStuckMessageReleasesAnExclusiveTopic(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *fixture, remove func(string, int64) error) {
		noError(t, f.AcquireTopic(f.ctx, topic))
		ids := f.stickKey("", "a", "b")
		f.add(topic, plain("c")...)
		sequence(t, "while stuck", payloads(f.drain(topic)))
		noError(t, remove(topic, ids[0]))
		sequence(t, "afterwards", payloads(f.drain(topic)), "b", "c")
	})
}

func TestRemovingTakesOnlyTheNamedMessage(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *fixture, remove func(string, int64) error) {
		ids := f.add(topic, append(plain("kept", "ready"),
			pgoutbox.MessageOpts{Payload: []byte("keyed"), Key: "k"},
			pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 3},
			pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})...)
		isError(t, remove("mail", ids[0]), pgoutbox.ErrMessageNotFound)
		for _, id := range ids[1:] {
			noError(t, remove(topic, id))
			isError(t, remove(topic, id), pgoutbox.ErrMessageNotFound)
		}
		sequence(t, "what is left", f.peekStates(pgoutbox.PeekFilter{Topic: topic}), "kept: ready")
	})
}

func TestAMessageIsNotBothDeliveredAndRemoved(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *fixture, remove func(string, int64) error) {
		id := f.add(topic, keyed("k", "a")...)[0]
		gate := f.gate(topic)
		flushed := f.goProcess(topic)
		await(t, "the flush", gate.entered)
		removed := async(func() error { return remove(topic, id) })
		quiet(t, "removal during the flush", removed)
		gate.open()
		noError(t, await(t, "the pass", flushed))
		isError(t, await(t, "the removal", removed), pgoutbox.ErrMessageNotFound)
	})
}

func TestPurgeDeletesWhatIsPendingAndFreesItsKeys(t *testing.T) {
	f := setup(t, slowRetry)
	noError(t, f.DeadLetter(f.ctx, topic, f.add(topic, plain("dead")...)[0], "why"))
	f.stickKey("k", "retrying", "held back")
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})
	f.add(topic, plain(numbered("ready", 12_000)...)...)
	f.add("mail", plain("m")...)

	pending, err := f.CountPending(f.ctx, topic)
	noError(t, err)
	equal(t, "pending", pending, 12_003)
	var reports []int64
	purged, err := f.Purge(progress.With(f.ctx, func(done int64) { reports = append(reports, done) }), topic)
	noError(t, err)
	equal(t, "purged", purged, pending)
	if len(reports) < 2 || !slices.IsSorted(reports) || reports[len(reports)-1] != purged {
		t.Errorf("progress: %v", reports)
	}

	equal(t, "dead letters", len(f.dead(topic)), 1)
	equal(t, "pending on all topics", f.pending(), 1)
	f.add(topic, keyed("k", "new")...)
	sequence(t, "the key afterwards", payloads(f.drain(topic)), "new")
}

func TestAnInterruptedPurgeCountsWhatItDeleted(t *testing.T) {
	f := setup(t)
	f.add(topic, plain(numbered("m", 12_000)...)...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	purged, err := f.Purge(progress.With(ctx, func(int64) { cancel() }), topic)
	isError(t, err, context.Canceled)
	if left := f.pending(); purged == 0 || left == 0 || int(purged)+left != 12_000 {
		t.Fatalf("purged %d, and %d are left", purged, left)
	}
}

func TestSetExpirationReachesEveryInstance(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithDefaultExpiration(2*never), pgoutbox.WithMaintenanceInterval(tick))
	admin := f.start(pgoutbox.WithMaintenance(false))
	for _, step := range []struct{ set, want time.Duration }{{never, never}, {-1, 0}, {0, 2 * never}} {
		noError(t, admin.SetExpiration(f.ctx, topic, step.set))
		equal(t, "the ttl in force", f.statsOf(topic).TTL, step.want)
	}
	f.add(topic, plain("a", "b")...)
	noError(t, admin.SetExpiration(f.ctx, topic, time.Millisecond))
	f.waitDrained()
	equal(t, "expired", admin.statsOf(topic).Expired, 2)
}

func TestMakeSharedLetsAnyInstanceDeliver(t *testing.T) {
	f := setup(t, slowRetry)
	other := f.start()
	other.record(topic)
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.stickKey("", "stuck", "held back")
	noError(t, f.ReleaseTopic(f.ctx, topic))
	f.add(topic, plain("later")...)
	_, err := other.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrExclusiveLeaseRequired)

	noError(t, other.MakeShared(f.ctx, topic))
	noError(t, other.MakeShared(f.ctx, topic))
	equal(t, "exclusive", f.statsOf(topic).Exclusive, false)
	_, err = other.RetryNow(f.ctx, topic, "")
	noError(t, err)
	sameSet(t, "delivered", payloads(other.drain(topic)), "stuck", "held back", "later")
}

func TestActionsRefuseABadTopic(t *testing.T) {
	f := setup(t)
	second := func(_ int64, err error) error { return err }
	for _, bad := range []string{"", "nul\x00"} {
		_, hasWork := f.HasWork(f.ctx, bad)
		for _, err := range []error{
			f.Pause(f.ctx, bad), f.Resume(f.ctx, bad), f.MakeShared(f.ctx, bad), f.SetExpiration(f.ctx, bad, never),
			f.DeadLetter(f.ctx, bad, 1, "why"), f.DeleteMessage(f.ctx, bad, 1), hasWork,
			second(f.RetryNow(f.ctx, bad, "k")), second(f.CountPending(f.ctx, bad)), second(f.Purge(f.ctx, bad)),
		} {
			isError(t, err, pgoutbox.ErrInvalidTopic)
		}
	}
}
