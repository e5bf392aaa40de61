package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestOversizedMessageIsNotStarvedByATrickle(t *testing.T) {
	t.Parallel()
	// Each of these leaves one message that a claim takes before the ordinary ones.
	delayed := func(f *fixture) { f.add(topic, pgoutbox.MessageOpts{Payload: []byte("x"), Delay: time.Microsecond}) }
	priority := func(f *fixture) { f.add(topic, pgoutbox.MessageOpts{Payload: []byte("x"), Priority: 1}) }
	retried := (*fixture).makeRetriesDue
	// Most cases are scaled down, with the limit.
	lowLimit := pgoutbox.WithBatchBytes(16 << 10)
	for name, c := range map[string]struct {
		trickle  func(*fixture)
		messages maker
		bytes    int
		limit    pgoutbox.ProcessOpt
	}{
		"delayed, default limit": {delayed, plain, 17 << 20, nil},
		"delayed, one key":       {delayed, oneKey, 17 << 10, lowLimit},
		"priority, unkeyed":      {priority, plain, 17 << 10, lowLimit},
		"priority, one key":      {priority, oneKey, 17 << 10, lowLimit},
		"retried, unkeyed":       {retried, plain, 17 << 10, lowLimit},
		"retried, one key":       {retried, oneKey, 17 << 10, lowLimit},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "delayed, one key", "priority, unkeyed", "retried, one key")
			f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: never}))
			f.failAll(plain("bad"))
			f.add(topic, c.messages(strings.Repeat("m", c.bytes))...)
			f.add(topic, c.messages(numbered("m", 100)...)...)

			e := rejecting(errBoom)
			f.AddFlusher(topic, e.oneByOne())
			for range 10 {
				c.trickle(f)
				if _, err := f.ProcessMessages(f.ctx, topic, c.limit); err != nil {
					isError(t, err, errBoom)
				}
			}
			equal(t, "arrived in ten passes", len(withPrefix(e.payloads(), "m")), 101)
		})
	}
}

func TestHeadersCountTowardsBatchBytes(t *testing.T) {
	t.Parallel()
	const limit, count = 1 << 20, 40
	headers := map[string]string{"h": strings.Repeat("x", 64_000)}
	heavy := func(msgs []pgoutbox.MessageOpts, delay time.Duration) []pgoutbox.MessageOpts {
		for i := range msgs {
			msgs[i].Headers, msgs[i].Delay = headers, delay
		}
		return msgs
	}
	names := numbered("bad", count)
	fills := map[string]func(*fixture){
		"delayed": func(f *fixture) { f.add(topic, heavy(plain(names...), time.Microsecond)...) },
	}
	for name, messages := range keyings {
		fills[name] = func(f *fixture) { f.add(topic, heavy(messages(names...), 0)...) }
		fills[name+", retried"] = func(f *fixture) {
			f.failAll(heavy(messages(names...), 0))
			f.makeRetriesDue()
			_, err := f.RetryNow(f.ctx, topic, "k")
			noError(f.t, err)
		}
	}
	for name, fill := range fills {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "unkeyed", "one key, retried")
			f := setup(t, pgoutbox.WithRetry(retryLater))
			fill(f)
			flusher := &recorder{}
			batches := f.logBatches(flusher)
			f.subscribe(topic, pgoutbox.WithProcessOpts(pgoutbox.WithBatchBytes(limit)))
			sameSet(t, "deliveries", flusher.wait(t, count), names...)
			atMost(t, "bytes of headers in a batch", slices.Max(batches.sizes())*len(headers["h"]), limit)
		})
	}
}

func TestSplittingThatGivesUpLetsNoLaterPieceOvertake(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	// The large message puts k2 in another flush than k1, which splitting never gets to.
	f.add(topic, slices.Concat(ownKeys("bad 1", "bad 2"), oneKey("k1"), ownKeys("bad 3"), plain(strings.Repeat("x", 2000)), oneKey("k2"))...)
	e := rejecting(errBoom)
	f.AddFlusher(topic, e.allOrNothing())
	for range 5 {
		_, _ = f.ProcessMessages(f.ctx, topic, pgoutbox.WithBatchBytes(1000)) // The bad ones fail.
	}
	sequence(t, "key k", withPrefix(e.payloads(), "k"), "k1", "k2")
}
