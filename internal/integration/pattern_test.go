package integration

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestPatternCoversTopicsThatExistAndThoseThatAppear(t *testing.T) {
	for name, poll := range map[string]time.Duration{"polling": tick, "wake-ups": never} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			if poll == never {
				f = f.waking()
			}
			f.add("tenant.a", plain("a")...)
			f.add("tenant.", keyed("k", "no name")...)
			for _, other := range []string{"tenant", "tenant/", "tenants.a", "a.tenant.a"} {
				f.add(other, plain("not ours")...)
			}
			r := &recorder{}
			f.subscribePattern(tenants, r, pgoutbox.WithPollInterval(poll))
			sameSet(t, "deliveries", r.wait(t, 2), "a", "no name")

			f.add("tenant.ü", plain("new")...)
			f.add("tenant.delayed", pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: 2 * tick, Priority: 2})
			sameSet(t, "deliveries", r.wait(t, 4), "a", "no name", "new", "delayed")
			sequence(t, "the new topic's", ofTopic(r.messages(), "tenant.ü"), "new")
			f.waitPending(4)
		})
	}
}

func TestPatternFindsMessagesThatWereWaitingBeforeItStarted(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick}))
	f.add("x.a.events", keyed("k", "retried", "behind")...)
	f.failOnce("x.a.events", errBoom, "retried")
	f.AddFlusher("x.a.events", nil)
	f.add("é.b.events", pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: lull, Priority: 1})
	f.add("x.b.other", pgoutbox.MessageOpts{Payload: []byte("not ours"), Delay: tick})

	r := &recorder{}
	f.waking().subscribePattern("*.events", r, pgoutbox.WithPollInterval(never))
	sameSet(t, "deliveries", r.wait(t, 3), "retried", "behind", "delayed")
	sequence(t, "the key's order", ofTopic(r.messages(), "x.a.events"), "retried", "behind")
}

func TestPatternRefusesWhatItCannotDo(t *testing.T) {
	f, nop := setup(t), pgoutbox.NewNopFlusher()
	isError(t, f.SubscribePattern(f.ctx, "", nop), pgoutbox.ErrInvalidTopic)
	isError(t, f.SubscribePattern(f.ctx, tenants, nil), pgoutbox.ErrNoFlusher)
	isError(t, f.SubscribePattern(f.ctx, tenants, nop, pgoutbox.WithConcurrency(0)), pgoutbox.ErrInvalidOption)
	err := f.SubscribePattern(f.ctx, tenants, nop, pgoutbox.WithExclusive())
	isError(t, err, pgoutbox.ErrInvalidOption)
	mentions(t, err, "WithExclusive")
	noError(t, f.Close(f.ctx))
	isError(t, f.SubscribePattern(f.ctx, tenants, nop), pgoutbox.ErrClosed)
}

func TestCloseLetsAMixedBatchFinish(t *testing.T) {
	f := setup(t)
	f.addToMany("tenant.", 5, "k", "m")
	flush := f.gate("unused")
	done := async(func() error { return f.SubscribePattern(f.ctx, tenants, flush) })
	equal(t, "topics in the batch", len(topicsOf(await(t, "the flush", flush.entered))), 5)
	closed := async(func() error { return f.Close(f.ctx) })
	quiet(t, "return of Close", closed)
	flush.open()
	noError(t, await(t, "Close", closed))
	isError(t, await(t, "the subscription", done), pgoutbox.ErrClosed)
	equal(t, "pending", f.pending(), 0)
}

func TestEachTopicGetsAFairShareOfABatch(t *testing.T) {
	for name, key := range map[string]string{"unkeyed": "", "keyed": "k"} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.fill("tenant.deep1", key, 500)
			f.fill("tenant.deep2", key, 500)
			f.addToMany("tenant.small", 10, key, "small")
			flush := f.gate("unused")
			f.subscribePattern(tenants, flush, batchesOf(100))
			batch := await(t, "the flush", flush.entered)
			equal(t, "topics", len(topicsOf(batch)), 12)
			equal(t, "the first backlog's share", len(ofTopic(batch, "tenant.deep1")), 45)
			equal(t, "the second's", len(ofTopic(batch, "tenant.deep2")), 45)
			flush.open()
			f.waitDrained()
		})
	}
}

