package integration

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var twoTenants = []string{"tenant.a", "tenant.b"}

// failingTenants has an endpoint that fails a bad message, and hangs on its retry. hanging is sent the retry's topic.
func failingTenants(t *testing.T) (f *fixture, e *endpoint, hanging chan string) {
	f, hanging = setup(t, pgoutbox.WithRetry(retryLater)), make(chan string, 8)
	return f, &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
		if !startsWith(m, "bad") {
			return nil
		}
		if m.Attempts > 0 {
			hanging <- m.Topic
			<-t.Context().Done()
		}
		return errBoom
	}}, hanging
}

// failEach gives each of twoTenants a bad message, and waits for it to fail.
func (f *fixture) failEach(keying maker) {
	f.t.Helper()
	for i, name := range twoTenants {
		f.add(name, keying("bad")...)
		pgtest.Eventually(f.t, "its failure", func() bool { return f.rows("waiting") == i+1 })
	}
}

// awaitOneRetry returns the one of twoTenants whose retry waits in line, while the other's hangs.
func (f *fixture) awaitOneRetry(hanging chan string) (other string) {
	f.t.Helper()
	if other = twoTenants[0]; await(f.t, "a retry", hanging) == other {
		other = twoTenants[1]
	}
	quiet(f.t, "second retry", hanging)
	return other
}

func TestRetriesThatHangNeverGetTheLastWorker(t *testing.T) {
	stillServes := func(f *fixture, e *endpoint, hanging chan string) {
		quiet(f.t, "retry on the last worker", hanging)
		f.add("tenant.healthy", plain("healthy")...)
		e.waitFor(f.t, "healthy")
	}

	t.Run("after a restart", func(t *testing.T) {
		f, e, hanging := failingTenants(t)
		stop := f.subscribePattern(tenants, e.oneByOne())
		f.failEach(plain)
		stop()
		f.makeRetriesDue()
		f.start(pgoutbox.WithRetry(retryLater)).subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
	t.Run("after each topic has delivered another message", func(t *testing.T) {
		f, e, hanging := failingTenants(t)
		f.subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		f.failEach(plain)
		for _, name := range twoTenants {
			f.add(name, plain("good")...)
			f.waitPending(len(twoTenants))
		}
		f.makeRetriesDue()
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
	t.Run("in the pass for a new message", func(t *testing.T) {
		f, e, hanging := failingTenants(t)
		f.subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		f.failEach(plain)
		f.makeRetriesDue()
		f.add(f.awaitOneRetry(hanging), plain("good")...)
		stillServes(f, e, hanging)
	})
	t.Run("when the pool has fewer connections than there are workers", func(t *testing.T) {
		f, e, hanging := failingTenants(t)
		f.withPool(poolSize(3)).start(pgoutbox.WithRetry(retryLater)).subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(4))
		f.failEach(plain)
		f.makeRetriesDue()
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
}

func TestNewMessagesOfATopicWithOneBadKeyDoNotWaitWithTheRetries(t *testing.T) {
	const failing, victim, byteCap = 200, "tenant.victim", 1000
	for name, c := range map[string]struct {
		lockedOut bool
		add       func(f, consumer *fixture)
	}{
		"nothing unusual": {add: func(f, _ *fixture) { f.add(victim, plain("healthy")...) }},
		"another client once had its message": {
			lockedOut: true,
			add:       func(f, _ *fixture) { f.add(victim, plain("healthy")...) },
		},
		"another topic's message fills the batch": {add: func(f, consumer *fixture) {
			f.add("tenant.large", plain(strings.Repeat("x", byteCap))...)
			noError(f.t, consumer.Resume(f.ctx, "tenant.large"))
			f.add(victim, plain("healthy")...)
		}},
		"it is delayed": {add: func(f, _ *fixture) {
			f.add(victim, pgoutbox.MessageOpts{Payload: []byte("healthy"), Delay: time.Microsecond})
		}},
		"it has many of a high priority": {add: func(f, consumer *fixture) {
			f.add("tenant.other", plain("other")...)
			noError(f.t, consumer.Resume(f.ctx, "tenant.other"))
			msgs := plain(append(numbered("m", 20), "healthy")...)
			for i := range msgs {
				msgs[i].Priority = 1
			}
			f.add(victim, msgs...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "nothing unusual")
			f, e, hold := setup(t), rejecting(errBoom), newStop()
			var flushes batchLog
			var healthyAt atomic.Int64
			other := f.gate(victim)
			if c.lockedOut {
				f.add(victim, plain("taken")...)
				f.goProcess(victim)
				await(t, "the other client's flush", other.entered)
			}
			f.add(victim, oneKey("bad")...)
			pubsub, _ := f.pgPubSub()
			consumer := f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithTopicRetry(victim, retryLater),
				pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: tick, MaxDelay: tick}))
			consumer.subscribePattern(tenants, flushes.around(pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if hold.pass(ctx); holds(msgs, "healthy") {
					healthyAt.Store(int64(len(flushes.sizes())))
				}
				return e.oneByOne().Flush(ctx, msgs)
			})), pgoutbox.WithPollInterval(never), pgoutbox.WithProcessOpts(pgoutbox.WithBatchBytes(byteCap)))
			pgtest.Eventually(t, "the first failure", func() bool { return f.rows("waiting") == 1 })
			if c.lockedOut {
				time.Sleep(lull) // for a pass that finds it locked
				other.open()
			}
			f.exec("SELECT {schema}.add_message('tenant.' || n, 'bad'::text, key => 'k', channel => $1::text) FROM generate_series(1, $2::int) n", f.schema, failing)
			pgtest.Eventually(t, "retries", func() bool { return len(e.calls.messages()) > failing+20 })

			hold.armed.Store(true)
			await(t, "a retry", hold.reached)
			before := len(flushes.sizes())
			c.add(f, consumer)
			noError(t, consumer.Resume(f.ctx, victim)) // Its wake-up is heard before it returns.
			close(hold.resume)
			e.waitFor(t, "healthy")
			atMost(t, "flushes that went first", int(healthyAt.Load())-before-1, failing/3)
		})
	}
}

