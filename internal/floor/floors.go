package floor

import (
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// A topic has a floor for the due times of each priority, and one more for those
// of its holds. Holds is the index of that last one.
const Holds = lane.Priorities

// SlowHolds is one more index, among the floors of rows that have never failed. It
// is for the holds of slow keys, and Holds is then for the other holds.
const SlowHolds = Holds + 1

// A clock that stepped back and caught up between two samples could leave a
// row below a due floor, so those are relearned now and then.
const dueFloorLife = time.Minute

// View is a topic's floors at one moment. The zero value hides nothing.
type View struct {
	// Epoch is the epoch of the database in which the floors hold.
	Epoch int64
	// IDs has the floor of each lane.
	IDs  [lane.Count]int64
	dues [Holds + 1]int64 // in Unix microseconds
	// untried are floors for the due times of rows that have never failed. They let a
	// claim find those behind a crowd of overdue retries, without passing it each time.
	untried [SlowHolds + 1]int64
}

// Due returns the floor of one kind of due time.
func (v *View) Due(i int) pgtype.Timestamptz { return microseconds(v.dues[i]) }

// Dues returns the floors of all the due times.
func (v *View) Dues() []pgtype.Timestamptz { return everyKind(len(v.dues), v.Due) }

// UntriedDue is [View.Due] for the rows that have never failed.
func (v *View) UntriedDue(i int) pgtype.Timestamptz {
	return microseconds(max(v.dues[min(i, Holds)], v.untried[i]))
}

// UntriedDues is [View.Dues] for the rows that have never failed.
func (v *View) UntriedDues() []pgtype.Timestamptz { return everyKind(len(v.untried), v.UntriedDue) }

func everyKind(kinds int, floor func(int) pgtype.Timestamptz) []pgtype.Timestamptz {
	floors := make([]pgtype.Timestamptz, kinds)
	for i := range floors {
		floors[i] = floor(i)
	}
	return floors
}

// Lowest returns floors that hold for every lane.
func (v *View) Lowest() (id int64, due pgtype.Timestamptz) {
	return slices.Min(v.IDs[:]), microseconds(slices.Min(v.dues[:]))
}

func microseconds(unix int64) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: time.UnixMicro(unix), Valid: true}
}

// Scan is the lowest row found at or above each floor of a View.
type Scan struct {
	From  *View
	Epoch int64
	Heads []int64              // 0 for an empty lane
	Dues  []pgtype.Timestamptz // not Valid for none
	// Untried is Dues for the rows that have never failed, or nil if those were not looked for.
	Untried []pgtype.Timestamptz
}

// Floors holds one topic's floors. The zero value is ready.
type Floors struct {
	mu        sync.Mutex
	view      View
	era       int
	duesSince time.Time
}

// View returns the floors to scan from.
func (f *Floors) View() *View {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.duesSince) > dueFloorLife {
		f.view.dues, f.view.untried, f.duesSince = [Holds + 1]int64{}, [SlowHolds + 1]int64{}, time.Now()
	}
	view := f.view
	return &view
}

// Forget drops the floors.
func (f *Floors) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.view = View{}
}

// Raise lifts each floor to the horizon, or to the lowest row that the scan saw
// if that is lower. Another claim may have that row, and may yet roll back.
func (f *Floors) Raise(safe Safe, scan Scan) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if safe.era > f.era {
		f.view, f.era = View{}, safe.era
	}
	// The scan says nothing of rows below where it started, so it counts only
	// if the floors have not been dropped since.
	if safe.era != f.era || safe.epoch != scan.Epoch || scan.Epoch == 0 {
		return
	}
	f.view.Epoch = scan.Epoch
	for i, head := range scan.Heads {
		raised := safe.id + 1
		if head != 0 {
			raised = min(raised, head)
		}
		if scan.From.IDs[i] <= f.view.IDs[i] {
			f.view.IDs[i] = max(f.view.IDs[i], raised)
		}
	}
	for i, head := range scan.Untried {
		if !scan.From.UntriedDue(i).Time.After(f.view.UntriedDue(i).Time) {
			f.view.untried[i] = max(f.view.untried[i], safe.dueUpTo(head))
		}
	}
	for i, head := range scan.Dues {
		if scan.From.dues[i] <= f.view.dues[i] {
			f.view.dues[i] = max(f.view.dues[i], safe.dueUpTo(head))
		}
	}
}

// dueUpTo returns the horizon of due times, or head if that is lower.
func (s Safe) dueUpTo(head pgtype.Timestamptz) int64 {
	if head.Valid {
		return min(s.due, head.Time.UnixMicro())
	}
	return s.due
}
