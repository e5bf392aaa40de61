package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// outage is a destination that is down, with a count of the flushes that it has been given.
type outage struct {
	destination
	batches batchLog
	named   bool
}

func newOutage(named bool) *outage {
	return &outage{destination: destination{cause: errBoom}, named: named}
}

// consume starts a new client that subscribes. stop closes it.
func (o *outage) consume(f *fixture, grace time.Duration) (stop func()) {
	policy := retryAtOnce(2)
	policy.OutageGrace = grace
	consumer := f.start(pgoutbox.WithRetry(policy))
	var flusher pgoutbox.Flusher = &o.destination
	if o.named {
		flusher = pgoutbox.EachMessage(o.send)
	}
	consumer.AddFlusher(topic, o.batches.around(flusher))
	unsubscribe := consumer.subscribe(topic)
	return func() {
		unsubscribe()
		noError(f.t, consumer.Close(f.ctx))
	}
}

// trickle adds the messages one by one, with time between for each to use up its attempts several times over.
func (o *outage) trickle(f *fixture, msgs []pgoutbox.MessageOpts) {
	f.t.Helper()
	for _, m := range msgs {
		before := len(o.batches.sizes())
		f.add(topic, m)
		pgtest.Eventually(f.t, "more flushes", func() bool { return len(o.batches.sizes()) >= before+8 || f.pending() == 0 })
	}
}

// endWithOneDead ends the outage, and checks that all of the messages but one then arrive.
func (o *outage) endWithOneDead(f *fixture, all []string) {
	f.t.Helper()
	pgtest.Eventually(f.t, "a dead letter", func() bool { return len(f.dead(topic)) > 0 })
	equal(f.t, "dead letters in the outage", len(f.dead(topic)), 1)
	o.up.Store(true)
	f.waitDrained()
	dead := deadPayloads(f.dead(topic))
	equal(f.t, "dead letters after it", len(dead), 1)
	sameSet(f.t, "delivered or dead", append(o.payloads(), dead...), all...)
}

var failureKinds = map[string]bool{"named failures": true, "plain errors": false}

func TestLongOutageMakesOneDeadLetter(t *testing.T) {
	t.Parallel()
	for kind, named := range failureKinds {
		for name, messages := range keyings {
			t.Run(kind+", "+name, func(t *testing.T) {
				long.Cases(t, "plain errors, unkeyed", "named failures, one key")
				f, o, all := setup(t), newOutage(named), numbered("m", 6)
				o.consume(f, never)
				o.trickle(f, messages(all...))
				o.endWithOneDead(f, all)
				if name == "one key" {
					inKeyOrder(t, o.messages())
				}
			})
		}
	}
}

func TestOutageMakesOneDeadLetterAcrossRestarts(t *testing.T) {
	t.Parallel()
	for kind, named := range failureKinds {
		t.Run(kind, func(t *testing.T) {
			long.Cases(t, "named failures")
			f, o, all := setup(t), newOutage(named), numbered("m", 6)
			for part := range slices.Chunk(all, 2) {
				stop := o.consume(f, never)
				o.trickle(f, oneKey(part...))
				stop()
			}
			o.consume(f, never)
			o.endWithOneDead(f, all)
			inKeyOrder(t, o.messages())
		})
	}
}

func TestOutageMakesOneDeadLetterAmongSeveralConsumers(t *testing.T) {
	t.Parallel()
	for kind, named := range failureKinds {
		t.Run(kind, func(t *testing.T) {
			long.Cases(t, "plain errors")
			f, o, all := setup(t), newOutage(named), numbered("m", 10)
			o.consume(f, never)
			o.consume(f, never)
			o.trickle(f, ownKeys(all...))
			o.endWithOneDead(f, all)
		})
	}
}

func TestTwoLastAttemptsThatFailTogetherMakeOneDeadLetter(t *testing.T) {
	policy := pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 1, BaseDelay: never, OutageGrace: never})
	f := setup(t)
	f.add(topic, plain("a", "b")...)
	flush := f.gate(topic)
	var passes []<-chan error
	for range 2 {
		consumer := f.start(policy)
		consumer.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			_ = flush.Flush(ctx, msgs)
			return errBoom
		})
		passes = append(passes, consumer.goProcess(topic, pgoutbox.WithBatchSize(1)))
		await(t, "a flush", flush.entered)
	}
	flush.open()
	for _, done := range passes {
		isError(t, await(t, "a pass", done), errBoom)
	}
	equal(t, "dead letters", len(f.dead(topic)), 1)
	equal(t, "pending", f.pending(), 1)
}

