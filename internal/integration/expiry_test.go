package integration

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var oftenMaintained = pgoutbox.WithMaintenanceInterval(5 * tick)

func (f *fixture) countPending(topic string) int64 {
	f.t.Helper()
	n, err := f.CountPending(f.ctx, topic)
	noError(f.t, err)
	return n
}

func (f *fixture) countExpired(topic string) int64 {
	f.t.Helper()
	stats, err := f.Stats(f.ctx, topic)
	noError(f.t, err)
	return stats[0].Expired
}

// waitSwept returns once maintenance has been round twice. It needs a default expiration that is short.
func (f *fixture) waitSwept() {
	f.t.Helper()
	for range 2 {
		f.add("zz canary", plain("x")...)
		pgtest.Eventually(f.t, "a maintenance pass", func() bool { return f.countPending("zz canary") == 0 })
	}
}

func TestExpiredMessagesAreCountedAndLogged(t *testing.T) {
	var log syncBuffer
	events := &eventLog{}
	f := setup(t, pgoutbox.WithTopicExpiration(topic, tick), oftenMaintained, pgoutbox.WithLogger(zerolog.New(&log)), pgoutbox.WithObserver(events))
	f.add("kept", plain("x")...)
	f.add(topic, everyKind("d")...)
	events.waitFor(t, pgoutbox.EventExpired, 4)
	equal(t, "expired on record", f.countExpired(topic), 4)
	equal(t, "pending, since it is not due yet", f.countPending(topic), 1)
	equal(t, "pending where nothing expires", f.countPending("kept"), 1)
	equal(t, "dead letters", len(f.dead(topic)), 0)
	pgtest.Eventually(t, "the log entry", func() bool { return strings.Contains(log.String(), "expired") && strings.Contains(log.String(), topic) })
}

func TestMaintenanceFindsAnOldBacklogAndWakesWhenItIsDue(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	start := f.now()
	for _, name := range []string{topic, "undeclared"} {
		f.add(name, append(plain("a"), keyed("k", "b")...)...)
	}
	const ttl = time.Second
	f.start(pgoutbox.WithTopicExpiration(topic, ttl), pgoutbox.WithDefaultExpiration(ttl), pgoutbox.WithMaintenanceInterval(never))
	f.waitDrained()
	if age := f.now().Sub(start); age < ttl {
		t.Errorf("expired after %v", age)
	}
}

func TestClientStartedLastDecidesATopicsExpiration(t *testing.T) {
	f := setup(t, pgoutbox.WithDefaultExpiration(tick), oftenMaintained, pgoutbox.WithTopicExpiration("raised", tick),
		pgoutbox.WithTopicExpiration("lowered", never), pgoutbox.WithTopicExpiration("cleared", never),
		pgoutbox.WithTopicExpiration("unmentioned", never))
	f.waitSwept()
	redeployed := f.start(pgoutbox.WithMaintenance(false), pgoutbox.WithTopicExpiration("raised", time.Hour),
		pgoutbox.WithTopicExpiration("lowered", tick), pgoutbox.WithTopicExpiration("cleared", 0), pgoutbox.WithTopicExpiration("exempt", -1))
	noError(t, redeployed.Close(f.ctx))

	for _, name := range []string{"raised", "lowered", "cleared", "unmentioned", "exempt", "undeclared"} {
		f.add(name, plain("x")...)
	}
	f.waitSwept()
	sameSet(t, "topics that kept their message", column[string](f, "SELECT topic FROM {schema}.messages"), "raised", "unmentioned", "exempt")
}

func TestExpirationCountsFromDueOrRedriven(t *testing.T) {
	const ttl = time.Second
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.bury("redriven", plain("x")...)
	f = f.start(pgoutbox.WithDefaultExpiration(ttl), oftenMaintained)
	start := f.now()
	f.add("delayed", pgoutbox.MessageOpts{Payload: []byte("x"), Delay: ttl})
	f.add("overdue", pgoutbox.MessageOpts{Payload: []byte("x"), DeliverAt: start.Add(-never)})
	expiresAfter := func(topic string, earliest time.Time) {
		t.Helper()
		pgtest.Eventually(t, topic+" to expire", func() bool { return f.countPending(topic) == 0 })
		if early := earliest.Sub(f.now()); early > 0 {
			t.Errorf("%s expired %v early", topic, early)
		}
	}
	expiresAfter("overdue", start.Add(ttl))
	redriven := f.now()
	f.redrive(pgoutbox.DeadFilter{Topic: "redriven"})
	expiresAfter("redriven", redriven.Add(ttl))
	expiresAfter("delayed", start.Add(2*ttl))
}

