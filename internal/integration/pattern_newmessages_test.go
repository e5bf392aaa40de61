package integration

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestNewMessagesOfATopicWithOneBadKeyDoNotWaitWithTheRetries(t *testing.T) {
	const failing, victim, byteCap = 200, "tenant.victim", 1000
	for name, c := range map[string]struct{ before, add func(f, consumer *fixture) }{
		"nothing unusual": {add: func(f, _ *fixture) { f.add(victim, plain("healthy")...) }},
		"another client once had its message": {
			before: func(f, consumer *fixture) {
				f.add(victim, plain("taken")...)
				g := f.gate(victim)
				done := f.goProcess(victim)
				await(f.t, "the other client's flush", g.entered)
				noError(f.t, consumer.Resume(f.ctx, victim))
				time.Sleep(lull) // for a pass that finds it locked
				g.open()
				noError(f.t, await(f.t, "the other client's pass", done))
			},
			add: func(f, _ *fixture) { f.add(victim, plain("healthy")...) },
		},
		"another topic's message fills the batch": {add: func(f, consumer *fixture) {
			f.add("tenant.large", plain(strings.Repeat("x", byteCap))...)
			noError(f.t, consumer.Resume(f.ctx, "tenant.large"))
			f.add(victim, plain("healthy")...)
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
			f, e, hold := setup(t), rejecting(errBoom), newStop()
			var flushes batchLog
			var healthyAt atomic.Int64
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
			if c.before != nil {
				c.before(f, consumer)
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
			atMost(t, "flushes that went first", int(healthyAt.Load())-before-1, 7)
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
