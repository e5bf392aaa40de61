package integration

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Detached calls, while something else goes wrong.

func TestDetachedCallOutlastsTheContextGivenToNew(t *testing.T) {
	f := setup(t)
	background, stopBackground := context.WithCancel(f.ctx)
	defer stopBackground()
	consumer := *f
	client, err := pgoutbox.New(background, f.pool, pgoutbox.WithSchema(f.schema))
	noError(t, err)
	consumer.Client = client
	call, subscribed := consumer.detachUntilClosed(f.ctx)

	stopBackground() // as a signal does
	closed := async(func() error { return client.Close(f.ctx) })
	quiet(t, "end of the call", call.ctx.Done())
	equal(t, "running calls", f.rows("running_calls"), 1)
	call.finish(nil)
	noError(t, await(t, "Close", closed))
	isError(t, await(t, "Subscribe to return", subscribed), pgoutbox.ErrClosed)
	sequence(t, "left for the next client", payloads(f.drain(topic)), "next")
}

func TestClientThatWasTakenForDeadCancelsItsDetachedCalls(t *testing.T) {
	f := setup(t, pgoutbox.WithLeaseDuration(never))
	e, call := f.detachOne(oneKey("slow", "next"))
	f.exec("DELETE FROM {schema}.sessions") // as another client does when the heartbeat's connection is lost
	await(t, "the call's context to end", call.ctx.Done())
	e.next().finish(nil)
	f.waitDrained()
	sequence(t, "accepted", e.payloads(), "slow", "next")
}

func TestCallIsDetachedOnProbation(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.exec("INSERT INTO {schema}.topics (name, probation) VALUES ($1, 100)", topic)
	e, call := f.detachOne(ownKeys("slow", "healthy"))
	e.waitFor(t, "healthy")
	f.waitPending(1)
	call.finish(nil)
	f.waitDrained()
	equal(t, "suspects", f.rows("suspects"), 0)
}

func TestCallIsDetachedWithNoSession(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec("ALTER TABLE {schema}.sessions ADD CHECK (false)")
	e, call := f.detachOne(slices.Concat(oneKey("slow", "next"), ownKeys("healthy")))
	e.waitFor(t, "healthy")
	// On a busy machine the healthy call may be detached too, for a moment.
	f.until("the slow call to be the only one running", "SELECT count(*) = 1 FROM {schema}.running_calls")
	call.finish(nil)
	f.waitDrained()
	sameSet(t, "calls", e.calls.payloads(), "slow", "healthy", "next")
}

func TestCallThatBeganWithNoSessionJoinsTheNextOne(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.exec("ALTER TABLE {schema}.sessions ADD CONSTRAINT refuse CHECK (false)")
	e, call := f.detachOne(oneKey("slow", "next"))
	f.exec("ALTER TABLE {schema}.sessions DROP CONSTRAINT refuse")
	f.until("the call to have a session", "SELECT EXISTS (SELECT FROM {schema}.calls c JOIN {schema}.live_sessions s ON s.id = c.session_id)")

	// So it ends with that session, long before its timeout, and at no cost to the message.
	f.exec("DELETE FROM {schema}.sessions")
	await(t, "the call's context to end", call.ctx.Done())
	again := e.next()
	equal(t, "attempts", again.msg.Attempts, 0)
	again.finish(nil)
	f.waitDrained()
	sequence(t, "accepted", e.payloads(), "slow", "next")
}

func TestRetryNowNeverStartsASecondCall(t *testing.T) {
	f := setup(t)
	want := numbered("slow", 40)
	f.add(topic, oneKey(want...)...)
	e := f.slowEndpoint(8)
	f.subscribe(topic)
	retrying, stop := context.WithCancel(f.ctx)
	defer stop()
	retried := async(func() (err error) {
		for retrying.Err() == nil && err == nil {
			_, err = f.RetryNow(f.ctx, topic, "k")
		}
		return err
	})
	for range want {
		call := e.next()
		pgtest.Eventually(t, "the call to be stored", func() bool {
			return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.calls WHERE id = $1)", call.msg.ID)
		})
		equal(t, "holds that are due", scalar[int](f, "SELECT count(*) FROM {schema}.holds WHERE due_at <= now()"), 0)
		call.finish(nil)
	}
	stop()
	noError(t, await(t, "RetryNow", retried))
	sequence(t, "calls", e.calls.payloads(), want...)
}

