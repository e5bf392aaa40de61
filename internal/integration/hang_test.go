package integration

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// hanging is an endpoint that never answers for a payload that starts with "hang".
type hanging struct {
	endpoint
	entered, timeouts atomic.Int64
}

func newHanging() *hanging {
	h := &hanging{}
	h.answer = func(ctx context.Context, m *pgoutbox.Message) error {
		if !startsWith(m, "hang") {
			return nil
		}
		h.entered.Add(1)
		<-ctx.Done()
		h.timeouts.Add(1)
		return ctx.Err()
	}
	return h
}

// timeoutsBefore waits for the payloads, and returns how many calls hung before the last of them was accepted.
func (h *hanging) timeoutsBefore(t *testing.T, want []string) int {
	t.Helper()
	pgtest.Eventually(t, "the healthy messages", func() bool {
		got := slices.Sorted(slices.Values(h.payloads()))
		return !slices.ContainsFunc(want, func(p string) bool { _, ok := slices.BinarySearch(got, p); return !ok })
	})
	calls := h.calls.payloads()
	for !slices.Contains(want, calls[len(calls)-1]) {
		calls = calls[:len(calls)-1]
	}
	return len(withPrefix(calls, "hang"))
}

func TestHangingMessageCostsTheOthersTwoTimeoutsAtMost(t *testing.T) {
	t.Parallel()
	for kind, flusher := range flusherKinds {
		for name, c := range map[string]struct {
			ahead    []pgoutbox.MessageOpts
			messages maker
		}{
			"unkeyed":                {plain("hang"), plain},
			"own keys":               {ownKeys("hang"), ownKeys},
			"in the middle of a key": {oneKey("a1", "a2", "hang", "z1", "z2"), ownKeys},
		} {
			t.Run(kind+", "+name, func(t *testing.T) {
				long.Cases(t, "EachMessage, own keys", "whole batch, unkeyed")
				// The delay is long enough for the healthy batches to go by on a busy machine.
				f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: patience / 4}))
				healthy := numbered("m", 3000)
				f.add(topic, slices.Concat(c.ahead, c.messages(healthy...))...)
				if kind == "whole batch" {
					healthy = healthy[1000-len(c.ahead):] // The others share its flush, and its fate.
				}
				h := newHanging()
				f.AddFlusher(topic, flusher(&h.endpoint))
				f.subscribe(topic, flushTimeout(2*lull))

				atMost(t, "timeouts", h.timeoutsBefore(t, healthy), 2)
				sequence(t, "messages that overtook it in its key", withPrefix(h.payloads(), "z"))
			})
		}
	}
}

func TestHangingMessageIsNotRetriedAheadOfEveryBatch(t *testing.T) {
	t.Parallel()
	for name, messages := range unrelated {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
			healthy := numbered("m", 3000)
			f.add(topic, messages(append([]string{"hang"}, healthy...)...)...)
			h := newHanging()
			f.AddFlusher(topic, h.oneByOne())
			f.subscribe(topic, flushTimeout(4*lull))
			atMost(t, "timeouts", h.timeoutsBefore(t, healthy), 2)
		})
	}
}

func TestMessagesThatSharedAFlushWithAHangingOneArriveInTheEnd(t *testing.T) {
	t.Parallel()
	for kind, flusher := range flusherKinds {
		for name, messages := range keyings {
			t.Run(kind+", "+name, func(t *testing.T) {
				long.Cases(t, "EachMessage, one key", "whole batch, own keys")
				f := setup(t, pgoutbox.WithRetry(retryAtOnce(2)))
				healthy := numbered("m", 11)
				f.add(topic, messages(slices.Insert(slices.Clone(healthy), 5, "hang")...)...)
				h := newHanging()
				f.AddFlusher(topic, flusher(&h.endpoint))
				f.subscribe(topic, flushTimeout(lull))
				f.waitDrained()

				sequence(t, "dead letters", deadPayloads(f.dead(topic)), "hang")
				sameSet(t, "deliveries", h.payloads(), healthy...)
				if name == "one key" {
					inKeyOrder(t, h.messages())
				}
			})
		}
	}
}

func TestHangingTopicDoesNotKeepASmallPoolFromAHealthyOne(t *testing.T) {
	t.Parallel()
	const flushesAtOnce = 3 // A pool of 4 keeps one connection free.
	for kind, flusher := range flusherKinds {
		for _, workers := range []int{3, 24} {
			t.Run(fmt.Sprintf("%s, concurrency %d", kind, workers), func(t *testing.T) {
				long.Cases(t, "whole batch, concurrency 3")
				f := setup(t)
				f.add("hanging", plain(numbered("hang", 5000)...)...)
				consumer := f.withPool(poolSize(4)).start(pgoutbox.WithRetry(pgoutbox.RetryPolicy{}))
				h := newHanging()
				consumer.AddFlusher("hanging", flusher(&h.endpoint))
				timeoutsBefore := make(chan int64, 1)
				consumer.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
					timeoutsBefore <- h.timeouts.Load()
					return nil
				})
				consumer.subscribe(topic)
				consumer.subscribe("hanging", pgoutbox.WithConcurrency(workers), batchesOf(100), flushTimeout(1500*time.Millisecond))
				pgtest.Eventually(t, "flushes to hang", func() bool { return h.entered.Load() >= flushesAtOnce-1 })
				time.Sleep(lull) // It takes what else it can.

				f.add(topic, plain("healthy")...)
				already := h.timeouts.Load()
				atMost(t, "flushes that timed out meanwhile", await(t, "the healthy topic", timeoutsBefore)-already, 2*flushesAtOnce)
			})
		}
	}
}

func TestHealthShowsAFlushThatHasRunHalfItsTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	f := setup(t)
	flush := f.gate(topic)
	f.AddFlusher("patient", flush)
	start := time.Now()
	for name, d := range map[string]time.Duration{topic: timeout, "patient": never} {
		f.add(name, plain("a")...)
		f.subscribe(name, flushTimeout(d))
		await(t, "the flush", flush.entered)
	}

	pgtest.Eventually(t, "health to show the flush", func() bool { return f.Health().Destinations[topic] != nil })
	atLeast(t, "time until it showed", time.Since(start), timeout/2)
	noError(t, f.Health().Destinations["patient"])
	f.readyz(http.StatusOK, topic)

	flush.open()
	pgtest.Eventually(t, "health to clear", func() bool { return len(f.Health().Destinations) == 0 })
}
