package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var errThrottled = errors.New("429 Too Many Requests")

func TestSnoozedCustomerDelaysNoOtherAndLosesNoAttempt(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1))) // One attempt charged would make a dead letter.
	var lifted atomic.Bool
	e := &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
		if m.Key == "throttled" && !lifted.Load() {
			return pgoutbox.Snooze(errThrottled, tick)
		}
		return nil
	}}
	f.AddFlusher(topic, e.oneByOne())
	f.subscribe(topic)
	throttled, healthy := numbered("t", 8), spread(50, 8)
	for round, payload := range throttled {
		f.add(topic, slices.Concat(keyed("throttled", payload), healthy[50*round:50*(round+1)])...)
		e.wait(t, 50*(round+1))
	}
	pgtest.Eventually(t, "it to be asked again", func() bool { return len(withPrefix(e.calls.payloads(), "t")) >= 3 })

	lifted.Store(true)
	f.waitDrained()
	sequence(t, "dead letters", deadPayloads(f.dead(topic)))
	sequence(t, "the throttled customer's deliveries", withPrefix(e.payloads(), "t"), throttled...)
	equal(t, "deliveries", len(e.messages()), 408)
	inKeyOrder(t, e.messages())
	for _, m := range e.messages() {
		equal(t, "attempts of "+string(m.Payload), m.Attempts, 0)
	}
}

func TestSnoozedKeyShowsItsCauseAndWaitsAsLongEachTime(t *testing.T) {
	t.Parallel()
	cause := pgoutbox.Snooze(errThrottled, never)
	for name, flusher := range map[string]pgoutbox.Flusher{
		"EachMessage": rejecting(cause).oneByOne(),
		"wrapped":     rejecting(fmt.Errorf("post: %w", cause)).oneByOne(),
		"Failures":    failNamed(cause, "bad"),
		"whole batch": rejecting(cause).allOrNothing(),
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "EachMessage")
			// The policy's own delay is longer, and must not apply.
			f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 2, BaseDelay: 10 * never, MaxDelay: 100 * never}))
			ids := f.add(topic, oneKey("bad", "next")...)
			f.AddFlusher(topic, flusher)
			for range 5 {
				before := f.databaseTime()
				_, err := f.ProcessMessages(f.ctx, topic)
				isError(t, err, errThrottled)

				stuck := f.statsOf(topic).StuckKeys
				equal(t, "waiting keys", len(stuck), 1)
				equal(t, "message", stuck[0].MessageID, ids[0])
				equal(t, "attempts", stuck[0].Attempts, 0)
				mentions(t, errors.New(stuck[0].LastError), errThrottled.Error())
				timeBetween(t, "next try", stuck[0].RetryAt, before.Add(never), f.databaseTime().Add(never+never/4))
				sequence(t, "deliveries meanwhile", f.process(topic))
				f.retryNow("k")
			}
			sequence(t, "deliveries", payloads(f.drain(topic)), "bad", "next")
		})
	}
}

// A topic that backed off after each of these passes would outlast the test's patience.
func TestSnoozeDoesNotBackTheTopicOff(t *testing.T) {
	t.Parallel()
	for kind, flusher := range flusherKinds {
		t.Run(kind+", many messages", func(t *testing.T) {
			f := setup(t)
			throttled := numbered("bad", 60)
			f.add(topic, ownKeys(append(throttled, "healthy")...)...)
			e := rejecting(pgoutbox.Snooze(errThrottled, never))
			f.AddFlusher(topic, flusher(e))
			f.subscribe(topic, batchesOf(2))
			sameSet(t, "calls on the way", e.callsBefore(t, "healthy"), throttled...)
			f.waitPending(len(throttled))
		})
		t.Run(kind+", one many times", func(t *testing.T) {
			const times = 30
			f := setup(t)
			f.add(topic, plain("a")...)
			calls := make(chan time.Time, times)
			f.AddFlusher(topic, flusher(&endpoint{answer: func(context.Context, *pgoutbox.Message) error {
				if calls <- time.Now(); len(calls) < times {
					return pgoutbox.Snooze(errThrottled, tick)
				}
				return nil
			}}))
			f.subscribe(topic)
			f.waitDrained()

			equal(t, "calls", len(calls), times)
			for last := <-calls; len(calls) > 0; {
				next := <-calls
				atLeast(t, "wait between calls", next.Sub(last), tick)
				last = next
			}
		})
	}
}

func TestSnoozeOfNilIsNil(t *testing.T) { noError(t, pgoutbox.Snooze(nil, never)) }