func TestHoldMadeDueByAnOlderClientStartsNoSecondCall(t *testing.T) {
	f := setup(t)
	e, call := f.detachOne(oneKey("slow", "next"))
	f.exec("UPDATE {schema}.holds SET due_at = clock_timestamp()")
	quiet(t, "second call", e.started)
	call.finish(nil)
	f.waitDrained()
	sequence(t, "calls", e.calls.payloads(), "slow", "next")
}

func TestCallOfALongPassHasTimeToBeSettled(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, ownKeys("retry")...)
	f.failOnce(topic, errBoom, "retry")
	f.retryNow("retry")
	f.add(topic, ownKeys("slow")...)

	// The retry's flush comes second, and ends well after the first flush's deadline.
	const timeout = 4 * lull
	passEnded := make(chan time.Time, 1)
	slow := pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { <-t.Context().Done(); return nil }, pgoutbox.WithDetachAfter(tick))
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "slow") {
			return slow.Flush(ctx, msgs)
		}
		<-ctx.Done()
		time.Sleep(lull)
		passEnded <- f.now()
		return nil
	})
	f.subscribe(topic, flushTimeout(timeout))
	ended := await(t, "the pass", passEnded)
	f.waitPending(1)
	atLeast(t, "time to settle", scalar[time.Time](f, "SELECT ends_at FROM {schema}.calls").Sub(ended), 5*time.Second)
}

func TestMiddlewareThatStopsWaitingLeaksNoPlace(t *testing.T) {
	started := make(chan struct{})
	var gaveUp atomic.Bool
	f := setup(t, pgoutbox.WithMiddleware(func(_ string, next pgoutbox.Flusher) pgoutbox.Flusher {
		return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			if gaveUp.Swap(true) {
				return next.Flush(ctx, msgs)
			}
			go func() { _ = next.Flush(ctx, msgs) }()
			<-started
			return errBoom
		})
	}))
	var called atomic.Bool
	f.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		if !called.Swap(true) {
			close(started)
			time.Sleep(2 * lull) // long enough to be detached
		}
		return nil
	}, pgoutbox.WithDetachAfter(lull)))
	f.add(topic, plain("a")...)
	f.subscribe(topic)
	f.waitDrained()
	f.add(topic, plain("b")...)
	f.waitDrained()
}

func TestWakeUpWhileEveryPlaceIsTakenIsNotLost(t *testing.T) {
	f := withoutClient(t).waking()
	e := f.slowEndpoint(1)
	f.AddFlusher(topic, pgoutbox.EachMessage(e.send, pgoutbox.WithDetachAfter(4*lull)))
	f.subscribe(topic, pgoutbox.WithPollInterval(never), pgoutbox.WithConcurrency(2))
	f.add(topic, plain("slow, detached")...)
	f.waitDetached(e.next())

	f.add(topic, plain("slow, awaited")...)
	awaited := e.next()
	f.add(topic, plain("healthy")...)
	time.Sleep(lull) // The other worker wakes, and finds no place.
	awaited.finish(nil)
	e.waitFor(t, "healthy")
}

func TestUnkeyedMessageOfASlowOutageIsTriedAgainBesideSlowCalls(t *testing.T) {
	f := setup(t)
	f.add(topic, plain(numbered("slow", 4)...)...)
	e := f.slowEndpoint(4)
	f.subscribe(topic)
	var last *slowCall
	for range 4 {
		last = e.next()
	}
	f.waitDetached(last)
	last.finish(pgoutbox.Unavailable(errBoom))
	equal(t, "the next call", e.next().msg.ID, last.msg.ID)
}
