package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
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

func TestOneBadMessageIsAStuckKeyAndThenADeadLetter(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1), pgoutbox.WithTopicRetry(topic, pgoutbox.RetryPolicy{MaxAttempts: 6, BaseDelay: never, MaxDelay: never}))
	f.AddFlusher(topic, failingWith(errBoom))
	f.add(topic, keyed("k", "bad")...)
	for range 5 {
		_, err := f.ProcessMessages(f.ctx, topic)
		isError(t, err, errBoom)
		sequence(t, "while it is retried", f.states(topic), pgoutbox.TopicStuck)
		equal(t, "failing destinations", len(f.Health().Destinations), 0)
		_, err = f.RetryNow(f.ctx, topic, "k")
		noError(t, err)
	}
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)

	stats := f.statsOf(topic)
	sequence(t, "once it is dead", f.states(topic), pgoutbox.TopicDeadLetters)
	equal(t, "the cause", stats.Findings[0].Cause, "boom")
	equal(t, "since", stats.Findings[0].Since, f.dead(topic)[0].DeadAt)
	equal(t, "the consumer's error", stats.Consumers[0].LastError, "")
	equal(t, "failing destinations", len(f.Health().Destinations), 0)
}

func TestKeysThatFailedBesideHealthyOnesAreOnlyStuck(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithHealthThreshold(1))
	bad := numbered("bad", 5)
	f.add(topic, ownKeys(append(bad, "good")...)...)
	for range 3 {
		f.failOnce(topic, errBoom, bad...)
		sequence(t, "states", f.states(topic), pgoutbox.TopicStuck)
		equal(t, "failing destinations", len(f.Health().Destinations), 0)
		_, err := f.RetryAll(f.ctx, topic)
		noError(t, err)
	}
}

func TestADestinationThatRefusesEverythingIsFailing(t *testing.T) {
	f := setup(t)
	var refuse atomic.Bool
	refuse.Store(true)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		if refuse.Load() {
			return pgoutbox.Permanent(errBoom)
		}
		return nil
	}))
	f.subscribe(topic)
	for i := range 5 {
		f.add(topic, plain("refused")...)
		pgtest.Eventually(t, "a dead letter", func() bool { return f.rows("dead") == i+1 })
		if i < 2 {
			f.awaitStates(topic, pgoutbox.TopicDeadLetters)
		}
	}
	found := f.awaitStates(topic, pgoutbox.TopicFailing, pgoutbox.TopicDeadLetters)
	mentions(t, errors.New(found.Cause), "boom")
	pgtest.Eventually(t, "health and the consumer to agree", func() bool {
		return f.Health().Findings[topic].State == pgoutbox.TopicFailing && !f.statsOf(topic).Consumers[0].FailingSince.IsZero()
	})

	f.exec("UPDATE {schema}.troubles SET failed_at = failed_at - interval '16 minutes'")
	sequence(t, "long after the last refusal", f.states(topic), pgoutbox.TopicDeadLetters)
	equal(t, "the consumer's error by then", f.statsOf(topic).Consumers[0].LastError, "")
	f.exec("UPDATE {schema}.troubles SET failed_at = now()")

	refuse.Store(false)
	f.add(topic, plain("accepted")...)
	f.awaitStates(topic, pgoutbox.TopicDeadLetters)
	pgtest.Eventually(t, "health to clear", func() bool { return len(f.Health().Destinations) == 0 })
}

func TestAnOutageKeepsItsStartAcrossARestart(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]error{"unavailable": pgoutbox.Unavailable(errBoom), "plain errors": errBoom} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.add(topic, ownKeys("a", "b", "c")...)
			fail := func() *fixture {
				relay := f.start(slowRetry, pgoutbox.WithHealthThreshold(1))
				relay.AddFlusher(topic, failingWith(cause))
				_, err := relay.ProcessMessages(f.ctx, topic)
				isError(t, err, errBoom)
				equal(t, "its health", relay.Health().Findings[topic].State, pgoutbox.TopicFailing)
				return relay
			}
			noError(t, fail().Close(f.ctx))
			f.exec("UPDATE {schema}.troubles SET failing_since = failing_since - interval '8 minutes'")
			sequence(t, "between the two", f.states(topic)[:2], pgoutbox.TopicNoConsumer, pgoutbox.TopicFailing)
			since := f.statsOf(topic).Findings[1].Since
			equal(t, "failing for", f.now().Sub(since).Round(2*time.Minute), 8*time.Minute)

			_, err := f.RetryAll(f.ctx, topic)
			noError(t, err)
			relay := fail()
			pgtest.Eventually(t, "the new consumer to show the old start", func() bool { return f.statsOf(topic).Consumers[0].FailingSince.Equal(since) })
			found := f.statsOf(topic).Findings[0]
			equal(t, "state", found.State, pgoutbox.TopicFailing)
			equal(t, "since", found.Since, since)

			// A client that never saw the outage ends it.
			noError(t, relay.Close(f.ctx))
			_, err = f.RetryAll(f.ctx, topic)
			noError(t, err)
			equal(t, "delivered", len(f.drain(topic)), 3)
			f.add(topic, plain("next")...)
			sequence(t, "afterwards", f.states(topic), pgoutbox.TopicHealthy)
		})
	}
}