func TestMessagesThatAnotherClientHasDoNotUseUpATopicsShare(t *testing.T) {
	const batch, backlog = 8, 2000
	f, r := setup(t), &recorder{}
	f.add("tenant.a", plain(numbered("taken", batch/2)...)...)
	g := f.gate("tenant.a")
	f.goProcess("tenant.a")
	await(t, "the other client's flush", g.entered)
	f.add("tenant.a", oneKey("healthy")...)
	f.fill("tenant.b", "", backlog)

	f.start().subscribePattern(tenants, r, batchesOf(batch))
	pgtest.Eventually(t, "the keyed message", func() bool { return holds(r.messages(), "healthy") })
	for i, payload := range r.payloads() {
		if payload == "healthy" {
			atMost(t, "messages of the backlog that went first", i, backlog/2)
		}
	}
}

func TestARetryGoesOnceAnotherTopicsCallFreesItsPlace(t *testing.T) {
	f := setup(t).waking()
	e, retried := f.slowEndpoint(2), make(chan struct{}, 1)
	pubsub, _ := f.pgPubSub()
	consumer := f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick, MaxDelay: tick}))
	f.add("tenant.a", oneKey("slow")...)
	// Of two places, retries and detached calls get one.
	consumer.subscribePattern(tenants, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		switch {
		case m.Topic == "tenant.a":
		case m.Attempts == 0:
			return errBoom
		default:
			retried <- struct{}{}
		}
		return e.send(ctx, m)
	}, pgoutbox.WithEachConcurrency(2), pgoutbox.WithDetachAfter(lull)), pgoutbox.WithPollInterval(never))
	call := e.next()
	f.waitDetached(call)

	f.add("tenant.b", oneKey("fails once")...)
	pgtest.Eventually(t, "the retry to be due", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.holds WHERE topic = 'tenant.b' AND due_at < now())")
	})
	quiet(t, "retry while its place is taken", retried)
	call.finish(nil)
	await(t, "the retry", retried)
}

func TestSlowKeysOfTwoTopicsTakeTurns(t *testing.T) {
	const each = 20
	f := setup(t)
	e := f.slowEndpoint(2)
	f.add("tenant.a", oneKey(numbered("slow a", each)...)...)
	f.add("tenant.b", oneKey(numbered("slow b", each)...)...)
	f.subscribePattern(tenants, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(2), pgoutbox.WithDetachAfter(tick)),
		pgoutbox.WithPollInterval(never))
	calls := map[string]int{}
	for range each {
		call := e.next()
		f.waitStored(call)
		calls[call.msg.Topic]++
		call.finish(nil)
	}
	atLeast(t, "calls for the topic that got fewer", min(calls["tenant.a"], calls["tenant.b"]), each/4)
}

func TestTheWaitThatOneTenantAsksForIsNotServedByTheRestOfItsBatch(t *testing.T) {
	for name, cause := range map[string]error{"RetryAfter": pgoutbox.RetryAfter(errBoom, never), "Snooze": pgoutbox.Snooze(errBoom, never)} {
		t.Run(name, func(t *testing.T) {
			f, e := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick, MaxDelay: tick})), rejecting(cause)
			f.add("tenant.a", plain("bad")...)
			f.add("tenant.b", plain("healthy")...)
			f.subscribePattern(tenants, e.allOrNothing())
			e.waitFor(t, "healthy")
		})
	}
}
