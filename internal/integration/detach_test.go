package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSlowKeysDoNotDelayHealthyOnesOnASmallPool(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{1, 50} {
		t.Run(fmt.Sprint(keys, " slow"), func(t *testing.T) {
			long.Cases(t, "50 slow")
			f := setup(t)
			consumer, waitIdle := f.watchedConsumer()
			e := consumer.slowEndpoint(100)
			consumer.subscribe(topic)

			// No slow call ends while these rounds go by, each with more for every key.
			const rounds, healthyKeys = 5, 40
			healthy := spread(healthyKeys, rounds)
			for round := range rounds {
				var slow []pgoutbox.MessageOpts
				for _, key := range numbered("slow", keys) {
					slow = append(slow, keyed(key, fmt.Sprint(key, "/", round))...)
				}
				f.add(topic, slices.Concat(slow, healthy[round*healthyKeys:][:healthyKeys])...)
				f.waitPending((round + 1) * keys)
			}
			pgtest.Eventually(t, "a call for each slow key", func() bool { return len(e.started) >= keys })
			waitIdle()
			equal(t, "slow calls", len(e.started), keys)
			equal(t, "healthy deliveries", len(e.messages()), len(healthy))

			for range rounds * keys {
				e.next().finish(nil)
			}
			f.waitDrained()
			equal(t, "calls", len(e.calls.messages()), len(healthy)+rounds*keys)
			inKeyOrder(t, e.messages())
		})
	}
}

func TestDetachedCallHoldsBackItsKeyInEveryClient(t *testing.T) {
	f := setup(t)
	e, call := f.detachOne(oneKey("before", "slow", "same batch"))
	f.add(topic, oneKey("added later")...)
	other := f.start(oftenMaintained)
	other.AddFlusher(topic, e.oneByOne())
	other.subscribe(topic)
	quiet(t, "second call", e.started)
	sequence(t, "calls", e.calls.payloads(), "before", "slow")
	equal(t, "pending", f.pending(), 3)

	call.finish(nil)
	f.waitDrained()
	sequence(t, "calls", e.calls.payloads(), "before", "slow", "same batch", "added later")
}

func TestDetachedCallWithNoKeyHoldsBackNothing(t *testing.T) {
	f := setup(t)
	e, call := f.detachOne(plain("slow", "same batch"))
	f.add(topic, plain("added later")...)
	f.waitPending(1)
	call.finish(nil)
	f.waitDrained()
	sameSet(t, "calls", e.calls.payloads(), "slow", "same batch", "added later")
}

func TestDetachedCallsCountAgainstTheConcurrency(t *testing.T) {
	t.Parallel()
	for _, concurrency := range []int{1, 3} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			f := setup(t)
			consumer, waitIdle := f.watchedConsumer()
			e := consumer.slowEndpoint(concurrency)
			all := numbered("slow", concurrency+2)
			f.add(topic, ownKeys(all...)...)
			consumer.subscribe(topic)
			var running []*slowCall
			for range concurrency {
				running = append(running, e.next())
			}
			for range 2 {
				quiet(t, "call beyond the concurrency", e.started)
				waitIdle()
				running[0].finish(nil)
				running = append(running[1:], e.next())
			}
			for _, call := range running {
				call.finish(nil)
			}
			f.waitDrained()
			sameSet(t, "calls", e.calls.payloads(), all...)
		})
	}
}

func TestKeysKnownToBeSlowLeaveAQuarterOfTheConcurrency(t *testing.T) {
	f := setup(t)
	e, keys := f.slowEndpoint(8), numbered("slow", 12)
	f.subscribe(topic)
	f.add(topic, ownKeys(keys...)...)
	for range keys {
		call := e.next()
		f.waitDetached(call)
		time.Sleep(tick) // Its message may have waited before, and the call must count as slow.
		call.finish(nil)
	}
	f.waitDrained()

	f.add(topic, ownKeys(keys...)...)
	pgtest.Eventually(t, "the slow keys to take their share", func() bool { return len(e.started) >= 6 })
	f.add(topic, ownKeys("healthy")...)
	e.waitFor(t, "healthy")
	equal(t, "slow calls at once", len(e.started), 6)

	for range keys {
		e.next().finish(nil)
	}
	f.waitDrained()
}

func TestFunctionThatMayBeDetachedGetsNoTransaction(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	added := make(chan error, 1)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, _ *pgoutbox.Message) error {
		added <- f.AddFromContext(ctx, "audit", plain("copy"))
		return nil
	}, pgoutbox.WithDetachAfter(never)))
	f.subscribe(topic)
	isError(t, await(t, "the call", added), pgoutbox.ErrNoTransaction)
}

func TestNothingIsDetachedInProcessMessagesOrOnAnExclusiveTopic(t *testing.T) {
	t.Parallel()
	for name, consume := range map[string]func(*fixture){
		"ProcessMessages": func(f *fixture) { f.goProcess(topic) },
		"exclusive":       func(f *fixture) { f.subscribe(topic, pgoutbox.WithExclusive()) },
		"acquired": func(f *fixture) {
			noError(f.t, f.AcquireTopic(f.ctx, topic))
			f.subscribe(topic)
		},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "ProcessMessages")
			f := setup(t)
			f.add(topic, ownKeys("quick", "slow")...)
			e := f.slowEndpoint(8)
			consume(f)
			call := e.next()
			time.Sleep(lull)
			sequence(t, "messages", f.peekStates(pgoutbox.PeekFilter{Topic: topic}), "quick: ready", "slow: ready")
			call.finish(nil)
			f.waitDrained()
			sameSet(t, "calls", e.calls.payloads(), "quick", "slow")
		})
	}
}

func TestDetachAfterRefusesBadValues(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	for _, d := range []time.Duration{0, -time.Second} {
		f.AddFlusher(topic, pgoutbox.EachMessage(rejecting(nil).send, pgoutbox.WithDetachAfter(d)))
		_, err := f.ProcessMessages(f.ctx, topic)
		isError(t, err, pgoutbox.ErrInvalidOption)
	}
}

func TestEveryKindOfRetryGetsTurnsWhenPlacesAreScarce(t *testing.T) {
	t.Parallel()
	for _, concurrency := range []int{1, 4} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			f := setup(t)
			// Every call is slow. The snoozed ones are always due, and never go.
			e := &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
				if time.Sleep(2 * tick); startsWith(m, "bad") {
					return pgoutbox.Snooze(errBoom, time.Millisecond)
				}
				return nil
			}}
			f.AddFlusher(topic, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(concurrency), pgoutbox.WithDetachAfter(tick/2)))
			keyed, unkeyed := numbered("bad key", 2*concurrency), numbered("bad", concurrency+1)
			f.add(topic, slices.Concat(ownKeys(keyed...), plain(unkeyed...), spread(3*concurrency, 3))...)
			f.subscribe(topic)
			e.wait(t, 9*concurrency)
			for _, payload := range slices.Concat(keyed, unkeyed) {
				pgtest.Eventually(t, "three calls for "+payload, func() bool { return len(withPrefix(e.calls.payloads(), payload)) >= 3 })
			}
		})
	}
}
