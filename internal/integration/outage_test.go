package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// destination fails every call while it is down.
type destination struct {
	recorder
	cause error
	up    atomic.Bool
	calls atomic.Int64
}

func (d *destination) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	if d.up.Load() {
		return d.recorder.Flush(ctx, msgs)
	}
	d.calls.Add(1)
	return d.cause
}

func (d *destination) send(_ context.Context, m *pgoutbox.Message) error {
	return d.Flush(nil, []*pgoutbox.Message{m})
}

func TestOutageRetriesFollowTheBackoffNotTheWakeUps(t *testing.T) {
	for name, cause := range map[string]error{"plain error": errBoom, "Unavailable": pgoutbox.Unavailable(errBoom)} {
		t.Run(name, func(t *testing.T) {
			f := withoutClient(t).waking()
			down := &destination{cause: cause}
			f.AddFlusher(topic, down)
			f.subscribe(topic, pgoutbox.WithPollInterval(never), pgoutbox.WithConcurrency(2))
			want := numbered("m", 150)
			start := time.Now()
			for _, payload := range want {
				f.add(topic, plain(payload)...)
				time.Sleep(5 * time.Millisecond)
			}
			if calls := down.calls.Load(); calls > 20+int64(time.Since(start).Seconds()) {
				t.Errorf("%d flushes for %d wake-ups", calls, len(want))
			}
			down.up.Store(true)
			sameSet(t, "deliveries", down.wait(t, len(want)), want...)
		})
	}
}

func TestOutageCostsFewDeadLetters(t *testing.T) {
	long.Test(t, "its outage lasts ten seconds")
	policy := pgoutbox.RetryPolicy{MaxAttempts: 3, BaseDelay: 100 * time.Millisecond, MaxDelay: time.Second}
	f := setup(t, pgoutbox.WithRetry(policy))
	cases := map[string]*struct {
		cause   error
		each    bool
		msgs    []pgoutbox.MessageOpts
		allowed int
		down    *destination
	}{
		"plain":             {cause: errBoom, msgs: plain(numbered("m", 1000)...), allowed: 9},
		"one key":           {cause: errBoom, msgs: spread(1, 1000), allowed: 9},
		"many keys":         {cause: errBoom, msgs: spread(100, 10), allowed: 9},
		"all failed":        {cause: errBoom, each: true, msgs: plain(numbered("m", 1000)...), allowed: 9},
		"unavailable":       {cause: pgoutbox.Unavailable(errBoom), msgs: plain(numbered("m", 1000)...)},
		"each, unavailable": {cause: pgoutbox.Unavailable(errBoom), each: true, msgs: spread(100, 10)},
	}
	for name, c := range cases {
		c.down = &destination{cause: c.cause}
		f.add(name, c.msgs...)
		f.AddFlusher(name, c.down)
		if c.each {
			f.AddFlusher(name, pgoutbox.EachMessage(c.down.send))
		}
		f.subscribe(name)
	}
	time.Sleep(10 * time.Second) // The outage itself.
	for _, c := range cases {
		c.down.up.Store(true)
	}
	f.waitDrained()

	for name, c := range cases {
		dead, delivered := len(f.dead(name)), c.down.messages()
		if dead > c.allowed {
			t.Errorf("%s: %d dead letters, want at most %d", name, dead, c.allowed)
		}
		equal(t, name+": delivered or dead", len(delivered)+dead, 1000)
		if c.msgs[0].Key != "" {
			inKeyOrder(t, delivered)
		}
		for _, m := range delivered {
			equal(t, name+": charged for an outage", c.allowed == 0 && m.Attempts > 0, false)
		}
	}
}

func TestUnavailableNeitherSplitsNorCharges(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
	f.add(topic, plain("a", "b", "c")...)
	down := &destination{cause: pgoutbox.Unavailable(errBoom)}
	f.AddFlusher(topic, down)
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	equal(t, "flushes", down.calls.Load(), 1)

	f.failOnce(topic, down.cause, "b")
	flusher := f.record(topic)
	f.subscribe(topic)
	sequence(t, "deliveries", flusher.wait(t, 1), "b")
	equal(t, "attempts", flusher.messages()[0].Attempts, 0)
}

func TestAllFailedBatchStepsAsideAndChargesOne(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	all := numbered("m", 20)
	f.add(topic, plain(all...)...)
	for step := 1; step <= 3; step++ {
		f.failOnce(topic, errBoom, all...)
		equal(t, "messages set aside", f.rows("waiting"), len(all))
		equal(t, "attempts charged", scalar[int](f, "SELECT sum(attempts) FROM {schema}.waiting"), step)
		f.retryNow("")
	}
}

func TestRetryAfterOnAWholeBatchHoldsTheSubscriber(t *testing.T) {
	for name, cause := range map[string]error{"plain error": errBoom, "Unavailable": pgoutbox.Unavailable(errBoom)} {
		t.Run(name, func(t *testing.T) {
			const pause = 1500 * time.Millisecond
			f := setup(t)
			f.add(topic, plain("a", "b")...)
			calls := make(chan time.Time, 100)
			f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if holds(msgs, "a") {
					calls <- time.Now()
				}
				return pgoutbox.RetryAfter(cause, pause)
			})
			f.subscribe(topic)
			first := await(t, "a flush", calls)
			if gap := await(t, "the retry", calls).Sub(first); gap < pause {
				t.Errorf("retried after %v, want no sooner than %v", gap, pause)
			}
		})
	}
}
