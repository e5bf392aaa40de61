package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestARetryGoesOnceAnotherTopicsCallFreesItsPlace(t *testing.T) {
	f := setup(t).waking()
	e, retried := f.slowEndpoint(2), make(chan struct{}, 1)
	pubsub, _ := f.pgPubSub()
	consumer := f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick, MaxDelay: tick}))
	f.add("tenant.a", oneKey("slow")...)
	// Of two places, retries and detached calls get one.
	consumer.subscribePattern(tenants, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		switch {
		case m.Topic == "tenant.a":
		case m.Attempts == 0:
			return errBoom
		default:
			retried <- struct{}{}
		}
		return e.send(ctx, m)
	}, pgoutbox.WithEachConcurrency(2), pgoutbox.WithDetachAfter(lull)), pgoutbox.WithPollInterval(never))
	call := e.next()
	f.waitDetached(call)

	f.add("tenant.b", oneKey("fails once")...)
	pgtest.Eventually(t, "the retry to be due", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.holds WHERE topic = 'tenant.b' AND due_at < now())")
	})
	quiet(t, "retry while its place is taken", retried)
	call.finish(nil)
	await(t, "the retry", retried)
}

func TestSlowKeysOfTwoTopicsTakeTurns(t *testing.T) {
	const each = 20
	f := setup(t)
	e := f.slowEndpoint(2)
	f.add("tenant.a", oneKey(numbered("slow a", each)...)...)
	f.add("tenant.b", oneKey(numbered("slow b", each)...)...)
	f.subscribePattern(tenants, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(2), pgoutbox.WithDetachAfter(tick)),
		pgoutbox.WithPollInterval(never))
	calls := map[string]int{}
	for range each {
		call := e.next()
		pgtest.Eventually(t, "the call to be detached", func() bool {
			return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.calls WHERE id = $1)", call.msg.ID)
		})
		calls[call.msg.Topic]++
		call.finish(nil)
	}
	atLeast(t, "calls for the topic that got fewer", min(calls["tenant.a"], calls["tenant.b"]), each/4)
}
