package integration

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestDetachedSuccessIsArchivedAndObservedOnce(t *testing.T) {
	events := &eventLog{}
	f := setup(t, pgoutbox.WithObserver(events), pgoutbox.WithTopicArchive(topic, never), pgoutbox.WithHealthThreshold(1))
	_, call := f.detachOne(slices.Concat(oneKey("slow", "next"), ownKeys("quick")))
	events.waitFor(t, pgoutbox.EventDelivered, 1)
	equal(t, "archived while it runs", f.archived(pgoutbox.ReplayFilter{Topic: topic}), 1)
	noError(t, f.Health().Destinations[topic])

	call.finish(nil)
	events.waitFor(t, pgoutbox.EventDelivered, 3)
	sameSet(t, "archive", column[string](f, "SELECT convert_from(payload, 'UTF8') FROM {schema}.archive"), "slow", "next", "quick")
	equal(t, "failures observed", events.total(pgoutbox.EventFailed), 0)
	equal(t, "pending", f.pending(), 0)
}

func TestDetachedFailureWaitsAndIsRetried(t *testing.T) {
	t.Parallel()
	var nilPointer *statusError
	for name, c := range map[string]struct {
		result    func() error
		key, text string
		attempts  int
	}{
		"error":          {func() error { return errBoom }, "k", "boom", 1},
		"error, unkeyed": {func() error { return errBoom }, "", "boom", 1},
		"panic":          {func() error { panic("kaput") }, "k", "kaput", 1},
		"nil pointer":    {func() error { return nilPointer }, "", "nil", 1},
		"Snooze":         {func() error { return pgoutbox.Snooze(errBoom, never) }, "k", "boom", 0},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "Snooze")
			events := &eventLog{}
			f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithObserver(events))
			e, call := f.detachOne(slices.Concat(keyed(c.key, "slow"), ownKeys("quick")))
			f.waitPending(1)
			call.result <- c.result
			pgtest.Eventually(t, "the result to be stored", func() bool { return f.rows("calls") == 0 })

			waiting := f.peekAt(pgoutbox.PeekFilter{Topic: topic})[0]
			equal(t, "state", waiting.State, pgoutbox.StateRetrying)
			equal(t, "attempts", waiting.Attempts, c.attempts)
			mentions(t, errors.New(waiting.LastError), c.text)
			quiet(t, "early retry", e.started)

			f.retryNow(c.key)
			retry := e.next()
			equal(t, "attempts before the retry", retry.msg.Attempts, c.attempts)
			retry.finish(nil)
			events.waitFor(t, pgoutbox.EventDelivered, 2)
			events.waitFor(t, pgoutbox.EventFailed, c.attempts)
			equal(t, "failures observed", events.total(pgoutbox.EventFailed), c.attempts) // A snooze is none.
		})
	}
}

func TestDetachedFailureCanMakeADeadLetter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cause error
		calls int
	}{"Permanent": {pgoutbox.Permanent(errBoom), 1}, "out of attempts": {errBoom, 3}} {
		t.Run(name, func(t *testing.T) {
			events := &eventLog{}
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(3)), pgoutbox.WithObserver(events))
			e, call := f.detachOne(oneKey("slow", "next"))
			call.finish(c.cause)
			for range c.calls - 1 {
				call = e.next()
				time.Sleep(3 * tick) // The retry is slow too.
				call.finish(c.cause)
			}
			f.waitDrained()

			dead := f.dead(topic)
			sequence(t, "dead letters", deadPayloads(dead), "slow")
			equal(t, "attempts", dead[0].Attempts, c.calls)
			sequence(t, "calls", e.calls.payloads(), append(slices.Repeat([]string{"slow"}, c.calls), "next")...)
			events.waitFor(t, pgoutbox.EventDead, 1)
		})
	}
}

func TestDetachedUnavailableCostsNoAttempt(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
	e, call := f.detachOne(oneKey("slow", "next"))
	call.finish(pgoutbox.Unavailable(errBoom))
	again := e.next()
	equal(t, "attempts", again.msg.Attempts, 0)
	again.finish(nil)
	sequence(t, "deliveries", e.wait(t, 2), "slow", "next")
}

func TestDetachedCallEndsAtTheFlushTimeout(t *testing.T) {
	const timeout = time.Second
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, slices.Concat(oneKey("slow", "next"), ownKeys("quick"))...)
	ended, detached := make(chan error, 1), make(chan struct{})
	release := sync.OnceFunc(func() { close(detached) })
	defer release()
	e := &endpoint{answer: func(ctx context.Context, m *pgoutbox.Message) error {
		if !startsWith(m, "slow") || m.Attempts > 0 {
			return nil
		}
		<-detached // Or a batch that had only timed out would pass for one that went on.
		<-ctx.Done()
		ended <- ctx.Err()
		return ctx.Err()
	}}
	f.AddFlusher(topic, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(tick)))
	start := time.Now()
	f.subscribe(topic, flushTimeout(timeout))
	f.waitPending(2)
	release()
	isError(t, await(t, "the call to end", ended), context.DeadlineExceeded)
	atLeast(t, "time that it was given", time.Since(start), timeout)

	pgtest.Eventually(t, "the attempt to be charged", func() bool { return f.peekAt(pgoutbox.PeekFilter{Topic: topic})[0].Attempts == 1 })
	f.retryNow("k")
	sequence(t, "deliveries", e.wait(t, 3), "quick", "slow", "next")
}
