package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// states lists the states of a topic's findings, the worst first.
func (f *fixture) states(topic string) (states []pgoutbox.TopicState) {
	f.t.Helper()
	for _, found := range f.statsOf(topic).Findings {
		states = append(states, found.State)
	}
	return states
}

// awaitStates waits until the topic has just these findings, and returns the worst.
func (f *fixture) awaitStates(topic string, want ...pgoutbox.TopicState) pgoutbox.Finding {
	f.t.Helper()
	var stats pgoutbox.TopicStats
	defer func() {
		if f.t.Failed() {
			f.t.Logf("the findings of %s: %+v", topic, stats.Findings)
		}
	}()
	pgtest.Eventually(f.t, fmt.Sprint(topic, " to be ", want), func() bool {
		stats = f.statsOf(topic)
		return slices.EqualFunc(stats.Findings, want, func(got pgoutbox.Finding, want pgoutbox.TopicState) bool { return got.State == want })
	})
	return stats.Findings[0]
}

func between(t testing.TB, what string, got, from, to time.Time) {
	t.Helper()
	if got.Before(from) || got.After(to) {
		t.Errorf("%s: got %v, want between %v and %v", what, got, from, to)
	}
}

func failingWith(err error) pgoutbox.Flusher {
	return pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return err })
}

func TestRetriesWithNoConsumerAreNotAllClear(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"keyed": "k", "unkeyed": ""} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, slowRetry)
			consumer := f.start(slowRetry)
			f.add(topic, keyed(key, "a")...)
			consumer.failOnce(topic, errBoom, "a")
			own := map[string]pgoutbox.TopicState{"k": pgoutbox.TopicStuck, "": pgoutbox.TopicRetrying}[key]
			equal(t, "the cause", f.awaitStates(topic, own).Cause, "boom")

			before := f.now()
			noError(t, consumer.Close(f.ctx))
			found := f.awaitStates(topic, pgoutbox.TopicNoConsumer, own)
			equal(t, "severity", found.Severity, pgoutbox.SeverityCritical)
			between(t, "since the consumer left", found.Since, before, f.now())
		})
	}
}

func TestAMissingConsumerIsDatedFromWhenItWasLastThere(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add("t.a", plain("old")...)
	f.exec("UPDATE {schema}.messages SET inserted_at = now() - interval '2 hours'")
	age := func() time.Duration {
		return f.now().Sub(f.awaitStates("t.a", pgoutbox.TopicNoConsumer).Since).Round(time.Hour)
	}
	equal(t, "with no consumer ever", age(), 2*time.Hour)

	f.storePatternSession(-time.Second, 0, "t.*")
	f.exec("UPDATE {schema}.sessions SET seen_at = now() - interval '1 hour'")
	equal(t, "after a crash", age(), time.Hour)
	f.reap()
	equal(t, "once its session has been removed", age(), time.Hour)

	for name, subscribe := range map[string]func(*fixture) func(){
		"by name": func(c *fixture) func() { c.record("t.a"); return c.subscribe("t.a") },
		"by pattern": func(c *fixture) func() {
			return c.subscribePattern("t.*", failingWith(nil))
		},
	} {
		f.exec("UPDATE {schema}.departures SET left_at = left_at - interval '1 day'")
		noError(t, f.Pause(f.ctx, "t.a"))
		stop := subscribe(f.start(pgoutbox.WithMaintenance(false)))
		pgtest.Eventually(t, "a consumer", func() bool { return len(f.statsOf("t.a").Consumers) == 1 })
		stop()
		noError(t, f.Resume(f.ctx, "t.a"))
		equal(t, "after a subscription "+name+" has ended", age(), 0)
	}
}

func TestAPauseHasAStartAndLeavesNothingBehind(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	before := f.now()
	noError(t, f.Pause(f.ctx, "ordres"))
	since := f.awaitStates("ordres", pgoutbox.TopicPaused).Since
	between(t, "paused since", since, before, f.now())
	noError(t, f.Pause(f.ctx, "ordres"))
	equal(t, "after a second pause", f.awaitStates("ordres", pgoutbox.TopicPaused).Since, since)

	noError(t, f.Resume(f.ctx, "ordres"))
	noError(t, f.Resume(f.ctx, "never paused"))
	noError(t, f.SetExpiration(f.ctx, "ordrs", time.Hour))
	noError(t, f.SetExpiration(f.ctx, "ordrs", 0))
	equal(t, "rows left", f.rows("topics")+f.rows("pauses"), 0)

	// The first release did leave a row.
	f.exec("INSERT INTO {schema}.topics (name) VALUES ('phantom')")
	all, err := f.Stats(f.ctx)
	noError(t, err)
	equal(t, "topics", len(all), 0)
}