func TestMixedBatchesKeepEachTopicsOrderAndPriorities(t *testing.T) {
	f := setup(t)
	names := numbered("m", 100)
	for _, name := range []string{"tenant.a", "tenant.b"} {
		f.add(name, keyed("k", names...)...)
	}
	f.add("tenant.few", pgoutbox.MessageOpts{Payload: []byte("low")}, pgoutbox.MessageOpts{Payload: []byte("high"), Priority: 3})
	f.add("tenant.many", append(plain(names...), pgoutbox.MessageOpts{Payload: []byte("high"), Priority: 1})...)
	r := &recorder{}
	f.subscribePattern(tenants, r, batchesOf(4))
	r.wait(t, 303)
	sequence(t, "a", ofTopic(r.messages(), "tenant.a"), names...)
	sequence(t, "b", ofTopic(r.messages(), "tenant.b"), names...)
	sequence(t, "few", ofTopic(r.messages(), "tenant.few"), "high", "low")
	sequence(t, "many", ofTopic(r.messages(), "tenant.many"), append([]string{"high"}, names...)...)
}

func TestMixedBatchesKeepToTheByteCap(t *testing.T) {
	const limit = 10_000
	f := setup(t)
	f.addToMany("tenant.a", 20, "k", strings.Repeat("x", limit/4))
	f.add("tenant.b", plain(strings.Repeat("x", 3*limit))...)
	f.fill("tenant.a1", "", 200)
	r := &recorder{}
	f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if size := len(strings.Join(payloads(msgs), "")); size > limit && len(msgs) > 1 {
			t.Errorf("a flush of %d messages had %d bytes", len(msgs), size)
		}
		return r.Flush(ctx, msgs)
	}), pgoutbox.WithProcessOpts(pgoutbox.WithBatchBytes(limit)))
	f.waitDrained()
	equal(t, "deliveries", len(r.messages()), 221)
}

func TestAMixedClaimTakesABoundedNumberOfLocks(t *testing.T) {
	f := setup(t)
	for key := range 5 {
		f.addToMany("tenant.", 200, fmt.Sprint(key), "m")
	}
	var most atomic.Int64
	f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		var locks int64
		err := ctx.Tx().QueryRow(ctx, "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'").Scan(&locks)
		most.Store(max(most.Load(), locks))
		return err
	}))
	f.waitDrained()
	atLeast(t, "locks", most.Load(), 100)
	atMost(t, "locks", most.Load(), 130)
}

func TestEachTopicOfAPatternKeepsItsOwnSettings(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicArchive("tenant.archived", never),
		pgoutbox.WithTopicRetry("tenant.strict", pgoutbox.RetryPolicy{MaxAttempts: 1})).waking()
	noError(t, f.Pause(f.ctx, "tenant.paused"))
	for _, name := range []string{"tenant.paused", "tenant.archived", "tenant.strict", "tenant.patient"} {
		f.add(name, plain("good")...)
	}
	f.add("tenant.strict", plain("bad")...)
	f.add("tenant.patient", plain("bad")...)

	consumer, e := f.start(pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicRetry("tenant.strict", pgoutbox.RetryPolicy{MaxAttempts: 1})), rejecting(errBoom)
	consumer.subscribePattern(tenants, e.oneByOne())
	f.waitPending(2)
	sequence(t, "topics", topicsOf(e.messages()), "tenant.archived", "tenant.patient", "tenant.strict")
	sequence(t, "archived", column[string](f, "SELECT topic FROM {schema}.archive"), "tenant.archived")
	sequence(t, "dead", column[string](f, "SELECT topic FROM {schema}.dead"), "tenant.strict")
	sequence(t, "waiting", column[string](f, "SELECT topic FROM {schema}.waiting WHERE attempts = 1"), "tenant.patient")

	noError(t, f.Resume(f.ctx, "tenant.paused"))
	f.waitPending(1)
}

