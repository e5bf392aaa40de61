package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestStopFinishesTheFlushAndLeavesOtherSubscriptionsRunning(t *testing.T) {
	for name, subscribe := range map[string]func(*fixture, pgoutbox.Flusher, ...pgoutbox.SubscribeOpt) error{
		"topic": func(f *fixture, _ pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) error {
			return f.Subscribe(f.ctx, "tenant.a", opts...)
		},
		"exclusive": func(f *fixture, _ pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) error {
			return f.Subscribe(f.ctx, "tenant.a", append(opts, pgoutbox.WithExclusive())...)
		},
		"pattern": func(f *fixture, flusher pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) error {
			f.AddFlusher("tenant.a", nil)
			return f.SubscribePattern(f.ctx, tenants, flusher, opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "exclusive")
			f := setup(t)
			g, other := f.gate("tenant.a"), f.record("other")
			f.subscribe("other")
			f.add("tenant.a", plain("under way")...)
			stop := make(chan struct{})
			done := async(func() error { return subscribe(f, g, pgoutbox.WithStop(stop), pgoutbox.WithPollInterval(tick)) })
			await(t, "the flush", g.entered)

			close(stop)
			f.add("tenant.a", plain("after the stop")...)
			quiet(t, "the subscription's return", done)
			g.open()
			noError(t, await(t, "the subscription to return", done))
			sequence(t, "what is left", column[string](f, "SELECT convert_from(payload, 'UTF8') FROM {schema}.messages"), "after the stop")

			f.add("other", plain("still running")...)
			other.wait(t, 1)
		})
	}
}

func TestStopWaitsForADetachedCall(t *testing.T) {
	f := setup(t)
	endpoint, stop := f.slowEndpoint(2), make(chan struct{})
	f.add(topic, keyed("slow", "slow call")...)
	done := async(func() error { return f.Subscribe(f.ctx, topic, pgoutbox.WithStop(stop)) })
	call := endpoint.next()
	f.waitDetached(call)

	close(stop)
	quiet(t, "the subscription's return", done)
	call.finish(nil)
	noError(t, await(t, "the subscription to return", done))
	equal(t, "pending", f.pending(), 0)
}

func TestStopPutsBackABatchThatIsClaimedAfterIt(t *testing.T) {
	claiming := newStop()
	f := withoutClient(t, claiming.beforeSending(t.Context(), "SKIP LOCKED")).start()
	r, stop := f.record(topic), make(chan struct{})
	f.add(topic, plain("kept")...)
	claiming.armed.Store(true)
	done := async(func() error { return f.Subscribe(f.ctx, topic, pgoutbox.WithStop(stop)) })
	await(t, "the claim", claiming.reached)

	close(stop)
	close(claiming.resume)
	noError(t, await(t, "the subscription to return", done))
	sequence(t, "deliveries", r.payloads())
	equal(t, "pending", f.pending(), 1)
}

func TestPatternLeavesItsExceptionsAlone(t *testing.T) {
	f, r := setup(t), &recorder{}
	f.add("tenant.vip.a", plain("not ours")...)
	f.add("tenant.a", plain("first")...)
	f.subscribePattern(tenants, r, pgoutbox.WithExcept("tenant.vip.*"), pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{TTL: new(never)}))
	r.wait(t, 1)
	f.add("tenant.vip.b", plain("not ours")...)
	f.add("tenant.vipers", plain("second")...)
	sequence(t, "deliveries", r.wait(t, 2), "first", "second")
	f.waitPending(2)
	sameSet(t, "topics with settings", column[string](f, "SELECT name FROM {schema}.topics"), "tenant.a", "tenant.vipers")

	isError(t, f.SubscribePattern(f.ctx, tenants, r, pgoutbox.WithExcept("")), pgoutbox.ErrInvalidOption)
	isError(t, f.Subscribe(f.ctx, topic, pgoutbox.WithExcept(tenants)), pgoutbox.ErrInvalidOption)
	isError(t, f.Subscribe(f.ctx, topic, pgoutbox.WithStop(nil)), pgoutbox.ErrInvalidOption)
}