func TestResumingKeepsATopicsOtherSettingsAndItsToken(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	noError(t, f.SetExpiration(f.ctx, "with a ttl", time.Hour))
	noError(t, f.AcquireTopic(f.ctx, "once leased"))
	noError(t, f.ReleaseTopic(f.ctx, "once leased"))
	noError(t, f.MakeShared(f.ctx, "once leased"))
	for _, name := range []string{"with a ttl", "once leased"} {
		noError(t, f.Pause(f.ctx, name))
		noError(t, f.Resume(f.ctx, name))
	}
	sameSet(t, "topics kept", column[string](f, "SELECT name FROM {schema}.topics WHERE token > 0 OR ttl > '0'"), "with a ttl", "once leased")
}

func TestSnoozesAreNotFailures(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithHealthThreshold(1))
	f.add(topic, append(ownKeys("a", "b", "c"), plain("d")...)...)
	f.failOnce(topic, pgoutbox.Snooze(errors.New("429"), never), "a", "b", "c", "d")

	stats := f.statsOf(topic)
	found := f.awaitStates(topic, pgoutbox.TopicSnoozed)
	equal(t, "severity", found.Severity, pgoutbox.SeverityOK)
	equal(t, "cause", found.Cause, "429")
	mentions(t, errors.New(found.Summary), "3 keys", "1 message")
	equal(t, "snoozed", stats.Snoozed.N, 4)
	equal(t, "stuck", stats.Stuck.N, 0)
	equal(t, "the first key is snoozed", stats.StuckKeys[0].Snoozed, true)
	equal(t, "failing destinations", len(f.Health().Destinations), 0)

	impatient := f.start(pgoutbox.WithBehindAfter(0))
	equal(t, "once it has lasted", impatient.awaitStates(topic, pgoutbox.TopicSnoozed).Severity, pgoutbox.SeverityWarning)

	f.add(topic, ownKeys("bad")...)
	f.failOnce(topic, errBoom, "bad")
	f.awaitStates(topic, pgoutbox.TopicStuck, pgoutbox.TopicSnoozed)
	equal(t, "the key that is listed first", f.statsOf(topic).StuckKeys[0].LastError, "boom")
}

func TestADetachedCallIsShownAsBeingFlushed(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"keyed": "k", "unkeyed": ""} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			before := f.now()
			_, call := f.detachOne(keyed(key, "slow"))
			between(t, "since", f.awaitStates(topic, pgoutbox.TopicSlow).Since, before, f.now())
			stats := f.statsOf(topic)
			equal(t, "detached, ready, delayed and held back", [4]int64{stats.Detached, stats.Ready.N, stats.Delayed.N, stats.HeldBack.N}, [4]int64{1, 1, 0, 0})
			pending, err := f.Peek(f.ctx, pgoutbox.PeekFilter{Topic: topic})
			noError(t, err)
			equal(t, "its state", pending[0].State, pgoutbox.StateReady)

			call.finish(nil)
			f.awaitStates(topic, pgoutbox.TopicHealthy)
		})
	}
}

func TestABacklogIsBehindOnceItHasLasted(t *testing.T) {
	f := setup(t)
	f.drain(topic)
	f.add(topic, plain("a")...)
	sequence(t, "at first", f.states(topic), pgoutbox.TopicHealthy)
	f.exec("UPDATE {schema}.messages SET inserted_at = now() - interval '2 minutes'")
	sequence(t, "later", f.states(topic), pgoutbox.TopicBehind)
	sequence(t, "for a patient client", f.start(pgoutbox.WithBehindAfter(time.Hour)).states(topic), pgoutbox.TopicHealthy)

	_, err := pgoutbox.New(f.ctx, f.pool, pgoutbox.WithBehindAfter(-time.Second))
	isError(t, err, pgoutbox.ErrInvalidOption)
}

func TestTheBacklogOfAKeyThatWasStuckCanBeBehind(t *testing.T) {
	f := setup(t, slowRetry)
	ids := f.add(topic, keyed("k", "bad", "next")...)
	f.failOnce(topic, errBoom, "bad")
	f.exec("UPDATE {schema}.waiting SET queued_at = now() - interval '2 minutes'")
	sequence(t, "while it is stuck", f.states(topic), pgoutbox.TopicStuck)
	noError(t, f.DeleteMessage(f.ctx, topic, ids[0]))
	sequence(t, "once it may go", f.states(topic), pgoutbox.TopicBehind)
}

func TestDelayedMessagesDoNotHideADueOne(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec(`INSERT INTO {schema}.waiting (id, queued_at, due_at, event_id, lane, topic, payload)
		SELECT nextval('{schema}.message_ids'), now(), now() + interval '1 day', gen_random_uuid(), 0, $1, 'x' FROM generate_series(0, 100001)`, topic)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("urgent"), Delay: time.Microsecond, Priority: 1})
	equal(t, "capped", f.statsOf(topic).Delayed.Capped, true)
	sequence(t, "states", f.states(topic), pgoutbox.TopicNoConsumer)
}

func TestOneBacklogAmongThousandsOfTopicsIsCountedInFull(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.addToMany("t.", 2000, "", "x")
	f.fill(topic, "", 900)
	all, err := f.Stats(f.ctx)
	noError(t, err)
	equal(t, "topics", len(all), 2001)
	equal(t, "ready in "+all[0].Topic, all[0].Ready, pgoutbox.Count{N: 900})
}