func TestDeliveryLetsTheNextMessageDie(t *testing.T) {
	t.Parallel()
	for _, deliverer := range []string{"same client", "another client"} {
		t.Run(deliverer, func(t *testing.T) {
			f, o := setup(t), newOutage(true)
			policy := pgoutbox.RetryPolicy{MaxAttempts: 1, BaseDelay: never, OutageGrace: never}
			failing := f.start(pgoutbox.WithRetry(policy))
			for i, payload := range numbered("bad", 3) {
				f.add(topic, plain(payload)...)
				failing.AddFlusher(topic, pgoutbox.EachMessage(o.send))
				isError(t, await(t, "a pass", failing.goProcess(topic)), errBoom)
				equal(t, "dead letters", len(f.dead(topic)), i+1)

				f.add(topic, plain("healthy")...)
				consumer := failing
				if deliverer == "another client" {
					consumer = f
				}
				sequence(t, "deliveries", payloads(consumer.drain(topic)), "healthy")
			}
		})
	}
}

func TestOutageKillsEveryMessageWithNoGraceOrOnceItHasRunOut(t *testing.T) {
	t.Parallel()
	for kind, named := range failureKinds {
		for name, grace := range map[string]time.Duration{"zero": 0, "negative": -1, "run out": time.Second} {
			t.Run(kind+", "+name, func(t *testing.T) {
				long.Cases(t, "plain errors, zero", "named failures, run out")
				f, o, all := setup(t), newOutage(named), numbered("m", 4)
				f.add(topic, ownKeys(all...)...)
				start := f.databaseTime()
				o.consume(f, grace)
				f.waitDrained()
				sameSet(t, "dead letters", deadPayloads(f.dead(topic)), all...)
				atMost(t, "deaths within the grace", scalar[int](f, "SELECT count(*) FROM {schema}.dead WHERE dead_at < $1", start.Add(grace)), 1)
			})
		}
	}
}

func TestZeroPolicyHasThreeDaysOfGrace(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy pgoutbox.OutboxOpt
		failed time.Duration
		dead   int
	}{
		"zero policy, within":  {pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), 71 * time.Hour, 1},
		"zero policy, after":   {pgoutbox.WithRetry(pgoutbox.RetryPolicy{}), 73 * time.Hour, 3},
		"no policy, within":    {nil, 71 * time.Hour, 1},
		"another field is set": {pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 10}), 0, 3},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "another field is set")
			f := setup(t, pgoutbox.WithRetry(retryLater))
			f.failAll(plain(numbered("bad", 3)...))
			f.exec("UPDATE {schema}.waiting SET attempts = 9, failed_at = failed_at - $1::interval", c.failed)

			consumer, e := f.start(c.policy), rejecting(errBoom)
			consumer.AddFlusher(topic, e.oneByOne())
			pgtest.Eventually(t, "the last attempts", func() bool {
				f.makeRetriesDue()
				_, _ = consumer.ProcessMessages(f.ctx, topic) // The calls and the dead letters tell what it did.
				return len(e.calls.messages()) >= 20 || f.pending() == 0
			})
			equal(t, "dead letters", len(f.dead(topic)), c.dead)
		})
	}
}

func TestPermanentIgnoresOutageGrace(t *testing.T) {
	t.Parallel()
	for kind, flusher := range flusherKinds {
		t.Run(kind, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 1, OutageGrace: never}))
			f.add(topic, plain("the one death")...)
			f.failOnce(topic, errBoom, "the one death")
			equal(t, "dead letters", len(f.dead(topic)), 1)

			f.add(topic, plain(numbered("bad", 5)...)...)
			f.AddFlusher(topic, flusher(rejecting(pgoutbox.Permanent(errBoom))))
			f.subscribe(topic)
			f.waitDrained()
			equal(t, "dead letters", len(f.dead(topic)), 6)
		})
	}
}
