package floor

import (
	"slices"
	"sync"
	"time"
)

// Sampling reads pg_locks, so it is done only when it would spare more than it costs.
const (
	sampleEveryRows = 256
	sampleEvery     = 250 * time.Millisecond
)

// Sample is a reading of the sequence and the clock, followed by a reading of
// the transactions that may still commit something lower.
type Sample struct {
	Epoch   int64
	LastID  int64
	Now     time.Time
	Writers []Writer
}

// bound is a value of the sequence and one of the clock. What it bounds has a
// higher id, and a due time that is no earlier.
type bound struct {
	id  int64
	due int64 // in Unix microseconds
}

func (b bound) min(other bound) bound { return bound{min(b.id, other.id), min(b.due, other.due)} }

// Safe is the horizon at one moment. Floors may rise as far as it, after a scan
// that started later.
type Safe struct {
	// bound is below every row still to commit, but for those of the writers in aside.
	bound
	aside   []writer
	rewinds rewinds
	epoch   int64
	// era counts the times that this client has had to forget: the epoch changed,
	// or the sequence or the clock went backwards. Floors from an earlier era are dropped.
	era int
}

// Horizon follows the horizon of one outbox, for all its topics. The zero value is ready.
type Horizon struct {
	mu sync.Mutex
	// safe is handed out, so its slices are replaced and never changed.
	safe Safe
	// latest and writers are from the newest sample.
	latest    bound
	writers   []writer
	samples   int
	sampledAt time.Time
	passed    int // rows taken from above the horizon since the last sample
}

// Ticket tells Observe how many samples there had been when this one was begun.
type Ticket int

// Look returns the horizon, and whether to take a sample.
func (h *Horizon) Look() (safe Safe, ticket Ticket, sample bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.safe, Ticket(h.samples), h.passed >= sampleEveryRows || time.Since(h.sampledAt) >= sampleEvery
}

func (h *Horizon) current() Safe {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.safe
}

// Took notes a claim of rows whose highest id was lastID. Rows taken from above
// the horizon stay in the way of later claims, so enough of them call for a sample.
func (h *Horizon) Took(rows int, lastID int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if lastID > h.safe.id {
		h.passed += rows
	}
}

// Observe takes a sample in. It refuses one that overlapped another, since it
// cannot tell which of the two is the later.
func (h *Horizon) Observe(ticket Ticket, s Sample) (Safe, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ticket != Ticket(h.samples) {
		return Safe{}, false
	}
	h.samples++
	h.sampledAt, h.passed = time.Now(), 0
	if s.Epoch == 0 { // The database is new, or has just crashed. No floor can rise until a sample has its next epoch.
		h.sampledAt = time.Time{}
	}

	now := bound{s.LastID, s.Now.UnixMicro()}
	if s.Epoch != h.safe.epoch || now.id < h.latest.id || now.due < h.latest.due {
		h.safe, h.latest, h.writers = Safe{epoch: s.Epoch, era: h.safe.era + 1}, bound{}, nil
	}
	h.writers, h.latest = follow(h.writers, h.latest, s.Writers, now), now
	h.update()
	return h.safe, true
}

// Ended says that transactions which a [View] ignored have been found to be over. The next
// sample would not do to show that: a transaction's locks outlast its commit by a moment.
func (h *Horizon) Ended(xids []int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.writers {
		if w := &h.writers[i]; slices.Contains(xids, w.XID) {
			w.ended, h.sampledAt = true, time.Time{}
		}
	}
	h.update()
}

// update works the horizon out from the writers, and logs a rewind for those that
// are set aside no longer.
func (h *Horizon) update() {
	before := h.safe.aside
	h.safe.bound, h.safe.aside = h.latest, nil
	for _, w := range h.writers {
		if w.isSetAside() {
			h.safe.aside = append(h.safe.aside, w)
		} else {
			h.safe.bound = h.safe.min(w.bound)
		}
	}
	for _, w := range before {
		if !slices.ContainsFunc(h.safe.aside, w.is) {
			h.safe.rewinds = h.safe.rewinds.with(w.bound)
		}
	}
}
