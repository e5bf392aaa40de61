package floor

import (
	"cmp"
	"time"
)

// A [Floors] is too large to keep for every topic that a client has ever looked at. But one
// scan may cover many topics. They can share its [Mark], and each keep only its lowest row.

// Mark is the horizon as it was before a scan. A row that the scan could not see is
// above it, or is from a writer that was set aside.
type Mark struct {
	bound
	era, rewound int
}

// Mark returns the mark for a scan that began after the horizon was learned, and
// found the database in the given epoch. It is nil if that is not the horizon's.
func (s Safe) Mark(epoch int64) *Mark {
	if epoch == 0 || epoch != s.epoch {
		return nil
	}
	return &Mark{s.bound, s.era, s.rewinds.last()}
}

// Behind reports whether so many ids have been drawn above the horizon that a sample is worth its cost.
func (s Safe) Behind(lastID int64) bool { return lastID-s.id >= sampleEveryRows }

// Outlook turns marks into floors, for one reading. They are provisional: see [Floors.Provisional].
type Outlook struct {
	// Ignored lists the transactions that may yet commit a row below the floors.
	Ignored []int64

	safe   Safe
	heeded bound
}

// Outlook returns the outlook for a reading that has been started again so many times.
func (h *Horizon) Outlook(restarts int) Outlook { return h.current().outlook(ageToIgnore(restarts)) }

// outlook ignores only the writers that are at least so old.
func (s Safe) outlook(age time.Duration) Outlook {
	o := Outlook{safe: s, heeded: unbounded}
	for _, w := range s.aside {
		if w.age() >= age {
			o.Ignored = append(o.Ignored, w.XID)
		} else {
			o.heeded = o.heeded.min(w.bound)
		}
	}
	return o
}

// Since returns floors for the rows that the mark's scan could not see. It reports false
// if the mark is nil, or says nothing any more. The mark must be older than the outlook.
func (o *Outlook) Since(m *Mark) (id int64, due time.Time, ok bool) {
	b, ok := o.safe.rewind(m)
	if !ok {
		return 0, time.Time{}, false
	}
	b = b.min(o.heeded)
	return b.id + 1, time.UnixMicro(b.due), true
}

// rewind returns what is left of a mark's bound by now, or false if nothing is.
func (s Safe) rewind(m *Mark) (bound, bool) {
	if m == nil || m.era != s.era {
		return bound{}, false
	}
	return m.min(s.rewinds.after(m.rewound)), true
}

// Holds reports whether the outlook's floors were good for a database that was then found in this state.
func (o *Outlook) Holds(epoch, lastID int64, now time.Time) bool {
	return epoch == o.safe.epoch && lastID >= o.safe.id && now.UnixMicro() >= o.safe.due
}

// Seed gives new floors the result of two scans of their topic: the mark of each, with the
// lowest id that one saw and the earliest due time that the other did, in Unix microseconds.
// Either is 0 if there was none.
func (f *Floors) Seed(ids *Mark, firstID int64, dues *Mark, firstDue int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.catchUp()
	if b, ok := now.rewind(ids); ok {
		f.view.Epoch = now.epoch
		for i := range f.view.IDs {
			f.view.IDs[i] = min(b.id+1, cmp.Or(firstID, unbounded.id))
		}
	}
	if b, ok := now.rewind(dues); ok {
		f.view.Epoch, f.duesSince = now.epoch, time.Now()
		for i := range f.view.dues {
			f.view.dues[i] = min(b.due, cmp.Or(firstDue, unbounded.due))
		}
	}
}
