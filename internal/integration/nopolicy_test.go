package integration

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const noPolicy = "no retry policy"

func TestATopicBlockedForWantOfARetryPolicySaysSo(t *testing.T) {
	for name, subscribe := range map[string]func(*fixture, pgoutbox.Flusher) (stop func()){
		"by name": func(f *fixture, flusher pgoutbox.Flusher) func() {
			f.AddFlusher(topic, flusher)
			return f.subscribe(topic)
		},
		"by pattern": func(f *fixture, flusher pgoutbox.Flusher) func() { return f.subscribePattern("*", flusher) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithHealthThreshold(1))
			f.add(topic, plain("good", "bad", "good too")...)
			flusher := pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if holds(msgs, "bad") {
					return errBoom
				}
				return nil
			})
			stop := subscribe(f, flusher)
			pgtest.Eventually(t, "the health to show it", func() bool { return f.Health().Destinations[topic] != nil })
			health := f.Health()
			isError(t, health.Destinations[topic], errBoom)
			mentions(t, health.Destinations[topic], noPolicy, "WithRetry")

			// Another client, such as the doctor's, has only the database to go by.
			for _, found := range []pgoutbox.Finding{health.Findings[topic], f.start().awaitStates(topic, pgoutbox.TopicFailing)} {
				mentions(t, errors.New(found.Summary+found.Advice), noPolicy, "WithRetry")
				equal(t, "the cause", found.Cause, "boom")
			}

			stop()
			advised := f.start(slowRetry)
			subscribe(advised, flusher)
			advised.awaitStates(topic, pgoutbox.TopicRetrying)
			equal(t, "messages left once the advice is taken", f.pending(), 1)
		})
	}
}

func TestOtherFailuresAreNotBlamedOnAMissingRetryPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		opt     pgoutbox.OutboxOpt
		flusher pgoutbox.Flusher
	}{
		"unavailable":    {nil, failingWith(pgoutbox.Unavailable(errBoom))},
		"named":          {nil, failingWith(errBoom)},
		"asked to wait":  {nil, wholeBatchFails(pgoutbox.RetryAfter(errBoom, time.Hour))},
		"batch down":     {nil, wholeBatchFails(pgoutbox.Unavailable(errBoom))},
		"under a policy": {slowRetry, wholeBatchFails(errBoom)},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "asked to wait")
			f := setup(t, pgoutbox.WithHealthThreshold(1), c.opt)
			f.add(topic, plain(numbered("m", 8)...)...)
			f.AddFlusher(topic, c.flusher)
			f.subscribe(topic)
			pgtest.Eventually(t, "the health to show it", func() bool { return f.Health().Destinations[topic] != nil })
			texts := []string{f.Health().Destinations[topic].Error(), f.Health().Findings[topic].Summary}
			pgtest.Eventually(t, "the statistics to show it", func() bool { return f.states(topic)[0] == pgoutbox.TopicFailing })
			if text := strings.Join(append(texts, f.statsOf(topic).Findings[0].Summary), "\n"); strings.Contains(text, noPolicy) {
				t.Errorf("the diagnosis blames the policy:\n%s", text)
			}
		})
	}
}

func wholeBatchFails(err error) pgoutbox.FlusherFunc {
	return func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return err }
}

func TestNamedFailuresInABatchOfManyTopicsAreNotBlamedOnAMissingRetryPolicy(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1))
	for _, name := range []string{"a", "b"} {
		f.add(name, plain("bad", "down")...)
	}
	// The second flush hangs, so that the diagnosis is that of the first, which has both topics.
	later := newHeldFlush()
	defer close(later.release)
	var calls atomic.Int64
	f.subscribePattern("*", pgoutbox.EachMessage(func(ctx context.Context, msg *pgoutbox.Message) error {
		switch {
		case calls.Add(1) > 4:
			return later.call(ctx, msg)
		case string(msg.Payload) == "down":
			return pgoutbox.Unavailable(errBoom)
		default:
			return errBoom
		}
	}))
	pgtest.Eventually(t, "the health to show it", func() bool { return f.Health().Destinations["a"] != nil })
	if text := f.Health().Destinations["a"].Error(); strings.Contains(text, noPolicy) {
		t.Errorf("the diagnosis blames the policy: %s", text)
	}
}
