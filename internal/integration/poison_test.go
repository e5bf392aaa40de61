package integration

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// The ways in which a bad message could take its neighbours down with it.

func TestMessageThatDrawsRetryAfterIsSingledOut(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(2)))
	good := numbered("m", 15)
	f.add(topic, plain(append([]string{"bad"}, good...)...)...)
	got := f.record(topic)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "bad") {
			return pgoutbox.RetryAfter(errBoom, time.Millisecond)
		}
		return got.Flush(ctx, msgs)
	})
	f.subscribe(topic)
	f.waitDrained()
	sameSet(t, "delivered", got.payloads(), good...)
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "bad")
}

func TestFailingKeysDoNotStarveAHealthyOne(t *testing.T) {
	for name, tc := range map[string]struct {
		badKeys int
		opt     pgoutbox.SubscribeOpt
	}{
		"two on an exclusive topic": {2, pgoutbox.WithExclusive()},
		"more than a batch":         {12, pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(10))},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
			for _, key := range append(numbered("bad", tc.badKeys), "good") {
				f.add(topic, keyed(key, key)...)
			}
			got := f.record(topic)
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if slices.ContainsFunc(msgs, func(m *pgoutbox.Message) bool { return strings.HasPrefix(m.Key, "bad") }) {
					return errBoom
				}
				return got.Flush(ctx, msgs)
			})
			f.subscribe(topic, tc.opt)
			sequence(t, "delivered", got.wait(t, 1), "good")
		})
	}
}

func TestMessageThatBreaksItsTransactionIsDeadLettered(t *testing.T) {
	for name, breakTx := range map[string]func(pgoutbox.FlushContext) error{
		"a deadline of its own": func(flush pgoutbox.FlushContext) error {
			tx := flush.Tx()
			ctx, cancel := context.WithTimeout(flush, 100*time.Millisecond)
			defer cancel()
			_, err := tx.Exec(ctx, "SELECT pg_sleep(1)")
			return err
		},
		"rows left open": func(ctx pgoutbox.FlushContext) error {
			rows, _ := ctx.Tx().Query(ctx, "SELECT generate_series(1, 3)")
			rows.Next()
			return errBoom
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
			f.add(topic, keyed("k", "a", "bad", "c")...)
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if holds(msgs, "bad") {
					return breakTx(ctx)
				}
				return nil
			})
			f.subscribe(topic)
			f.waitDrained()
			sequence(t, "dead letters", deadPayloads(f.dead(topic)), "bad")
		})
	}
}

func TestAbortedTransactionIsChargedToOneMessage(t *testing.T) {
	divide := func(ctx context.Context, m *pgoutbox.Message) error {
		_, err := ctx.(pgoutbox.FlushContext).Tx().Exec(ctx, "SELECT 1 / ($1::text <> 'bad')::int", string(m.Payload))
		return pgoutbox.Permanent(err)
	}
	for name, flusher := range map[string]pgoutbox.Flusher{
		"EachMessage": pgoutbox.EachMessage(divide),
		"a loop that carries on": pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			var failures pgoutbox.Failures
			for _, m := range msgs {
				if err := divide(ctx, m); err != nil {
					failures.Add(m, err)
				}
			}
			return failures.Err()
		}),
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain("a", "bad", "c", "d")...)
			f.AddFlusher(topic, flusher)
			first, err := f.ProcessMessages(f.ctx, topic)
			mentions(t, err, "division by zero")
			sequence(t, "delivered", payloads(append(first, f.drain(topic)...)), "a", "c", "d")
			sequence(t, "dead letters", deadPayloads(f.dead(topic)), "bad")
		})
	}
}
