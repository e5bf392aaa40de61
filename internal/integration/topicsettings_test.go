package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestPatternArchivesFromEachTopicsFirstMessage(t *testing.T) {
	f, r := setup(t), &recorder{}
	f.addToMany("tenant.", 100, "", "in a mixed batch")
	f.subscribePattern(tenants, r, pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{Archive: new(time.Hour)}))
	r.wait(t, 100)
	f.add("tenant.late", plain("alone")...)
	r.wait(t, 101)
	f.waitDrained()
	equal(t, "archived", f.rows("archive"), 101)
}

func TestPatternSavesSettingsOnceAndOnlyForItsOwnTopics(t *testing.T) {
	f, r := setup(t), &recorder{}
	for _, name := range []string{"tenant.paused", "tenant.own", "tenant.exclusive", "other"} {
		noError(t, f.SetExpiration(f.ctx, name, time.Hour))
	}
	noError(t, f.Pause(f.ctx, "tenant.paused"))
	noError(t, f.AcquireTopic(f.ctx, "tenant.exclusive"))
	f.record("tenant.own")
	f.add("tenant.exclusive", plain("skipped")...)
	f.add("tenant.a", plain("first")...)

	f.subscribePattern(tenants, r, pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{TTL: new(2 * time.Hour)}))
	r.wait(t, 1)
	equal(t, "a busy topic's ttl", f.ttlOf("tenant.a"), 2*time.Hour)
	equal(t, "a paused topic's ttl", f.ttlOf("tenant.paused"), 2*time.Hour)

	noError(t, f.SetExpiration(f.ctx, "tenant.a", 3*time.Hour))
	f.add("tenant.a", plain("second")...)
	r.wait(t, 2)
	equal(t, "the ttl that an operator set", f.ttlOf("tenant.a"), 3*time.Hour)
	for _, name := range []string{"tenant.own", "tenant.exclusive", "other"} {
		equal(t, "the ttl of "+name, f.ttlOf(name), time.Hour)
	}
}

func TestSubscriptionsTTLExpiresWithoutWaitingForMaintenance(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenanceInterval(never))
	f.record(topic)
	noError(t, f.Pause(f.ctx, topic))
	f.add(topic, plain("late")...)
	f.subscribe(topic, pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{TTL: new(tick), DeadLetterOnExpiry: new(true)}))
	pgtest.Eventually(t, "the dead letter", func() bool { return len(f.dead(topic)) == 1 })
}

func TestSubscriptionsRetryPolicyComesBetweenTheTopicsAndTheClients(t *testing.T) {
	for name, opts := range map[string][]pgoutbox.EachOpt{
		"in the batch": nil,
		"detached":     {pgoutbox.WithDetachAfter(time.Nanosecond), pgoutbox.WithEachConcurrency(8)},
	} {
		t.Run(name, func(t *testing.T) {
			attempts := func(n int) pgoutbox.RetryPolicy {
				return pgoutbox.RetryPolicy{MaxAttempts: n, BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}
			}
			f := setup(t, pgoutbox.WithRetry(attempts(2)), pgoutbox.WithTopicRetry("tenant.own", attempts(1)))
			failing := pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
				time.Sleep(tick) // A call has to be running to be detached.
				return errBoom
			}, opts...)
			want := map[string]int{"tenant.own": 1, "client": 2, "tenant.a": 3, "named": 4}
			for name := range want {
				f.add(name, plain("bad")...)
			}
			f.AddFlusher("client", failing)
			f.AddFlusher("named", failing)
			f.subscribe("client")
			f.subscribe("named", pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{Retry: new(attempts(4))}))
			f.subscribePattern(tenants, failing, pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{Retry: new(attempts(3))}))
			f.waitDrained()
			for name, n := range want {
				equal(t, "the attempts of "+name, f.dead(name)[0].Attempts, n)
			}
		})
	}
}

func TestBadTopicSettingsAreRefused(t *testing.T) {
	f := setup(t)
	f.record(topic)
	for _, bad := range []pgoutbox.TopicSettings{{Archive: new(-time.Hour)}, {Retry: &pgoutbox.RetryPolicy{BaseDelay: -1}}} {
		isError(t, f.Subscribe(f.ctx, topic, pgoutbox.WithTopicSettings(bad)), pgoutbox.ErrInvalidOption)
	}
}

