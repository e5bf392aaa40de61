package floor

import (
	"slices"
	"time"
)

// setAsideAfter is how long a producer holds the horizon back. Each one that is set
// aside costs a claim a fresh start when it ends, so the many short ones are waited for.
const setAsideAfter = 250 * time.Millisecond

// Writer is an open transaction that may yet commit a row.
type Writer struct {
	Name     string
	Prepared bool
	// XID is its top-level transaction id, of 64 bits, or 0 if it has none yet.
	XID int64
	// IDs says that it has locked the sequence, and Dues a table of due times.
	IDs, Dues bool
}

// writer is what all the samples so far have shown of a Writer.
type writer struct {
	Writer
	// bound is below its rows. Each half is from the last sample before it took that lock.
	bound bound
	// firstSeen and lastSeen are by the database's clock, in Unix microseconds.
	firstSeen, lastSeen int64
	ended               bool
}

func (w writer) is(other writer) bool { return w.Name == other.Name && w.Prepared == other.Prepared }

func (w writer) age() time.Duration { return time.Duration(w.lastSeen-w.firstSeen) * time.Microsecond }

// isSetAside reports whether the horizon moves on without the writer. That takes its
// transaction id, by which a reader can tell whether it has ended.
func (w writer) isSetAside() bool { return w.IDs && w.XID != 0 && !w.ended && w.age() >= setAsideAfter }

// follow returns the writers of the sample taken at now, with what is known of them
// from the sample before it, which was taken at then.
func follow(known []writer, then bound, seen []Writer, now bound) []writer {
	writers := make([]writer, len(seen))
	for i, s := range seen {
		w := writer{Writer: s, bound: then, firstSeen: now.due}
		if at := slices.IndexFunc(known, w.is); at >= 0 {
			w = known[at]
			w.XID, w.IDs, w.Dues = max(w.XID, s.XID), w.IDs || s.IDs, w.Dues || s.Dues
		} else if s.Prepared {
			w.inherit(known)
		}
		if !w.IDs {
			w.bound.id = now.id
		}
		if !w.Dues {
			w.bound.due = now.due
		}
		w.lastSeen = now.due
		writers[i] = w
	}
	return writers
}

// inherit gives a newly prepared transaction the bounds of every writer that it may have
// been. PREPARE TRANSACTION keeps the locks, but can move them to another name. It moves
// them one by one, so a sample may show only some, and the writer counts as having all.
func (w *writer) inherit(known []writer) {
	w.IDs, w.Dues = true, true
	for _, k := range known {
		if !k.Prepared && (k.XID == w.XID || k.XID == 0 || w.XID == 0) {
			w.bound = w.bound.min(k.bound)
		}
	}
}
