package integration

import (
	"math/rand/v2"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// fillIncompressible adds a thousand messages of 4 KB. It returns a function that tells
// how much the tables have grown since, as a share of their size. Every row that is
// written again adds to that, and unlike the WAL it is out of other tests' reach.
func (f *fixture) fillIncompressible(messages maker) (growth func() float64) {
	f.t.Helper()
	for _, table := range []string{"messages", "waiting"} {
		f.exec("ALTER TABLE {schema}." + table + " SET (autovacuum_enabled = false, toast.autovacuum_enabled = false)")
	}
	payload := make([]byte, 4000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // It never fails.
	msgs := messages(numbered("m", 1000)...)
	for i := range msgs {
		msgs[i].Payload = payload
	}
	f.add(topic, msgs...)
	size := func() float64 {
		return scalar[float64](f, "SELECT (pg_total_relation_size('{schema}.messages') + pg_total_relation_size('{schema}.waiting'))::float8")
	}
	before := size()
	return func() float64 { return size()/before - 1 }
}

func TestFailedBatchIsNotWrittenAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cause      error
		messages   maker
		mostGrowth float64
	}{
		"Unavailable": {pgoutbox.Unavailable(errBoom), plain, 0.01},
		// The few that fail alone move. Taking the batch and putting it back, as Unavailable does,
		// writes a twentieth of its size to the WAL. They may cost as much again in each pass.
		"plain error, unkeyed":  {errBoom, plain, 1},
		"plain error, own keys": {errBoom, ownKeys, 1},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "plain error, unkeyed")
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
			growth := f.fillIncompressible(c.messages)
			f.AddFlusher(topic, &destination{cause: c.cause})
			for range 20 {
				_, err := f.ProcessMessages(f.ctx, topic)
				isError(t, err, errBoom)
			}
			atMost(t, "growth in 20 passes", growth(), c.mostGrowth)
			equal(t, "pending", f.pending(), 1000)
		})
	}
}

func TestOutageMovesAMessageOnceAtMost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		named    bool
		messages maker
	}{
		"named failures, unkeyed":  {true, plain},
		"named failures, own keys": {true, ownKeys},
		"named failures, one key":  {true, oneKey},
		"plain errors, one key":    {false, oneKey}, // The backlog moves behind the message that failed alone.
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "named failures, own keys")
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(-1)))
			growth := f.fillIncompressible(c.messages)
			down := &destination{cause: errBoom}
			var flusher pgoutbox.Flusher = down
			if c.named {
				flusher = pgoutbox.EachMessage(down.send)
			}
			// The gate holds the consumer still, so that the number of passes does not depend on the load.
			measuring, flushes := f.gate(topic), 0
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if flushes++; flushes == 20 {
					_ = measuring.Flush(ctx, msgs)
				}
				return flusher.Flush(ctx, msgs)
			})
			f.subscribe(topic)
			await(t, "the 20th flush", measuring.entered)
			atMost(t, "growth in 20 flushes", growth(), 1.7) // One move, and the probes.
		})
	}
}