func TestOwnFlusherAndLongerPatternComeFirst(t *testing.T) {
	f := setup(t).waking()
	short, long, idle := &recorder{}, &recorder{}, pgoutbox.WithPollInterval(never)
	f.subscribePattern(tenants, short, idle)
	for _, name := range []string{"tenant.own", "tenant.eu.a"} {
		f.add(name, plain("before")...)
	}
	short.wait(t, 2)
	f.waitDrained()

	own := f.record("tenant.own")
	stopLong := f.subscribePattern("tenant.eu.*", long, idle)
	pgtest.Eventually(t, "the longer pattern to start", func() bool {
		f.add("tenant.eu.probe", plain("probe")...)
		return len(long.messages()) > 0
	})
	for _, name := range []string{"tenant.own", "tenant.eu.a", "tenant.other"} {
		f.add(name, plain("after")...)
	}
	f.waitPending(1)
	sequence(t, "the longer pattern's", ofTopic(long.messages(), "tenant.eu.a"), "after")
	sequence(t, "the shorter's", ofTopic(short.messages(), "tenant.other"), "after")
	equal(t, "the topic's own, which has no subscription", len(own.messages()), 0)

	f.AddFlusher("tenant.own", nil)
	stopLong()
	f.add("tenant.eu.a", plain("last")...)
	f.waitDrained()
	sequence(t, "given back", ofTopic(short.messages(), "tenant.own"), "before", "after")
	sequence(t, "given back", ofTopic(short.messages(), "tenant.eu.a"), "before", "last")
}

func TestPatternLetsGoOfATopicThatGetsAFlusherDuringItsClaim(t *testing.T) {
	f, stop := setup(t), newStop()
	f.addToMany("tenant.", 3, "", "m")
	consumer, r := f.withPool(stop.beforeSending(f.ctx, "TakeMixed")).start(), &recorder{}
	stop.armed.Store(true)
	consumer.subscribePattern(tenants, r)
	await(t, "the claim", stop.reached)
	consumer.record("tenant.2")
	close(stop.resume)
	f.waitPending(1)
	sequence(t, "topics", topicsOf(r.messages()), "tenant.1", "tenant.3")
}

func TestPatternSkipsAnExclusiveTopicAndSaysSoOnce(t *testing.T) {
	f, log := setup(t), &syncBuffer{}
	pubsub, _ := f.pgPubSub()
	consumer, r := f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithLogger(zerolog.New(log)), pgoutbox.WithHealthThreshold(1)), &recorder{}
	noError(t, consumer.AcquireTopic(f.ctx, "tenant.x"))
	consumer.subscribePattern(tenants, r)
	for i := range 5 {
		consumer.add("tenant.x", plain("exclusive")...)
		consumer.add("tenant.shared", plain("shared")...)
		r.wait(t, i+1)
	}
	pgtest.Eventually(t, "the log", func() bool { return strings.Contains(log.String(), "skips") })
	sequence(t, "topics", topicsOf(r.messages()), "tenant.shared")
	noError(t, consumer.Health().Err())

	noError(t, consumer.ReleaseTopic(f.ctx, "tenant.x"))
	noError(t, consumer.MakeShared(f.ctx, "tenant.x"))
	f.waitDrained()
	equal(t, "lines that say so", strings.Count(log.String(), "skips"), 1)
	equal(t, "errors", strings.Count(log.String(), `"error"`), 0)
}