func TestExpiryOfAFailingMessageReleasesItsKey(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater), oftenMaintained)
	f.add(topic, keyed("k", "head", "held back")...)
	f.failOnce(topic, errBoom, "head")
	f.retryNow("k")
	noError(t, f.SetExpiration(f.ctx, topic, tick))
	f.waitDrained()
	noError(t, f.SetExpiration(f.ctx, topic, -1))
	f.add(topic, keyed("k", "next")...)
	sequence(t, "deliveries", payloads(f.drain(topic)), "next")
	equal(t, "expired", f.countExpired(topic), 2)
}

func TestExpiredMessagesCanBeDeadLettered(t *testing.T) {
	f := setup(t, pgoutbox.WithDeadLetterOnExpiry(topic, true), pgoutbox.WithMaintenance(false))
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("a"), Key: "k"}, pgoutbox.MessageOpts{Payload: []byte("b"), Delay: tick})
	f.add("other", plain("x")...)
	f.start(pgoutbox.WithDefaultExpiration(tick), oftenMaintained)
	f.waitDrained()
	dead := f.dead(topic)
	sequence(t, "dead letters", deadPayloads(dead), "a", "b")
	equal(t, "key", dead[0].Key, "k")
	equal(t, "the cause is given", strings.Contains(dead[0].LastError, "expired"), true)
	equal(t, "dead letters of another topic", len(f.dead("other")), 0)
}

func TestHugeExpiredBacklogIsClearedInBatchesAroundAFlush(t *testing.T) {
	backlog := long.Size(500_000, 50_000)
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.fill(topic, "", backlog+1)
	flush := f.gate(topic)
	done := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	await(t, "the flush", flush.entered)

	var largest atomic.Int64
	events := &eventLog{onEvent: func(e pgoutbox.Event) { largest.Store(max(largest.Load(), int64(e.Count))) }}
	f.withPool(runtimeParam("statement_timeout", "250ms")).start(pgoutbox.WithTopicExpiration(topic, tick), oftenMaintained, pgoutbox.WithObserver(events))
	for share := 1; share <= 5; share++ { // A loaded machine may be slow, but must keep making progress.
		pgtest.Eventually(t, fmt.Sprint(share, " fifths to expire"), func() bool { return events.total(pgoutbox.EventExpired) >= share*backlog/5 })
	}
	equal(t, "expired on record", f.countExpired(topic), int64(backlog))
	equal(t, fmt.Sprint("a batch of ", largest.Load(), " is small"), largest.Load() <= 20_000, true)

	flush.open()
	noError(t, await(t, "the pass", done))
	equal(t, "pending", f.pending(), 0)
}

func TestMaintenanceIsSharedOutAndTakenOver(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	var cutOff atomic.Bool
	first, second := &eventLog{}, &eventLog{}
	opts := []pgoutbox.OutboxOpt{pgoutbox.WithDefaultExpiration(tick), oftenMaintained, pgoutbox.WithLeaseDuration(3 * time.Second)}
	f.withPool(runtimeParam("application_name", f.schema), refusing(&cutOff)).start(append(opts, pgoutbox.WithObserver(first))...)
	t.Cleanup(func() { cutOff.Store(false) })

	topics := numbered("topic", 24)
	added := 0
	// round lets one message of every topic expire, and returns how many each instance saw to.
	round := func() (int, int) {
		a, b := first.total(pgoutbox.EventExpired), second.total(pgoutbox.EventExpired)
		f.exec("SELECT {schema}.add_message(unnest($1::text[]), 'x')", topics)
		added += len(topics)
		pgtest.Eventually(t, "every topic to be maintained", func() bool {
			return first.total(pgoutbox.EventExpired)+second.total(pgoutbox.EventExpired) == added
		})
		return first.total(pgoutbox.EventExpired) - a, second.total(pgoutbox.EventExpired) - b
	}
	round()

	f.start(append(opts, pgoutbox.WithObserver(second))...)
	pgtest.Eventually(t, "each instance to keep a share of its own", func() bool {
		a, b := round()
		again, _ := round()
		return a >= 3 && b >= 3 && again == a
	})

	cutOff.Store(true)
	f.exec("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = $1", f.schema)
	_, b := round()
	equal(t, "topics of the survivor", b, len(topics))
}
