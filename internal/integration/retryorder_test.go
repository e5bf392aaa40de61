package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// failAll adds messages whose payloads start with "bad", and has each fail once.
// A healthy message goes with them, so that they do not look like an outage.
func (f *fixture) failAll(msgs []pgoutbox.MessageOpts) {
	f.t.Helper()
	f.add(topic, slices.Concat(msgs, ownKeys("proof of life"))...)
	e := rejecting(errBoom)
	f.AddFlusher(topic, e.oneByOne())
	_, err := f.ProcessMessages(f.ctx, topic, pgoutbox.WithBatchSize(len(msgs)+1))
	isError(f.t, err, errBoom)
	sequence(f.t, "deliveries beside the failures", e.payloads(), "proof of life")
}

// makeRetriesDue is RetryNow for every key but "k", in two statements.
func (f *fixture) makeRetriesDue() {
	f.t.Helper()
	f.exec("UPDATE {schema}.holds SET due_at = clock_timestamp() WHERE key <> 'k'")
	f.exec("UPDATE {schema}.waiting SET due_at = clock_timestamp() WHERE due_at IS NOT NULL AND key = ''")
}

func TestNewMessagesGoAheadOfDueRetries(t *testing.T) {
	t.Parallel()
	for retried, retries := range unrelated {
		for added, messages := range unrelated {
			t.Run(fmt.Sprintf("%s behind %s", added, retried), func(t *testing.T) {
				long.Cases(t, "own keys behind own keys")
				f := setup(t, pgoutbox.WithRetry(retryLater))
				f.failAll(retries(numbered("bad", 400)...))
				f.makeRetriesDue()
				fresh := numbered("new", 10)
				f.add(topic, messages(fresh...)...)

				flusher := f.record(topic)
				f.subscribe(topic, batchesOf(40))
				sameSet(t, "new messages among the first 50", withPrefix(flusher.wait(t, 410)[:50], "new"), fresh...)
			})
		}
	}
}

func TestRetriesAreNotStarvedByABacklog(t *testing.T) {
	t.Parallel()
	for retried, retries := range unrelated {
		for added, messages := range unrelated {
			size := 20
			if retried == added {
				size = 1 // There is no room to share, so they must take turns.
			}
			t.Run(fmt.Sprintf("%s behind %s, batches of %d", retried, added, size), func(t *testing.T) {
				long.Cases(t, "own keys behind own keys, batches of 1")
				f := setup(t, pgoutbox.WithRetry(retryLater))
				f.failAll(retries("bad1", "bad2"))
				f.add(topic, messages(numbered("new", 60*size)...)...)
				f.makeRetriesDue()

				e := rejecting(nil)
				f.AddFlusher(topic, e.oneByOne())
				f.subscribe(topic, batchesOf(size))
				for _, retry := range []string{"bad1", "bad2"} {
					atMost(t, "batches before "+retry, len(e.callsBefore(t, retry))/size, 30)
				}
			})
		}
	}
}

func TestHeldKeyIsRetriedWithOneMessageAndThenInFullBatches(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	want := append([]string{"bad"}, numbered("m", 100)...)
	f.failAll(oneKey(want...))

	batches := f.logBatches(rejecting(errBoom).oneByOne())
	f.retryNow("k")
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "batches while it fails", batches.sizes(), 1)

	flusher := &recorder{}
	batches = f.logBatches(flusher)
	f.retryNow("k")
	f.subscribe(topic, batchesOf(50))
	sequence(t, "deliveries", flusher.wait(t, len(want)), want...)
	sizes := batches.sizes()
	equal(t, "first batch once it works", sizes[0], 1)
	equal(t, "largest batch", slices.Max(sizes), 50)
	atMost(t, "batches", len(sizes), 4) // The retry may count towards the first full one.
}

func TestDueDelayedMessageDoesNotWaitBehindOverdueRetries(t *testing.T) {
	t.Parallel()
	for name, retries := range unrelated {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			f.failAll(retries(numbered("bad", 3000)...))
			f.makeRetriesDue()
			f.add(topic, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: time.Microsecond})

			e := rejecting(errBoom)
			f.AddFlusher(topic, e.oneByOne())
			f.subscribe(topic, batchesOf(100))
			atMost(t, "retries on the way", len(e.callsBefore(t, "delayed")), 200)
		})
	}
}

func TestRecoveredKeyDoesNotWaitBehindOverdueRetries(t *testing.T) {
	t.Parallel()
	for name, retries := range unrelated {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			backlog := numbered("m", 500)
			f.failAll(slices.Concat(retries(numbered("bad", 3000)...), oneKey("bad, for now"), oneKey(backlog...)))

			// The others fall due while the key's retry is under way, so they are ahead of its backlog.
			f.retryNow("k")
			retry := f.gate(topic)
			e := rejecting(errBoom)
			f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
				if startsWith(m, "bad, for now") {
					return retry.Flush(nil, nil)
				}
				return e.send(ctx, m)
			}))
			f.subscribe(topic, batchesOf(100))
			await(t, "the key's retry", retry.entered)
			f.makeRetriesDue()
			retry.open()

			atMost(t, "retries on the way", len(withPrefix(e.callsBefore(t, backlog[len(backlog)-1]), "bad")), 600)
			sequence(t, "deliveries", e.payloads(), backlog...)
		})
	}
}