func TestAnOutageEndsWhenNothingIsLeftToFail(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithHealthThreshold(1))
	f.add(topic, plain("a")...)
	f.AddFlusher(topic, failingWith(pgoutbox.Unavailable(errBoom)))
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "states", f.states(topic), pgoutbox.TopicFailing)

	_, err = f.Purge(f.ctx, topic)
	noError(t, err)
	sequence(t, "after a purge", f.states(topic), pgoutbox.TopicHealthy)
	f.process(topic)
	equal(t, "failing destinations", len(f.Health().Destinations), 0)

	f.add(topic, keyed("k", "bad")...)
	f.failOnce(topic, errBoom, "bad")
	f.awaitStates(topic, pgoutbox.TopicStuck)
}

func TestAConsumerThatFailsBesideAHealthyOneIsNamed(t *testing.T) {
	f := setup(t)
	broken := f.start()
	broken.AddFlusher(topic, failingWith(pgoutbox.Unavailable(errBoom)))
	f.add(topic, plain("a")...)
	_, err := broken.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	f.drain(topic)

	f.add(topic, plain("b")...)
	mentions(t, errors.New(f.awaitStates(topic, pgoutbox.TopicFailing).Summary), "the consumer on "+f.statsOf(topic).Consumers[0].Host)
}

func TestAnExclusiveTopicThatWaitsBehindOneMessageIsFailing(t *testing.T) {
	f := setup(t, slowRetry, pgoutbox.WithHealthThreshold(1))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("bad")...)
	f.failOnce(topic, errBoom, "bad")
	sequence(t, "alone", f.states(topic), pgoutbox.TopicStuck)

	f.add(topic, plain("next")...)
	f.process(topic)
	equal(t, "the cause", f.awaitStates(topic, pgoutbox.TopicFailing, pgoutbox.TopicStuck).Cause, "boom")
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

func TestEveryTopicOfAPatternIsFailingWhileItsDestinationIsDown(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1))
	f.addToMany("t.", 200, "", "x")
	f.add("t.excepted", plain("x")...)
	var down atomic.Bool
	down.Store(true)
	f.subscribePattern("t.*", pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		if down.Load() {
			return pgoutbox.Unavailable(errBoom)
		}
		return nil
	}), pgoutbox.WithExcept("t.excepted"), batchesOf(10))

	tally := func() map[pgoutbox.TopicState]int {
		all, err := f.Stats(f.ctx)
		noError(t, err)
		states := map[pgoutbox.TopicState]int{}
		for _, s := range all {
			states[s.Findings[0].State]++
		}
		return states
	}
	pgtest.Eventually(t, "every topic to be failing", func() bool { return tally()[pgoutbox.TopicFailing] == 200 })
	sequence(t, "the topic that the pattern leaves alone", f.states("t.excepted"), pgoutbox.TopicNoConsumer)
	equal(t, "the pattern's health", f.Health().Findings["t.*"].State, pgoutbox.TopicFailing)

	down.Store(false)
	f.waitPending(1)
	pgtest.Eventually(t, "the outage to be forgotten", func() bool {
		return len(f.Health().Destinations) == 0 && scalar[int](f, "SELECT count(failing_since) FROM {schema}.troubles") == 0
	})
}

func TestOneTenantsOutageIsNotThePatterns(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(2))
	f.add("t.down", plain("x")...)
	f.add("t.up", plain("x")...)
	f.subscribePattern("t.*", pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if slices.Contains(topicsOf(msgs), "t.down") {
			return pgoutbox.Unavailable(errBoom)
		}
		return nil
	}))
	f.waitPending(1)
	f.awaitStates("t.down", pgoutbox.TopicFailing)
	f.awaitStates("t.up", pgoutbox.TopicHealthy)
	pgtest.Eventually(t, "health to name that tenant alone", func() bool {
		found := f.Health().Findings
		return len(found) == 1 && found["t.down"].State == pgoutbox.TopicFailing
	})
}

func TestHealthTellsOfAContextThatHasEnded(t *testing.T) {
	f := setup(t)
	ctx, cancel := context.WithCancel(f.ctx)
	client, err := pgoutbox.New(ctx, f.pool, pgoutbox.WithSchema(f.schema))
	noError(t, err)
	pubSub, err := pgoutbox.NewPGPubSub(ctx, f.pool)
	noError(t, err)
	listening := f.start(pgoutbox.WithPubSub(pubSub))
	noError(t, errors.Join(client.Health().Err(), listening.Health().Err()))

	cancel()
	mentions(t, client.Health().Err(), "the context given to New has ended")
	listening.readyz(http.StatusServiceUnavailable, "the context given to NewPGPubSub has ended")
	noError(t, client.Close(f.ctx))
	noError(t, client.Health().Err())
}

func TestHealthTellsOfASharedSubscriptionToATopicLeftExclusive(t *testing.T) {
	f := setup(t)
	holder := f.start()
	noError(t, holder.AcquireTopic(f.ctx, topic))
	noError(t, holder.Close(f.ctx))
	f.add(topic, plain("a")...)
	got := f.record(topic)
	f.subscribe(topic)

	pgtest.Eventually(t, "health to tell", func() bool { return f.Health().Findings[topic].State == pgoutbox.TopicNoHolder })
	isError(t, f.Health().Destinations[topic], pgoutbox.ErrExclusiveLeaseRequired)
	f.readyz(http.StatusOK, topic, "exclusive", "make the topic shared")
	sequence(t, "statistics", f.states(topic), pgoutbox.TopicNoHolder)

	noError(t, f.MakeShared(f.ctx, topic))
	got.wait(t, 1)
	pgtest.Eventually(t, "health to clear", func() bool { return len(f.Health().Destinations) == 0 })
}