func (f *fixture) ttlOf(name string) time.Duration {
	f.t.Helper()
	return scalar[time.Duration](f, "SELECT coalesce(max(ttl), '0') FROM {schema}.topics WHERE name = $1", name)
}

func (f *fixture) waitForTTL(name string, ttl time.Duration) {
	f.t.Helper()
	pgtest.Eventually(f.t, fmt.Sprintf("a ttl of %v for %s", ttl, name), func() bool { return f.ttlOf(name) == ttl })
}

func withTTL(ttl time.Duration) pgoutbox.SubscribeOpt {
	return pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{TTL: &ttl})
}

func TestStandbySavesItsSettingsAtItsStartAndNotAtATakeover(t *testing.T) {
	holder := setup(t)
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	standby := holder.start()
	r := standby.record(topic)
	standby.subscribe(topic, pgoutbox.WithExclusive(), withTTL(time.Hour))
	standby.waitForTTL(topic, time.Hour)

	noError(t, holder.SetExpiration(holder.ctx, topic, 2*time.Hour))
	noError(t, holder.ReleaseTopic(holder.ctx, topic))
	holder.add(topic, plain("m")...)
	r.wait(t, 1)
	equal(t, "the ttl", standby.ttlOf(topic), 2*time.Hour)
}

func TestTopicThatComesBackToAPatternGetsItsSettingsAgain(t *testing.T) {
	// Each takes the topic away with a ttl of its own, and returns how to give it back.
	for name, takeAway := range map[string]func(f *fixture) (giveBack func()){
		"from its own flusher": func(f *fixture) func() {
			f.record("tenant.a")
			stop := f.subscribe("tenant.a", withTTL(2*time.Hour))
			return func() { stop(); f.AddFlusher("tenant.a", nil) }
		},
		"from a longer pattern": func(f *fixture) func() {
			return f.subscribePattern("tenant.a*", &recorder{}, withTTL(2*time.Hour))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			noError(t, f.Pause(f.ctx, "tenant.a"))
			f.subscribePattern(tenants, &recorder{}, withTTL(time.Hour), pgoutbox.WithPollInterval(never))
			f.waitForTTL("tenant.a", time.Hour)
			giveBack := takeAway(f)
			f.waitForTTL("tenant.a", 2*time.Hour)
			giveBack()
			f.waitForTTL("tenant.a", time.Hour)
		})
	}
}

func TestExclusiveTopicGetsAPatternsSettingsOnceItIsShared(t *testing.T) {
	var log syncBuffer
	f, r := withoutClient(t), &recorder{}
	pubsub, _ := f.pgPubSub()
	f = f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithLogger(zerolog.New(&log)))
	noError(t, f.AcquireTopic(f.ctx, "tenant.a"))
	f.add("tenant.first", plain("first")...)
	f.subscribePattern(tenants, r, withTTL(time.Hour), pgoutbox.WithPollInterval(never))
	r.wait(t, 1) // The poll is over, so a pass is what finds the topic exclusive.
	f.add("tenant.a", plain("skipped")...)
	pgtest.Eventually(t, "the topic to be skipped", func() bool { return strings.Contains(log.String(), "the pattern skips it") })
	equal(t, "the exclusive topic's ttl", f.ttlOf("tenant.a"), 0)

	noError(t, f.ReleaseTopic(f.ctx, "tenant.a"))
	noError(t, f.MakeShared(f.ctx, "tenant.a"))
	pgtest.Eventually(t, "a delivery", func() bool { f.add("tenant.a", plain("again")...); return len(r.messages()) > 1 })
	equal(t, "its ttl once shared", f.ttlOf("tenant.a"), time.Hour)
}

func TestPatternsLateSaveDoesNotOverwriteThatOfTheTopicsOwnSubscription(t *testing.T) {
	saving := newStop()
	f := withoutClient(t, saving.beforeSending(t.Context(), "name: SetTopics")).start()
	f.add("tenant.a", plain("m")...)
	saving.armed.Store(true)
	stopPattern := f.subscribePattern(tenants, &recorder{}, withTTL(time.Hour))
	await(t, "the pattern's save", saving.reached)

	g := f.gate("tenant.a")
	f.subscribe("tenant.a", withTTL(2*time.Hour))
	quiet(t, "a flush before the settings are saved", g.entered)
	close(saving.resume)
	await(t, "the flush", g.entered)
	stopPattern()
	equal(t, "the ttl", f.ttlOf("tenant.a"), 2*time.Hour)
}
