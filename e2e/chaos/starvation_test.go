package chaos

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
)

const crowdedBatch = 8

// crowded has more retries due at every claim than fit in a batch. It has one worker,
// and detaches no call, so the retries ahead of a message do not depend on the machine's speed.
var crowded = rig.Config{
	Topics: map[string]history.Topic{scripted: {
		Retries:  true,
		Troubled: troubledKeys(map[history.Trouble]int{history.Snoozed: 5 * crowdedBatch, history.Failing: 2 * crowdedBatch}),
		// One batch may have been claimed before the message's commit, and it shares the next with retries.
		MostRetriesAhead: 2 * crowdedBatch,
	}},
	Lease: time.Hour, BatchSize: crowdedBatch, Workers: 1, Snooze: time.Microsecond,
}

// addAmidRetries adds healthy messages, one at a time, while the troubled keys are being retried.
func addAmidRetries(_ *testing.T, r *rig.Rig) {
	const healthy = 10
	topic := crowded.Topics[scripted]
	producer := r.Producer()
	producer.AddKeys(scripted, slices.Sorted(maps.Keys(topic.Troubled))...)
	r.Consumer()
	r.Await("retries", func(h *history.History) bool {
		met := h.TroubleMet(scripted)
		return met[history.Snoozed]+met[history.Failing] > len(topic.Troubled)
	})

	for i := range healthy {
		number := producer.AddKeys(scripted, strconv.Itoa(i))
		r.Await("a healthy message to arrive, or to be starved", func(h *history.History) bool {
			return h.HealthyWaiting() == 0 || h.RetriesAhead(number) > topic.MostRetriesAhead
		})
	}
	producer.Stop()
	r.Relieve()
	r.Drain()
}
