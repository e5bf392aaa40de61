package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// inChunks gives the flusher three messages at a time, and gives up at the first error.
func inChunks(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	for chunk := range slices.Chunk(msgs, 3) {
		if err := next.Flush(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// The error names the failures of one chunk, which must not be taken to mean that the later chunks were delivered.
func TestMiddlewareThatStopsAtAFailedChunkLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		middleware pgoutbox.OutboxOpt
		messages   maker
		badAt      int
	}{
		"first chunk":  {around(inChunks), plain, 1},
		"second chunk": {around(inChunks), ownKeys, 4},
		"one key":      {around(inChunks), oneKey, 4},
		"own context and error": {around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			if err := inChunks(next, ownContext{context.WithValue(ctx, spanKey{}, "span"), ctx}, msgs); err != nil {
				return fmt.Errorf("wrapped: %w", err)
			}
			return nil
		}), plain, 1},
	} {
		for _, concurrency := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s, concurrency %d", name, concurrency), func(t *testing.T) {
				long.Cases(t, "first chunk, concurrency 1")
				f := setup(t, c.middleware, pgoutbox.WithRetry(retryAtOnce(2)))
				healthy := numbered("m", 10)
				f.add(topic, c.messages(slices.Insert(slices.Clone(healthy), c.badAt, "bad")...)...)
				e := rejecting(errBoom)
				f.AddFlusher(topic, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(concurrency)))
				f.subscribe(topic)
				f.waitDrained()

				sequence(t, "messages that arrived", slices.Compact(slices.Sorted(slices.Values(e.payloads()))), healthy...)
				sequence(t, "dead letters", deadPayloads(f.dead(topic)), "bad")
			})
		}
	}
}
