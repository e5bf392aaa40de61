package integration

import (
	"context"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const sharedTenant = "tenant.a"

var retryEveryTick = pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: tick, MaxDelay: tick}

// subscriptionKinds are the two ways to subscribe to sharedTenant.
var subscriptionKinds = map[string]func(*fixture, pgoutbox.Flusher, ...pgoutbox.SubscribeOpt){
	"plain": func(f *fixture, flusher pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) {
		f.AddFlusher(sharedTenant, flusher)
		f.subscribe(sharedTenant, opts...)
	},
	"pattern": func(f *fixture, flusher pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) {
		f.subscribePattern(tenants, flusher, opts...)
	},
}

func (f *fixture) waitAllDue() {
	f.t.Helper()
	pgtest.Eventually(f.t, "the waiting messages to be due", func() bool {
		return scalar[bool](f, "SELECT bool_and(due_at < now()) FROM {schema}.waiting")
	})
}

func TestARetryDoesNotWaitForADelayedMessageThatAnotherClientHas(t *testing.T) {
	for name, subscribe := range subscriptionKinds {
		t.Run(name, func(t *testing.T) {
			f, retried := setup(t), make(chan struct{}, 1)
			f.add(sharedTenant, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: tick})
			f.waitAllDue()
			other := f.gate(sharedTenant)
			f.goProcess(sharedTenant)
			await(t, "the other client's flush", other.entered)

			f.add(sharedTenant, plain("fails once")...)
			subscribe(f.start(pgoutbox.WithRetry(retryEveryTick)), pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
				if m.Attempts == 0 {
					return errBoom
				}
				retried <- struct{}{}
				return nil
			}))
			await(t, "the retry", retried)
		})
	}
}

func TestLooksAtARetryThatAnotherClientHasBackOff(t *testing.T) {
	for name, subscribe := range subscriptionKinds {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryEveryTick))
			f.add(sharedTenant, plain("bad")...)
			f.failOnce(sharedTenant, errBoom, "bad")
			f.waitAllDue()
			other := f.gate(sharedTenant)
			f.goProcess(sharedTenant)
			await(t, "the other client's flush", other.entered)

			pubsub, _ := f.pgPubSub()
			consumer := f.withPool(poolSize(4)).start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(retryEveryTick))
			subscribe(consumer, &recorder{}, pgoutbox.WithPollInterval(never))
			time.Sleep(4 * lull) // for the backoff to reach its longest
			started, before := time.Now(), consumer.pool.Stat().AcquireCount()
			time.Sleep(4 * lull) // for passes that must not be made
			borrowed := consumer.pool.Stat().AcquireCount() - before
			atMost(t, "connections borrowed per second", float64(borrowed)/time.Since(started).Seconds(), 40)
		})
	}
}

func TestARetryGetsItsTurnAmongNewKeysThatAreAllSlow(t *testing.T) {
	const slow = 60
	for name, c := range map[string]struct{ kind, retryIn string }{
		"plain":                  {"plain", sharedTenant},
		"pattern":                {"pattern", sharedTenant},
		"pattern, another topic": {"pattern", "tenant.b"},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "pattern")
			f := setup(t, pgoutbox.WithRetry(retryLater))
			e := f.slowEndpoint(4)
			f.add(c.retryIn, oneKey("slow retry")...)
			f.failOnce(c.retryIn, errBoom, "slow retry")
			f.add(sharedTenant, ownKeys(numbered("slow", slow)...)...)
			subscriptionKinds[c.kind](f.start(pgoutbox.WithRetry(retryEveryTick)),
				pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(4), pgoutbox.WithDetachAfter(tick)))

			// One call ends at a time, so the others keep the retries' share of the places.
			var running []*slowCall
			first := 0
			for call := e.next(); call.msg.Attempts == 0; call = e.next() {
				f.waitStored(call)
				if first++; first == 4 {
					f.exec("UPDATE {schema}.holds SET due_at = clock_timestamp() WHERE key = 'k'")
				}
				if running = append(running, call); len(running) == 4 {
					running[0].finish(nil)
					running = running[1:]
				}
				if first > slow/2 {
					t.Fatalf("%d new keys went before the retry", first)
				}
			}
		})
	}
}
