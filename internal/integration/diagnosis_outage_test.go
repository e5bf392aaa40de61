package integration

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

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

func TestAnOutageWhoseMessagesAreGoneIsHistory(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]error{"purged": pgoutbox.Unavailable(errBoom), "refused": pgoutbox.Permanent(errBoom)} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, slowRetry, pgoutbox.WithHealthThreshold(1))
			f.add(topic, plain("a", "b", "c")...)
			earlier := f.start()
			earlier.AddFlusher(topic, failingWith(cause))
			_, err := earlier.ProcessMessages(f.ctx, topic)
			isError(t, err, errBoom)
			noError(t, earlier.Close(f.ctx))
			f.exec(`TRUNCATE {schema}.messages, {schema}.dead;
				UPDATE {schema}.troubles SET failing_since = failing_since - interval '3 days', failed_at = failed_at - interval '3 days'`)

			f.add(topic, keyed("k", "bad")...)
			f.failOnce(topic, errBoom, "bad")
			sequence(t, "with one bad message", f.states(topic), pgoutbox.TopicStuck)
			equal(t, "failing destinations", len(f.Health().Destinations), 0)

			before := f.now().Add(-time.Minute)
			f.add(topic, plain("d")...)
			f.failOnce(topic, pgoutbox.Unavailable(errBoom), "d")
			between(t, "the start of the next outage", f.awaitStates(topic, pgoutbox.TopicFailing, pgoutbox.TopicStuck).Since, before, f.now())
		})
	}
}

func TestAFormerHoldersErrorDoesNotCount(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a")...)
	f.failOnce(topic, pgoutbox.Unavailable(errBoom), "a")
	pgtest.Eventually(t, "its error to be stored", func() bool { return f.statsOf(topic).Holder.LastError != "" })
	noError(t, f.ReleaseTopic(f.ctx, topic))

	next := f.start()
	noError(t, next.AcquireTopic(f.ctx, topic))
	next.drain(topic)
	f.add(topic, plain("b")...)
	sequence(t, "under the next holder", f.states(topic), pgoutbox.TopicHealthy)
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrExclusiveLeaseHeld)
	equal(t, "the former holder's failing destinations", len(f.Health().Destinations), 0)
}

func TestTheFirstReleasesErrorForOneBadMessageIsNoOutage(t *testing.T) {
	f := setup(t, slowRetry)
	f.add(topic, append(keyed("k", "bad", "behind"), plain("unkeyed")...)...)
	f.failOnce(topic, errBoom, "bad", "unkeyed")
	f.exec("UPDATE {schema}.consumers SET last_error = 'boom', failing_since = now()")
	sequence(t, "states", f.states(topic), pgoutbox.TopicStuck, pgoutbox.TopicRetrying)
}
