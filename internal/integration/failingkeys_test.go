package integration

import (
	"context"
	"flag"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestHealthyKeyPassesTheBacklogsOfFailingKeys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy          pgoutbox.RetryPolicy
		each, batchSize int
		// mostCalls leaves room for a share of retries, where any can fall due on the way.
		mostCalls int
	}{
		"no retry is due":               {retryLater, 1000, 1000, 5},
		"default policy":                {pgoutbox.RetryPolicy{}, 1000, 1000, 50},
		"retries are always due":        {retryAtOnce(-1), 1000, 1000, 50},
		"batches of 1, no retry is due": {retryLater, 1, 1, 5},
		"batches of 1, default policy":  {pgoutbox.RetryPolicy{}, 1, 1, 15},
		"batches of 1, always due":      {retryAtOnce(-1), 1, 1, 15},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "default policy", "batches of 1, default policy")
			f := setup(t, pgoutbox.WithRetry(c.policy))
			for _, key := range numbered("bad", 5) {
				f.clone(f.add(topic, ownKeys(key)...)[0], c.each-1)
			}
			f.add(topic, keyed("healthy", "first")...)
			e := rejecting(errBoom)
			f.AddFlusher(topic, e.oneByOne())
			f.subscribe(topic, batchesOf(c.batchSize))
			atMost(t, "failed calls on the way", len(e.callsBefore(t, "first")), c.mostCalls)

			f.add(topic, keyed("healthy", "second")...)
			sequence(t, "deliveries", e.wait(t, 2), "first", "second")
		})
	}
}

// Each of these passes delivers nothing. A topic that backed off after each would outlast the test's patience.
func TestNamedFailuresDoNotBackTheTopicOff(t *testing.T) {
	t.Parallel()
	for name, messages := range unrelated {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			bad := numbered("bad", 60)
			f.add(topic, messages(append(bad, "healthy")...)...)
			e := rejecting(errBoom)
			f.AddFlusher(topic, e.oneByOne())
			f.subscribe(topic, batchesOf(2))
			sameSet(t, "calls on the way", e.callsBefore(t, "healthy"), bad...)
		})
	}
}

var failingKeys = flag.Int("failing.keys", 20_000, "how many keys fail ahead of a healthy one, in the largest such test")

func TestEachFailingKeyIsTriedOnceOnTheWayToAHealthyOne(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy          pgoutbox.RetryPolicy
		keys, mostCalls int
	}{
		"more than a batch": {retryLater, 1100, 1100},
		// Retries fall due on the way here, and a trickle of them is allowed.
		"many batches": {pgoutbox.RetryPolicy{}, *failingKeys, *failingKeys + 50*smallProbe},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "more than a batch")
			f := setup(t, pgoutbox.WithRetry(c.policy))
			f.add(topic, ownKeys(append(numbered("bad", c.keys), "healthy")...)...)
			var failed atomic.Int64
			failedBefore := make(chan int64, 1)
			f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
				if m.Key == "healthy" {
					failedBefore <- failed.Load()
					return nil
				}
				failed.Add(1)
				return errBoom
			}))
			f.subscribe(topic)
			atMost(t, "failed calls on the way", int(await(t, "the healthy message", failedBefore)), c.mostCalls)
		})
	}
}

func TestOutageOfNamedFailuresCostsOneCallEachAndThenATrickle(t *testing.T) {
	t.Parallel()
	for name, messages := range unrelated {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: time.Millisecond, MaxDelay: time.Second}))
			all := numbered("m", 2000)
			f.add(topic, messages(all...)...)
			down := &destination{cause: errBoom}
			batches := f.logBatches(pgoutbox.EachMessage(down.send))
			start := time.Now()
			f.subscribe(topic, batchesOf(500))
			batches.waitMore(t, 12)
			time.Sleep(lull)

			// The wait between probes doubles from a millisecond to a second, in ten steps.
			calls, probes := int(down.calls.Load()), 15+int(time.Since(start).Seconds())
			atLeast(t, "failed calls", calls, len(all))
			atMost(t, "failed calls", calls, len(all)+probes*smallProbe)
			down.up.Store(true)
			sameSet(t, "deliveries", down.wait(t, len(all)), all...)
		})
	}
}

// smallProbe is the most retries that one step of an outage may try.
const smallProbe = 32

func TestLoneBadMessageDiesAfterExactlyItsAttempts(t *testing.T) {
	t.Parallel()
	for kind, flusher := range flusherKinds {
		for name, c := range map[string]struct {
			messages maker
			grace    time.Duration
		}{"unkeyed, no grace": {plain, 0}, "keyed, with grace": {ownKeys, never}} {
			t.Run(kind+", "+name, func(t *testing.T) {
				long.Cases(t, "EachMessage, keyed, with grace")
				policy := retryAtOnce(4)
				policy.OutageGrace = c.grace
				f := setup(t, pgoutbox.WithRetry(policy))
				f.add(topic, c.messages("bad")...)
				e := rejecting(errBoom)
				f.AddFlusher(topic, flusher(e))
				f.subscribe(topic)
				f.waitDrained()

				var attempts []int
				for _, m := range e.calls.messages() {
					attempts = append(attempts, m.Attempts)
				}
				sequence(t, "attempts before each call", attempts, 0, 1, 2, 3)
				dead := f.dead(topic)
				sequence(t, "dead letters", deadPayloads(dead), "bad")
				equal(t, "attempts", dead[0].Attempts, 4)
			})
		}
	}
}
