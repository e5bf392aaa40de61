package integration

import (
	"context"
	"testing"
	"time"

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
	ttlOf := func(name string) time.Duration {
		return scalar[time.Duration](f, "SELECT ttl FROM {schema}.topics WHERE name = $1", name)
	}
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
	equal(t, "a busy topic's ttl", ttlOf("tenant.a"), 2*time.Hour)
	equal(t, "a paused topic's ttl", ttlOf("tenant.paused"), 2*time.Hour)

	noError(t, f.SetExpiration(f.ctx, "tenant.a", 3*time.Hour))
	f.add("tenant.a", plain("second")...)
	r.wait(t, 2)
	equal(t, "the ttl that an operator set", ttlOf("tenant.a"), 3*time.Hour)
	for _, name := range []string{"tenant.own", "tenant.exclusive", "other"} {
		equal(t, "the ttl of "+name, ttlOf(name), time.Hour)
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
				equal(t, "the attempts of "+name, int(f.dead(name)[0].Attempts), n)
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
