package integration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// skippingKeys is the endpoint behind a flusher that goes oldest first, stops a key at its first
// failure, and knows nothing of topics.
func (e *endpoint) skippingKeys() pgoutbox.Flusher {
	return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		stopped := map[string]bool{}
		for _, m := range slices.SortedFunc(slices.Values(msgs), func(a, b *pgoutbox.Message) int { return cmp.Compare(a.ID, b.ID) }) {
			if stopped[m.Key] {
				continue
			}
			if err := e.send(ctx, m); err != nil {
				failures.Add(m, err)
				stopped[m.Key] = true
			}
		}
		return failures.Err()
	})
}

func TestSameKeyInTwoTopicsIsTwoKeys(t *testing.T) {
	renaming := func(next pgoutbox.Flusher) pgoutbox.Flusher {
		return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			for _, m := range msgs {
				m.Topic = "renamed"
			}
			return next.Flush(ctx, msgs)
		})
	}
	for name, flusher := range map[string]func(*endpoint) pgoutbox.Flusher{
		"EachMessage":                   (*endpoint).oneByOne,
		"EachMessage, topics rewritten": func(e *endpoint) pgoutbox.Flusher { return renaming(e.oneByOne()) },
		"a flusher that skips by key":   (*endpoint).skippingKeys,
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "EachMessage")
			f, e := setup(t, pgoutbox.WithRetry(retryLater)), rejecting(errBoom)
			f.add("tenant.a", oneKey("a1", "bad", "a2")...)
			f.add("tenant.b", oneKey("b1", "b2")...)
			f.subscribePattern(tenants, flusher(e))
			f.waitPending(2)
			f.add("tenant.a", oneKey("a3")...)
			f.add("tenant.b", oneKey("b3")...)
			e.waitFor(t, "b3")
			pgtest.Eventually(t, "the held key to be parked", func() bool { return f.rows("waiting") == 3 })
			sequence(t, "calls", e.calls.payloads(), "a1", "bad", "b1", "b2", "b3")
		})
	}
}

func TestAFailureThatNamesNoMessageIsChargedToItsOwnTopicOnly(t *testing.T) {
	f, e := setup(t, pgoutbox.WithRetry(retryLater)), rejecting(errBoom)
	f.addToMany("tenant.", 40, "k", "good")
	f.add("tenant.17", keyed("other", "bad")...)
	var flushes batchLog
	f.subscribePattern(tenants, flushes.around(e.allOrNothing()), pgoutbox.WithPollInterval(never))
	f.waitPending(1)
	equal(t, "deliveries", len(e.messages()), 40)
	for _, m := range e.messages() {
		equal(t, "attempts of "+m.Topic, m.Attempts, 0)
	}
	pgtest.Eventually(t, "the charge", func() bool { return scalar[int](f, "SELECT count(*) FROM {schema}.waiting WHERE attempts = 1") == 1 })
	atMost(t, "flushes, if the topics are tried by halves", len(flushes.sizes()), 20)
}

func TestAnUnavailableTopicBacksOffAlone(t *testing.T) {
	for name, flusher := range flusherKinds {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			var up atomic.Bool
			e := &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
				if m.Topic == "tenant.0" && !up.Load() {
					return pgoutbox.Unavailable(errBoom)
				}
				return nil
			}}
			f.add("tenant.0", oneKey("first", "second")...)
			f.addToMany("tenant.", 10, "k", "good")
			consumer := f.start(pgoutbox.WithHealthThreshold(1))
			consumer.subscribePattern(tenants, flusher(e))
			f.waitPending(2)
			pgtest.Eventually(t, "health to name the topic", func() bool { return consumer.Health().Destinations["tenant.0"] != nil })
			equal(t, "failing topics", len(consumer.Health().Destinations), 1)

			// From now on it shares no batch with the healthy topics.
			for round := range 5 {
				payload := fmt.Sprint("round ", round)
				f.addToMany("tenant.", 10, "k", payload)
				f.waitPending(2)
				equal(t, "calls for "+payload, len(withPrefix(e.calls.payloads(), payload)), 10)
			}
			up.Store(true)
			f.waitDrained()
			sequence(t, "its deliveries", ofTopic(e.messages(), "tenant.0"), "first", "second")
		})
	}
}

func TestAHealthyTopicDoesNotWaitForTheRetriesOfOthers(t *testing.T) {
	const failing = 300
	for name, cause := range map[string]error{"failing keys": errBoom, "unavailable": pgoutbox.Unavailable(errBoom)} {
		t.Run(name, func(t *testing.T) {
			f := setup(t).waking()
			f.addToMany("tenant.", failing, "k", "bad")
			e, hold := rejecting(cause), newStop()
			var flushes batchLog
			var healthyAt atomic.Int64
			pubsub, _ := f.pgPubSub()
			consumer := f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: tick, MaxDelay: tick}))
			consumer.subscribePattern(tenants, flushes.around(pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if hold.pass(ctx); holds(msgs, "healthy") {
					healthyAt.Store(int64(len(flushes.sizes())))
				}
				return e.oneByOne().Flush(ctx, msgs)
			})), pgoutbox.WithPollInterval(never))
			pgtest.Eventually(t, "retries", func() bool { return len(e.calls.messages()) > failing+10 })

			hold.armed.Store(true)
			await(t, "a retry", hold.reached)
			before := len(flushes.sizes())
			f.add("tenant.healthy", plain("healthy")...)
			noError(t, consumer.Resume(f.ctx, "tenant.healthy")) // Its wake-up is heard before it returns.
			close(hold.resume)
			e.waitFor(t, "healthy")
			atMost(t, "flushes that went first", int(healthyAt.Load())-before-1, 3)
		})
	}
}

