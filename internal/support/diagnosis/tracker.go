package diagnosis

import (
	"sync"
	"time"
)

// One bad message fails just as a dead destination does, again and again. What tells them
// apart is what becomes of other messages. So a topic counts as failing only if the flusher
// has failed it as a whole, or several different messages have failed and none has got through.
// No rule of delivery depends on this. It is only what operators are told.
const (
	// SeveralMessages is how many that takes.
	SeveralMessages = 3
	// saveEvery is how often a lasting outage is written to the database again.
	saveEvery = 10 * time.Second
)

// Failure is a batch of which something failed, and nothing got through.
type Failure struct {
	// Whole says that the topic cannot go on, whichever message is at fault.
	Whole bool
	// Firsts counts the messages that had never failed before, and Deaths the new dead letters.
	Firsts, Deaths int
	// Detached says that it is one detached call.
	Detached bool
	// NoPolicy says that the batch was put back whole, where a retry policy would have looked for
	// a bad message in it. So the cause may be one message, and the destination may be well.
	NoPolicy bool
	Err      error
}

// Record is what a claim saw of the database's record of the topic's outage.
type Record struct {
	// Stored says that there is one. It was read after ReadAfter, by this client's clock.
	Stored    bool
	ReadAfter time.Time
	// Current says that one of the claim's messages was waiting in that outage. See [Outage.Includes].
	Current bool
}

// Tracker follows one client's passes of one topic, and says whether the topic is in an
// outage. The database has a record of that too, which any client's delivery removes.
//
// The zero value is ready. It is safe for concurrent use, and its lock is taken last.
type Tracker struct {
	mu sync.Mutex
	// hasDelivered is false for a client that has just started. Its first failure may be
	// that of a retry, which proves nothing. So it believes the record.
	hasDelivered bool
	run          run
	// staleRecord says that the database may have a record of an outage that is over.
	staleRecord bool
}

// run is the failures since this client's last delivery.
type run struct {
	// since is the first failure that says something of the destination, and latest the last of any kind.
	since, latest time.Time
	// topicSince is as since, but begins again when another client delivers.
	topicSince time.Time
	err        error
	// failures counts batches, or their new messages where that is more.
	failures       int
	firsts, deaths int
	whole          bool
	// noPolicy is that of the latest failure.
	noPolicy bool
	// inherited says that it began before this client did, with any number of messages.
	inherited bool
	// detached says that a detached call has failed. Its retry may be running, where no claim sees it.
	detached bool
	// drained says that nothing which failed is waiting any more.
	drained bool

	// savedAt is when the last write of the record began, and writtenAt when one last ended.
	savedAt, writtenAt time.Time
	// savedRefusing and savedNoPolicy are what that write said. A change in either is written at once.
	savedRefusing, savedNoPolicy bool
}

func (r *run) refusing() bool { return r.deaths >= SeveralMessages }

func (r *run) isOutage(now time.Time) bool {
	if r.drained {
		return r.refusing() && now.Sub(r.latest) < RefusalsCountFor
	}
	return r.whole || r.firsts >= SeveralMessages
}

// noteRecord notices that the record which this client saved has been removed.
func (r *run) noteRecord(record Record) (othersDelivered bool) {
	if record.Stored || r.writtenAt.IsZero() || record.ReadAfter.Before(r.writtenAt) {
		return false
	}
	r.topicSince, r.inherited = time.Time{}, false
	return true
}

// Delivered follows a batch of which something got through.
func (t *Tracker) Delivered() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The delivery's own commit removes the record, unless that was saved after its claim.
	t.staleRecord = t.staleRecord || !t.run.savedAt.IsZero()
	t.hasDelivered, t.run = true, run{}
}

// Forget is for a client that may no longer consume the topic, and so knows nothing of it.
func (t *Tracker) Forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hasDelivered, t.run = false, run{}
}

// Failed follows a batch of which nothing got through.
func (t *Tracker) Failed(f Failure, record Record, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.run
	if r.noteRecord(record); r.drained {
		r.drained, r.whole, r.inherited = false, false, false
		if now.Sub(r.latest) > RefusalsCountFor {
			r.since, r.topicSince = time.Time{}, time.Time{}
		}
	} else if record.Current && !t.hasDelivered && r.savedAt.IsZero() {
		r.whole, r.inherited = true, true
	}
	r.latest, r.err, r.whole, r.detached = now, f.Err, r.whole || f.Whole, r.detached || f.Detached
	r.failures, r.firsts, r.deaths = r.failures+max(f.Firsts, 1), r.firsts+f.Firsts, r.deaths+f.Deaths
	r.noPolicy = f.NoPolicy
	if !r.whole && f.Firsts == 0 {
		return // A key that was stuck already has failed again.
	}
	if r.since.IsZero() {
		r.since = now
	}
	if r.topicSince.IsZero() {
		r.topicSince = now
	}
}

// FoundNothing follows a pass that found no message ready or due. noneWaiting says that
// there is none that will be due later, either.
func (t *Tracker) FoundNothing(noneWaiting bool, record Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.run
	switch {
	case r.drained:
	case r.noteRecord(record):
		// This client may be the only one that fails. Then its next failure continues the run.
		r.drained, r.firsts, r.deaths = true, 0, 0
	case noneWaiting && (record.Stored || r.failures > 0):
		r.drained, t.staleRecord = true, t.staleRecord || record.Stored
	case (r.whole || r.firsts > 0) && !r.inherited && !r.detached && r.firsts <= r.deaths:
		r.drained = true // What waits has only been delayed, or has failed in another client.
	}
}

// Outage returns the outage and its last error, once it has had so many failures. Otherwise the error is nil.
func (t *Tracker) Outage(failures int, now time.Time) (Outage, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.run
	if !r.isOutage(now) || r.failures < failures {
		return Outage{}, nil
	}
	return Outage{Since: r.since, Latest: r.latest, Refusing: r.refusing(), NoPolicy: r.noPolicy}, r.err
}

// ToSave returns the outage and its last error if the record is due to be written. Otherwise
// the error is nil. The caller must write it, and then call [Tracker.Saved].
func (t *Tracker) ToSave(now time.Time) (Outage, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.run
	upToDate := now.Sub(r.savedAt) < saveEvery && r.savedRefusing == r.refusing() && r.savedNoPolicy == r.noPolicy
	if r.drained || !r.isOutage(now) || r.topicSince.IsZero() || upToDate {
		return Outage{}, nil
	}
	r.savedAt, r.savedRefusing, r.savedNoPolicy, t.staleRecord = now, r.refusing(), r.noPolicy, false
	return Outage{Since: r.topicSince, Latest: r.latest, Refusing: r.refusing(), NoPolicy: r.noPolicy, Inherited: r.inherited}, r.err
}

// Saved follows the attempt to write the record. Another pass may have delivered meanwhile.
func (t *Tracker) Saved(written bool, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !written:
		t.run.savedAt = time.Time{}
	case t.run.savedAt.IsZero():
		t.staleRecord = true
	default:
		t.run.writtenAt = now
	}
}

// ToRemove reports, once, that the caller should remove the record, unless that is of refusals.
// Those leave nothing waiting, and lapse by themselves.
func (t *Tracker) ToRemove() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	stale := t.staleRecord
	t.staleRecord = false
	return stale
}
