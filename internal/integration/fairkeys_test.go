package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// fairPasses makes n passes with fair keys, and returns what they delivered.
func (f *fixture) fairPasses(n int, opts ...pgoutbox.ProcessOpt) (delivered []string) {
	f.t.Helper()
	f.AddFlusher(topic, pgoutbox.NewNopFlusher())
	for range n {
		delivered = append(delivered, f.process(topic, append(opts, pgoutbox.WithFairKeys())...)...)
	}
	return delivered
}

// keyPerSlot returns a key for each of the slots.
func keyPerSlot() []string {
	bySlot := map[int16]string{}
	for _, key := range numbered("key", 1000) {
		bySlot[lane.Of(key, 0)] = key
	}
	return slices.Sorted(maps.Values(bySlot))
}

func TestFairKeysLetOtherKeysPassABurst(t *testing.T) {
	f := setup(t)
	f.fill(topic, "burst", 5000)
	f.add(topic, ownKeys(numbered("small", 100)...)...)
	f.record(topic)
	sequence(t, "small keys in a batch that is not fair", withPrefix(f.process(topic, pgoutbox.WithBatchSize(200)), "small"))

	delivered := f.fairPasses(3)
	atLeast(t, "small keys in three batches", len(withPrefix(delivered, "small")), 90)
	atLeast(t, "all messages in three batches", len(delivered), 2000) // The burst gets the room that they leave.
}

func TestFairKeysGiveEverySlotATurnInSmallBatches(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 5, 31} {
		t.Run(fmt.Sprint("batches of ", size), func(t *testing.T) {
			long.Cases(t, "batches of 1")
			f := setup(t)
			keys := keyPerSlot()
			var msgs []pgoutbox.MessageOpts
			for _, key := range keys {
				msgs = append(msgs, keyed(key, slices.Repeat([]string{key}, 100)...)...)
			}
			f.add(topic, msgs...)

			round := (len(keys) + size - 1) / size
			delivered := f.fairPasses(2*round, pgoutbox.WithBatchSize(size))
			sequence(t, "keys served in two rounds", slices.Compact(slices.Sorted(slices.Values(delivered))), keys...)
		})
	}
}

func TestFairKeysShareBetweenKeyedAndUnkeyedMessages(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ burst, small string }{"keyed burst": {"k", ""}, "unkeyed burst": {"", "k"}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.fill(topic, c.burst, 1000)
			f.add(topic, keyed(c.small, "small1", "small2")...)
			sequence(t, "in three batches", withPrefix(f.fairPasses(3, pgoutbox.WithBatchSize(100)), "small"), "small1", "small2")
		})
	}
}

func TestFairKeysKeepEachKeyInOrder(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
	msgs := slices.Concat(keyed("burst", numbered("b", 500)...), spread(70, 10))
	f.add(topic, msgs...)
	var calls atomic.Int64
	e := &endpoint{answer: func(context.Context, *pgoutbox.Message) error {
		if calls.Add(1)%97 == 0 {
			return errBoom
		}
		return nil
	}}
	// The byte limit cuts many of the batches short.
	opts := pgoutbox.WithProcessOpts(pgoutbox.WithFairKeys(), pgoutbox.WithBatchSize(50), pgoutbox.WithBatchBytes(500))
	for _, consumer := range []*fixture{f, f.start(pgoutbox.WithRetry(retryAtOnce(-1)))} {
		consumer.AddFlusher(topic, e.oneByOne())
		consumer.subscribe(topic, opts, pgoutbox.WithConcurrency(2))
	}
	f.waitDrained()
	equal(t, "deliveries", len(e.messages()), len(msgs))
	inKeyOrder(t, e.messages())
}

func TestFairKeysLeaveAnExclusiveTopicItsWholeOrder(t *testing.T) {
	f := setup(t)
	want := numbered("m", 120)
	f.add(topic, slices.Concat(oneKey(want[:80]...), ownKeys(want[80:100]...), plain(want[100:]...))...)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithExclusive(), batchesOf(40), pgoutbox.WithProcessOpts(pgoutbox.WithFairKeys()))
	sequence(t, "deliveries", flusher.wait(t, len(want)), want...)
}