func TestATopicThatHangsIsKeptOutOfOtherTopicsBatches(t *testing.T) {
	for name, flusher := range flusherKinds {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			var mixedHangs atomic.Int32
			e := &endpoint{answer: func(ctx context.Context, m *pgoutbox.Message) error {
				if m.Topic == "tenant.0" {
					<-ctx.Done()
				}
				return ctx.Err()
			}}
			f.add("tenant.0", plain("hangs")...)
			f.addToMany("tenant.", 20, "", "good")
			f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if !holds(msgs, "hangs") { // It succeeds even if a loaded machine makes it miss the timeout.
					for _, m := range msgs {
						_ = e.send(context.WithoutCancel(ctx), m)
					}
					return nil
				}
				if len(topicsOf(msgs)) > 1 {
					mixedHangs.Add(1)
				}
				return flusher(e).Flush(ctx, msgs)
			}), flushTimeout(2*lull))
			pgtest.Eventually(t, "the first round", func() bool { return f.rows("messages") == 0 })

			f.exec("SELECT {schema}.add_message('tenant.' || n, CASE n WHEN 0 THEN 'hangs' ELSE 'good' END) FROM generate_series(0, 20) n")
			pgtest.Eventually(t, "the second", func() bool { return f.rows("messages") == 0 })
			equal(t, "deliveries", len(e.messages()), 40)
			equal(t, "batches of several topics that hung", mixedHangs.Load(), 1)
		})
	}
}

func TestWritesThroughTxHappenOncePerMessageOfAMixedBatch(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.exec("CREATE TABLE {schema}.effects (topic text)")
	f.addToMany("tenant.", 10, "k", "good")
	f.add("tenant.5", keyed("other", "bad")...)
	f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		for _, m := range msgs {
			if _, err := ctx.Tx().Exec(ctx, f.sql("INSERT INTO {schema}.effects VALUES ($1)"), m.Topic); err != nil {
				return err
			}
		}
		return failNamed(errBoom, "bad")(ctx, msgs)
	}))
	pgtest.Eventually(t, "the messages to be settled", func() bool { return f.rows("messages") == 0 })
	equal(t, "writes", f.rows("effects"), 10)
	equal(t, "topics written for", scalar[int](f, "SELECT count(DISTINCT topic) FROM {schema}.effects"), 10)
	sequence(t, "waiting", column[string](f, "SELECT topic FROM {schema}.waiting"), "tenant.5")
}

func TestASlowCallIsDetachedFromAMixedBatch(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicArchive("tenant.b", never))
	f.add("tenant.a", oneKey("a1")...)
	f.add("tenant.b", oneKey("slow", "b2")...)
	f.add("tenant.c", oneKey("c1")...)
	e := f.slowEndpoint(8)
	f.subscribePattern(tenants, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(tick)))
	call := e.next()
	f.waitDetached(call)
	f.add("tenant.b", oneKey("b3")...)
	f.add("tenant.c", oneKey("c2")...)
	e.waitFor(t, "c2")
	equal(t, "the slow key's deliveries", len(ofTopic(e.messages(), "tenant.b")), 0)

	call.finish(nil)
	f.waitDrained()
	sequence(t, "the slow key's", ofTopic(e.messages(), "tenant.b"), "slow", "b2", "b3")
	equal(t, "calls", len(e.calls.messages()), 6)
	equal(t, "archived", strings.Join(column[string](f, "SELECT topic FROM {schema}.archive"), " "), "tenant.b tenant.b tenant.b")
}

func TestPatternOutlastsAnOutageOfTheDatabase(t *testing.T) {
	f, r := setup(t, pgoutbox.WithHealthThreshold(2), pgoutbox.WithMaintenance(false)), &recorder{}
	f.addToMany("tenant.", 30, "k", "m")
	restore := f.hideTable("troubles") // Claims read it, and polls do not.
	f.subscribePattern(tenants, r)
	pgtest.Eventually(t, "health to show it", func() bool { return f.Health().Consume != nil })
	restore()
	f.waitDrained()
	equal(t, "deliveries", len(r.messages()), 30)
	pgtest.Eventually(t, "health to clear", func() bool { return f.Health().Consume == nil })
}

// A mixed batch is sorted by topic. To send it oldest first keeps every key's order.
func TestAKeySkippedAcrossTopicsComesAgainWhateverTheFlushersOrder(t *testing.T) {
	f, e := setup(t, pgoutbox.WithRetry(retryLater)), rejecting(errBoom)
	f.add("tenant.b", oneKey("bad")...)
	f.add("tenant.a", oneKey("a1")...)
	f.subscribePattern(tenants, e.skippingKeys())
	f.waitPending(1)
	sequence(t, "deliveries", e.payloads(), "a1")
}
