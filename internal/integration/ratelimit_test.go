package integration

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// hourly is a rate at which no test sees a second turn.
const hourly = 1.0 / 3600

func TestRateLimitBoundsWhatTheFlusherIsGiven(t *testing.T) {
	t.Parallel()
	const perSecond, burst, count = 100, 16, 64
	limit := pgoutbox.WithRateLimit(perSecond, burst)
	failFirstTry := func() *endpoint {
		var tried sync.Map
		return &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
			if _, again := tried.LoadOrStore(m.ID, true); !again && m.ID%2 == 0 {
				return errBoom
			}
			return nil
		}}
	}
	for name, c := range map[string]struct {
		endpoint               *endpoint
		subscriptions, workers int
	}{
		"one worker":        {rejecting(nil), 1, 1},
		"four workers":      {rejecting(nil), 1, 4},
		"two subscriptions": {rejecting(nil), 2, 1},
		"with retries":      {failFirstTry(), 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
			want := numbered("m", count)
			f.add(topic, ownKeys(want...)...)
			batches := f.logBatches(c.endpoint.oneByOne())
			start := time.Now()
			for range c.subscriptions {
				f.subscribe(topic, limit, pgoutbox.WithConcurrency(c.workers))
			}
			sameSet(t, "deliveries", c.endpoint.wait(t, count), want...)
			atLeast(t, "time taken", time.Since(start), time.Duration(len(c.endpoint.calls.messages())-burst)*time.Second/perSecond)
			atMost(t, "largest batch", slices.Max(batches.sizes()), burst)
		})
	}

	t.Run("a batch that is split", func(t *testing.T) {
		f := setup(t, pgoutbox.WithRetry(retryLater))
		f.add(topic, plain(append([]string{"bad"}, numbered("m", count)...)...)...)
		e := rejecting(errBoom)
		f.AddFlusher(topic, e.allOrNothing())
		start := time.Now()
		f.subscribe(topic, limit)
		e.wait(t, count)
		atLeast(t, "time taken", time.Since(start), time.Duration(len(e.calls.messages())-burst)*time.Second/perSecond)
	})
}

func TestRateLimitedTopicWaitsWithNoTransactionAndClosesAtOnce(t *testing.T) {
	f := setup(t)
	consumer, waitIdle := f.watchedConsumer()
	f.add(topic, oneKey("a", "b", "c", "d", "e")...)
	flush := consumer.gate(topic)
	flush.open()
	subscribed := async(func() error { return consumer.Subscribe(f.ctx, topic, pgoutbox.WithRateLimit(hourly, 3)) })
	sequence(t, "the burst", payloads(await(t, "a flush", flush.entered)), "a", "b", "c")
	quiet(t, "flush", flush.entered)
	waitIdle()
	sequence(t, "messages", f.peekStates(pgoutbox.PeekFilter{Topic: topic}), "d: ready", "e: ready")

	noError(t, await(t, "Close", async(func() error { return consumer.Close(f.ctx) })))
	isError(t, await(t, "Subscribe to return", subscribed), pgoutbox.ErrClosed)
	sequence(t, "left for another client", payloads(f.drain(topic)), "d", "e")
}

func TestRateLimitIsSpentOnMessagesNotOnPasses(t *testing.T) {
	f := setup(t)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithRateLimit(hourly, 3), pgoutbox.WithConcurrency(2))
	for i, payload := range []string{"a", "b", "c"} {
		f.add(topic, plain(payload)...)
		flusher.wait(t, i+1)
	}
	f.add(topic, plain("over the limit")...)
	time.Sleep(lull)
	sequence(t, "deliveries", flusher.payloads(), "a", "b", "c")
}

func TestRateLimitIsForOneTopicInOneClient(t *testing.T) {
	f := setup(t)
	limit, flusher := pgoutbox.WithRateLimit(hourly, 2), &recorder{}
	for _, name := range []string{topic, "other"} {
		f.add(name, plain(slices.Repeat([]string{name}, 10)...)...)
		f.AddFlusher(name, flusher)
		f.subscribe(name, limit)
	}
	second := f.start()
	second.AddFlusher(topic, flusher)
	second.subscribe(topic, limit)
	flusher.wait(t, 6)
	time.Sleep(lull)
	sameSet(t, "deliveries", flusher.payloads(), topic, topic, topic, topic, "other", "other")
}

func TestRateLimitRefusesBadValues(t *testing.T) {
	f := setup(t)
	f.record(topic)
	for _, c := range []struct {
		perSecond float64
		burst     int
	}{{0, 1}, {-1, 1}, {math.NaN(), 1}, {1, 0}, {1, -1}} {
		err := f.Subscribe(f.ctx, topic, pgoutbox.WithRateLimit(c.perSecond, c.burst))
		isError(t, err, pgoutbox.ErrInvalidOption)
		mentions(t, err, "WithRateLimit")
	}
}

func TestRateLimitTakesHugeValues(t *testing.T) {
	t.Parallel()
	for name, perSecond := range map[string]float64{"finite": math.MaxFloat64, "infinite": math.Inf(1)} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain("a", "b", "c")...)
			flusher := f.record(topic)
			f.subscribe(topic, pgoutbox.WithRateLimit(perSecond, math.MaxInt), batchesOf(2))
			sequence(t, "deliveries", flusher.wait(t, 3), "a", "b", "c")
		})
	}
}
