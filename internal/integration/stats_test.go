package integration

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// slowRetry keeps a failed message waiting for as long as a test runs.
var slowRetry = pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: never, MaxDelay: never})

func (f *fixture) statsOf(topic string) pgoutbox.TopicStats {
	f.t.Helper()
	stats, err := f.Stats(f.ctx, topic)
	noError(f.t, err)
	equal(f.t, "topics in the stats", len(stats), 1)
	return stats[0]
}

// stickKey adds messages of one key and fails the first, which then holds back the others.
func (f *fixture) stickKey(key string, payloads ...string) []int64 {
	f.t.Helper()
	ids := f.add(topic, keyed(key, payloads...)...)
	f.failOnce(topic, errBoom, payloads[0])
	return ids
}

func (f *fixture) databaseTime() time.Time {
	f.t.Helper()
	return scalar[time.Time](f, "SELECT clock_timestamp()")
}

func timeBetween(t *testing.T, what string, got, from, to time.Time) {
	t.Helper()
	if got.Before(from) || got.After(to) {
		t.Fatalf("%s: got %v, want %v to %v", what, got, from, to)
	}
}

func TestStatsCountEachState(t *testing.T) {
	f := setup(t, slowRetry)
	f.stickKey("k", "retrying", "held 1", "held 2", "held 3")
	f.add(topic, plain("retrying")...)
	f.failOnce(topic, errBoom, "retrying")
	f.add(topic, plain("dead", "dead", "dead", "dead")...)
	f.failOnce(topic, pgoutbox.Permanent(errBoom), "dead")
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})
	f.add(topic, plain("a", "b", "c")...)
	f.add(topic, keyed("other", "d")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("e"), Priority: 3})
	f.add("mail", plain("elsewhere")...)
	noError(t, f.AddMessages(f.ctx, f.begin(), topic, plain("uncommitted")))

	s := f.statsOf(topic)
	sequence(t, "delayed, retrying, held back, dead and ready", []pgoutbox.Count{s.Delayed, s.Retrying, s.HeldBack, s.Dead, s.Ready},
		pgoutbox.Count{N: 1}, pgoutbox.Count{N: 2}, pgoutbox.Count{N: 3}, pgoutbox.Count{N: 4}, pgoutbox.Count{N: 5})
	equal(t, "a count's text", s.Ready.String(), "5")
}

func TestStatsListEveryKnownTopicByName(t *testing.T) {
	f := setup(t)
	names := func(topics ...string) (names []string) {
		stats, err := f.Stats(f.ctx, topics...)
		noError(t, err)
		for _, s := range stats {
			names = append(names, s.Topic)
		}
		return names
	}
	sequence(t, "topics of a new outbox", names())

	f.add("ready", plain("a")...)
	f.add("delayed", pgoutbox.MessageOpts{Payload: []byte("a"), Delay: never})
	noError(t, f.DeadLetter(f.ctx, "dead", f.add("dead", plain("a")...)[0], "why"))
	noError(t, f.Pause(f.ctx, "paused"))
	f.record("subscribed")
	f.subscribe("subscribed")
	pgtest.Eventually(t, "the subscriber to show", func() bool { return len(names()) == 5 })

	sequence(t, "all topics", names(), "dead", "delayed", "paused", "ready", "subscribed")
	sequence(t, "named topics", names("ready", "unused"), "ready", "unused")
	_, err := f.Stats(f.ctx, "nul\x00")
	isError(t, err, pgoutbox.ErrInvalidTopic)
}

func TestStatsSayWhenACountIsCapped(t *testing.T) {
	f := setup(t)
	f.fill(topic, "", 100_010)
	s := f.statsOf(topic)
	equal(t, "ready", s.Ready, pgoutbox.Count{N: 100_000, Capped: true})
	equal(t, "its text", s.Ready.String(), "100000+")
	equal(t, "dead", s.Dead, pgoutbox.Count{})

	pending, err := f.CountPending(f.ctx, topic)
	noError(t, err)
	equal(t, "the exact count", pending, 100_010)
}

func TestStatsAgeIsThatOfTheOldestReadyMessage(t *testing.T) {
	f := setup(t)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})
	equal(t, "age with nothing ready", f.statsOf(topic).OldestReadyAge, 0)

	before := f.databaseTime()
	f.add(topic, keyed("k", "oldest")...)
	after := f.databaseTime()
	f.add(topic, plain("newer")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("first in line"), Priority: 3})

	asked := f.databaseTime()
	age := f.statsOf(topic).OldestReadyAge
	if least, most := asked.Sub(after), f.databaseTime().Sub(before); age < least || age > most {
		t.Fatalf("age: got %v, want %v to %v", age, least, most)
	}
}

func TestStatsDescribeAStuckKey(t *testing.T) {
	f := setup(t, slowRetry)
	f.add(topic, plain("unkeyed")...)
	f.failOnce(topic, errBoom, "unkeyed")
	before := f.databaseTime()
	ids := f.stickKey("k", "a", "b")
	stuck := f.databaseTime()
	_, err := f.RetryNow(f.ctx, topic, "k")
	noError(t, err)
	f.failOnce(topic, errors.New("still broken"), "a")

	keys := f.statsOf(topic).StuckKeys
	equal(t, "stuck keys", len(keys), 1)
	got := keys[0]
	equal(t, "stuck key", got, pgoutbox.StuckKey{Key: "k", MessageID: ids[0], Attempts: 2, LastError: "still broken", Since: got.Since, RetryAt: got.RetryAt})
	timeBetween(t, "since", got.Since, before, stuck)
	timeBetween(t, "retry", got.RetryAt, stuck.Add(never/4), f.databaseTime().Add(never))
}

