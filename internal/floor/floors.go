package floor

import (
	"math"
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
	// Ignored lists the transactions that may yet commit a row below the floors. It is
	// empty unless the view is from [Floors.Provisional].
	Ignored []int64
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

// lower brings the floors down, so that they hide nothing above the bound.
func (v *View) lower(to bound) {
	if to == unbounded {
		return
	}
	for i := range v.IDs {
		v.IDs[i] = min(v.IDs[i], to.id+1)
	}
	for i := range v.dues {
		v.dues[i] = min(v.dues[i], to.due)
	}
	for i := range v.untried {
		v.untried[i] = min(v.untried[i], to.due)
	}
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

// Floors holds one topic's floors. It is ready once Horizon is set.
type Floors struct {
	Horizon *Horizon

	mu        sync.Mutex
	view      View
	era       int
	rewound   int // the number of the last rewind that has been applied
	duesSince time.Time
}

// View returns floors that hide no row, whatever commits. An open producer holds them back.
func (f *Floors) View() *View { return f.ignoring(math.MaxInt64) }

// Provisional returns floors that an open producer does not hold back. After reading
// from them, and in a later snapshot or the same, the caller must check that none of
// [View.Ignored] has ended. If one has, it calls [Horizon.Ended] and reads again.
//
// restarts is how often that has happened to this reading. Each time, a producer must be
// four times as old to be ignored. So a stream of slow producers cannot starve a reader.
func (f *Floors) Provisional(restarts int) *View { return f.ignoring(ageToIgnore(restarts)) }

func ageToIgnore(restarts int) time.Duration {
	const mostRestarts = 16 // By then the age is over thirty years.
	return setAsideAfter << (2 * min(restarts, mostRestarts))
}

// ignoring returns floors that ignore only the writers that are at least so old.
func (f *Floors) ignoring(age time.Duration) *View {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.catchUp()
	if time.Since(f.duesSince) > dueFloorLife {
		f.view.dues, f.view.untried, f.duesSince = [Holds + 1]int64{}, [SlowHolds + 1]int64{}, time.Now()
	}
	view := f.view
	if view.Epoch != 0 {
		outlook := now.outlook(age)
		view.Ignored = outlook.Ignored
		view.lower(outlook.heeded)
	}
	return &view
}

// catchUp applies what the horizon has learned since the floors were last used, and returns it.
func (f *Floors) catchUp() Safe {
	now := f.Horizon.current()
	if now.era != f.era {
		f.view, f.era = View{}, now.era
	}
	f.view.lower(now.rewinds.after(f.rewound))
	f.rewound = now.rewinds.last()
	return now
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
	// A writer that safe had set aside may have ended since, too late for the scan to see its rows.
	safe.bound = safe.min(f.catchUp().rewinds.after(safe.rewinds.last()))
	// The scan says nothing of rows below where it started, so it counts only
	// if the floors have not been dropped or rewound below that since.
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
