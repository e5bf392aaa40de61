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
}

// Due returns the floor of one kind of due time.
func (v *View) Due(i int) pgtype.Timestamptz { return microseconds(v.dues[i]) }

// Dues returns the floors of all the due times.
func (v *View) Dues() []pgtype.Timestamptz {
	dues := make([]pgtype.Timestamptz, len(v.dues))
	for i := range dues {
		dues[i] = v.Due(i)
	}
	return dues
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
		f.view.dues, f.duesSince = [Holds + 1]int64{}, time.Now()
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
	for i, head := range scan.Dues {
		raised := safe.due
		if head.Valid {
			raised = min(raised, head.Time.UnixMicro())
		}
		if scan.From.dues[i] <= f.view.dues[i] {
			f.view.dues[i] = max(f.view.dues[i], raised)
		}
	}
}