func TestStatsListTheTwentyOldestStuckKeys(t *testing.T) {
	f := setup(t, slowRetry)
	keys := numbered("key", 23)
	for _, key := range keys {
		f.stickKey(key, "a")
	}
	var got []string
	for _, k := range f.statsOf(topic).StuckKeys {
		got = append(got, k.Key)
	}
	sequence(t, "stuck keys", got, keys[:20]...)
}

func TestStatsShowAnExclusiveTopicsHolderAndItsStuckOrder(t *testing.T) {
	f := setup(t, slowRetry)
	observer := f.start()
	equal(t, "exclusive at first", observer.statsOf(topic).Exclusive, false)
	noError(t, f.AcquireTopic(f.ctx, topic))
	ids := f.stickKey("", "a", "b")

	s := observer.statsOf(topic)
	if !s.Exclusive || s.Holder == nil || s.Holder.PID != os.Getpid() || s.Holder.Host == "" {
		t.Fatalf("exclusive %v, holder %+v", s.Exclusive, s.Holder)
	}
	if len(s.StuckKeys) != 1 || s.StuckKeys[0].Key != "" || s.StuckKeys[0].MessageID != ids[0] {
		t.Fatalf("stuck keys: %+v", s.StuckKeys)
	}

	noError(t, f.ReleaseTopic(f.ctx, topic))
	s = observer.statsOf(topic)
	equal(t, "exclusive after the release", s.Exclusive, true)
	equal(t, "holder after the release", s.Holder, nil)
}

func TestStatsShowLiveConsumersAndTheirFailures(t *testing.T) {
	f := setup(t)
	before := f.databaseTime()
	subscriber, poller := f.start(), f.start()
	subscriber.record(topic)
	stop := subscriber.subscribe(topic)
	poller.drain(topic)
	consumers := func(what string, n int, cond func(pgoutbox.Consumer) bool) (first pgoutbox.Consumer) {
		pgtest.Eventually(t, what, func() bool {
			all := f.statsOf(topic).Consumers
			if len(all) > 0 {
				first = all[0]
			}
			return len(all) == n && cond(first)
		})
		return first
	}
	working := func(c pgoutbox.Consumer) bool { return c.LastError == "" && c.FailingSince.IsZero() }

	c := consumers("both consumers", 2, working)
	host, err := os.Hostname()
	noError(t, err)
	equal(t, "host", c.Host, host)
	equal(t, "pid", c.PID, os.Getpid())
	timeBetween(t, "start", c.StartedAt, before, c.SeenAt)
	timeBetween(t, "last heartbeat", c.SeenAt, before, f.databaseTime())

	stop()
	noError(t, subscriber.Close(f.ctx))
	consumers("the closed client to go", 1, working)

	f.add(topic, plain("a")...)
	before = f.databaseTime()
	poller.failOnce(topic, pgoutbox.Unavailable(errBoom), "a")
	c = consumers("the failure", 1, func(c pgoutbox.Consumer) bool { return c.LastError != "" })
	mentions(t, errors.New(c.LastError), "boom")
	timeBetween(t, "failing since", c.FailingSince, before, f.databaseTime())

	poller.drain(topic)
	consumers("the recovery", 1, working)
}

func TestStatsShowTheTTLInForceAndWhatExpired(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenanceInterval(tick), pgoutbox.WithDefaultExpiration(3*time.Hour),
		pgoutbox.WithTopicExpiration("own", time.Hour), pgoutbox.WithTopicExpiration("kept", -1), pgoutbox.WithTopicExpiration(topic, time.Millisecond))
	observer := f.start(pgoutbox.WithMaintenance(false))
	// A default belongs to a client, and shows once that client has a session.
	pgtest.Eventually(t, "the default ttl", func() bool { return observer.statsOf("other").TTL == 3*time.Hour })
	for name, want := range map[string]time.Duration{"own": time.Hour, "kept": 0} {
		equal(t, "ttl of "+name, observer.statsOf(name).TTL, want)
	}
	for _, total := range []int64{2, 4} {
		f.add(topic, plain("a", "b")...)
		f.waitDrained()
		equal(t, "expired", observer.statsOf(topic).Expired, total)
	}
}

func TestHasWorkMeansThatAPassWouldDeliver(t *testing.T) {
	f := setup(t, slowRetry)
	hasWork := func(when string, want bool) {
		t.Helper()
		got, err := f.HasWork(f.ctx, topic)
		noError(t, err)
		equal(t, "work "+when, got, want)
	}
	f.add("mail", plain("a")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: never})
	hasWork("with nothing due", false)

	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("a"), Priority: 2})
	hasWork("with a ready message", true)
	equal(t, "delivered", len(f.drain(topic)), 1)
	hasWork("after a drain", false)

	f.stickKey("k", "a", "b")
	hasWork("with a stuck key", false)
	_, err := f.RetryNow(f.ctx, topic, "k")
	noError(t, err)
	hasWork("with a retry due", true)
}