func TestMiddlewareIsGivenThePatternAndEventsTheirOwnTopic(t *testing.T) {
	named, delivered := make(chan string, 1), &recorder{}
	events := &eventLog{onEvent: func(e pgoutbox.Event) {
		if e.Kind == pgoutbox.EventDelivered {
			delivered.note(&pgoutbox.Message{Payload: fmt.Append(nil, e.Topic, topicsOf(e.Messages))})
		}
	}}
	f := setup(t, pgoutbox.WithObserver(events), pgoutbox.WithMiddleware(func(topic string, next pgoutbox.Flusher) pgoutbox.Flusher {
		named <- topic
		return next
	}))
	f.addToMany("tenant.", 2, "", "m")
	stop := f.subscribePattern(tenants, pgoutbox.NewNopFlusher())
	equal(t, "the middleware's topic", await(t, "the middleware", named), tenants)
	sameSet(t, "events", delivered.wait(t, 2), "tenant.1[tenant.1]", "tenant.2[tenant.2]")
	stop()
	sequence(t, "spans", events.spans, "flush tenant.* 2, failed false")
}

func TestRateLimitIsForEachTopicOfAPattern(t *testing.T) {
	f, r := setup(t), &recorder{}
	for range 5 {
		f.addToMany("tenant.", 4, "", "m")
	}
	f.subscribePattern(tenants, r, pgoutbox.WithRateLimit(1/never.Seconds(), 2))
	f.waitPending(12)
	f.add("tenant.new", plain("new")...)
	r.wait(t, 9)
	for _, name := range topicsOf(r.messages()) {
		atMost(t, name, len(ofTopic(r.messages(), name)), 2)
	}
}

func TestWorkersAndClientsShareAPatternsTopics(t *testing.T) {
	for name, c := range map[string]struct{ clients, workers int }{"workers": {1, 4}, "clients": {4, 1}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			flush := f.gate("unused")
			for range c.clients {
				r := &recorder{}
				f.start().subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
					if holds(msgs, "warm-up") {
						return r.Flush(ctx, msgs)
					}
					return flush.Flush(ctx, msgs)
				}), pgoutbox.WithConcurrency(c.workers))
			}
			pgtest.Eventually(t, "every client to register", func() bool {
				f.add("tenant.0", plain("warm-up")...)
				return scalar[int](f, "SELECT coalesce(sum(workers), 0) FROM {schema}.pattern_consumers") == 4
			})
			f.waitDrained()

			f.addToMany("tenant.", 40, "k", "m")
			var taken []string
			for range 4 { // None of them returns, so these are four flushes at once.
				taken = append(taken, topicsOf(await(t, "one more flush", flush.entered))...)
			}
			equal(t, "topics in two flushes", len(slices.Compact(slices.Sorted(slices.Values(taken)))), len(taken))
		})
	}
}

func TestPatternGoesOnAfterItsFlusherEndsAGoroutineOfEachMessage(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.addToMany("tenant.", 3, "k", "m")
	f.subscribePattern(tenants, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		if m.Topic == "tenant.2" {
			runtime.Goexit()
		}
		return nil
	}, pgoutbox.WithEachConcurrency(2)))
	f.waitPending(1)
	sequence(t, "waiting", column[string](f, "SELECT topic FROM {schema}.waiting"), "tenant.2")
}

func TestAMixedBatchDoesNotDelayTheNextHolderOfATopicThatItSkips(t *testing.T) {
	f := setup(t).waking()
	noError(t, f.AcquireTopic(f.ctx, "tenant.x"))
	noError(t, f.ReleaseTopic(f.ctx, "tenant.x"))
	hold, flush := newStop(), f.gate("unused")
	hold.armed.Store(true)
	f.add("tenant.a", plain("first")...)
	f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "first") {
			hold.pass(ctx)
			return nil
		}
		return flush.Flush(ctx, msgs)
	}), pgoutbox.WithPollInterval(never))
	await(t, "the first flush", hold.reached)
	for _, name := range []string{"tenant.x", "tenant.b"} { // They gather meanwhile, for one claim.
		f.add(name, plain("m")...)
		noError(t, f.Resume(f.ctx, name))
	}
	close(hold.resume)
	await(t, "the second flush", flush.entered)
	noError(t, await(t, "the lease", async(func() error { return f.AcquireTopic(f.ctx, "tenant.x") })))
}
