package delivery

import (
	"fmt"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
)

// longestUsualFlush is when a flush counts as running long, unless half its timeout is sooner.
const longestUsualFlush = time.Minute

// Topic is what a client remembers of a topic's deliveries. It is safe for concurrent use.
type Topic struct {
	Name   string
	Claims *claim.Topic
	// Outage follows the batches of which nothing got through.
	Outage diagnosis.Tracker

	mu    sync.Mutex
	rules rules.Topic
	// flushing has the start of each flush that is under way.
	flushing     map[*Delivery]time.Time
	lastTimedOut bool
}

// Plan begins a pass. calls may be nil. If the pass flushes nothing, the caller must
// end it with [Topic.Record]. Otherwise [Delivery.Settle] does.
func (t *Topic) Plan(caller rules.Caller, calls *Calls) rules.Plan {
	t.mu.Lock()
	plan := t.rules.Plan(caller, time.Now())
	t.mu.Unlock()
	if calls != nil {
		calls.share(func(s *rules.Shares) { s.Fit(&plan) })
	}
	return plan
}

// Record ends a pass.
func (t *Topic) Record(plan rules.Plan, backlog rules.Backlog, batch *rules.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules.Record(plan, backlog, batch, time.Now())
}

// lost ends a pass whose batch was flushed, and could not be committed.
func (t *Topic) lost(plan rules.Plan, batch *claim.Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rules.Record(plan, batch.Backlog, nil, time.Now())
	t.rules.Lost(batch.Rows[0].ID, len(batch.Rows))
}

func (t *Topic) flushStarted(d *Delivery) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flushing == nil {
		t.flushing = map[*Delivery]time.Time{}
	}
	t.flushing[d] = time.Now()
}

func (t *Topic) flushEnded(d *Delivery, timedOut bool) (took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	took, t.lastTimedOut = time.Since(t.flushing[d]), timedOut
	delete(t.flushing, d)
	return took
}

// flushedInMix records how the topic's part of a mixed flush ended.
func (t *Topic) flushedInMix(timedOut bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastTimedOut = timedOut
}

// LastTimedOut reports whether the last flush to end ran to its timeout.
func (t *Topic) LastTimedOut() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastTimedOut
}

// LongFlush returns an error while a flush is running long, and when that began. One that
// hangs would otherwise show nowhere until it had timed out several times.
func (t *Topic) LongFlush() (since time.Time, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for d, started := range t.flushing {
		if time.Since(started) >= min(d.Timeout/2, longestUsualFlush) && (since.IsZero() || started.Before(since)) {
			since = started
		}
	}
	if since.IsZero() {
		return since, nil
	}
	return since, fmt.Errorf("a flush has been running for %v", time.Since(since).Round(time.Millisecond))
}
