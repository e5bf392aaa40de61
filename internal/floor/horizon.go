// Package floor keeps the cost of a claim apart from the dead rows that vacuum
// cannot clear. A floor is a point in a lane below which no row is left and
// none can appear, so a claim starts there.
//
// Ids commit out of order, so the last id seen is no floor. But a transaction
// that has drawn an id holds a lock on the sequence until it ends. Read the
// sequence, then that lock's holders: once they are gone, every id up to the
// value read is visible or never will be. That value is the horizon. Due times
// have one too, from the clock and the writers of the tables that hold them.
//
// After a crash or a failover, ids can be issued a second time. The database
// therefore has an epoch, a number that such an event changes, and everything
// learned here holds for one epoch only.
//
// The package only does the arithmetic. Package claim reads the database for it.
//
// # Invariants
//
//   - A floor never passes the horizon, nor a row that a scan has seen.
//   - A floor rises only by a scan that began after that horizon was learned.
//   - Forgetting is always safe. It costs one slow claim.
//
// Lock order: a [Horizon] and each [Floors] have a lock of their own. No code
// holds two, or calls out while holding one.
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

// Writer is an open transaction that may yet commit a row.
type Writer struct {
	Name     string
	Prepared bool
}

// Sample is a reading of the sequence and the clock, followed by a reading of
// the transactions that may still commit something lower.
type Sample struct {
	Epoch      int64
	LastID     int64
	Now        time.Time
	IDWriters  []Writer
	DueWriters []Writer
}

// Safe is the horizon at one moment. Floors may rise as far as it, after a scan
// that started later.
type Safe struct {
	epoch int64
	era   int   // see Horizon.era
	id    int64 // no id up to this one is still to commit
	due   int64 // nor a due time, in Unix microseconds, below this one
}

// Horizon follows the horizon of one outbox, for all its topics. The zero value is ready.
type Horizon struct {
	mu    sync.Mutex
	epoch int64
	// era counts the times that this client has had to forget: the epoch changed,
	// or the sequence or the clock went backwards. Floors from an earlier era are dropped.
	era       int
	ids, dues tracker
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
	return h.safe(), Ticket(h.samples), h.passed >= sampleEveryRows || time.Since(h.sampledAt) >= sampleEvery
}

func (h *Horizon) safe() Safe { return Safe{h.epoch, h.era, h.ids.safe, h.dues.safe} }

// Took notes a claim of rows whose highest id was lastID. Rows taken from above
// the horizon stay in the way of later claims, so enough of them call for a sample.
func (h *Horizon) Took(rows int, lastID int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if lastID > h.ids.safe {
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

	now := s.Now.UnixMicro()
	if s.Epoch != h.epoch || s.LastID < h.ids.latest || now < h.dues.latest {
		h.epoch, h.era, h.ids, h.dues = s.Epoch, h.era+1, tracker{}, tracker{}
	}
	h.ids.observe(s.LastID, s.IDWriters)
	h.dues.observe(now, s.DueWriters)
	return h.safe(), true
}

// tracker finds the horizon of one rising value: the sequence, or the clock.
// It waits for the writers of one reading at a time. Waiting for those of each
// newest reading would never end on a busy database.
type tracker struct {
	safe    int64 // the last reading whose writers have all ended
	pending int64 // the reading that becomes safe when awaited have ended
	latest  int64 // the newest reading
	awaited []Writer
}

func (t *tracker) observe(value int64, writers []Writer) {
	t.latest = value
	var left []Writer
	mayHavePrepared := false
	for _, w := range t.awaited {
		if slices.Contains(writers, w) {
			left = append(left, w)
		} else if !w.Prepared {
			mayHavePrepared = true
		}
	}
	// A writer that has vanished may have run PREPARE TRANSACTION, which keeps the
	// lock, possibly under another name. So wait for every prepared one too.
	for _, w := range writers {
		if mayHavePrepared && w.Prepared && !slices.Contains(left, w) {
			left = append(left, w)
		}
	}
	if t.awaited = left; len(left) > 0 {
		return
	}
	t.safe, t.pending, t.awaited = t.pending, value, writers
	if len(writers) == 0 {
		t.safe = value
	}
}
