package floor

import (
	"math"
	"slices"
)

// mostRewinds caps the length of the log.
const mostRewinds = 64

// unbounded lowers nothing.
var unbounded = bound{math.MaxInt64, math.MaxInt64}

// A rewind says that a writer which was set aside has ended, so the floors must go back
// to where it began. Rewinds are numbered from 1.
type rewind struct {
	number int
	to     bound
}

// rewinds is a log, oldest first. There may be very many topics, so they are not told of
// a rewind. Each catches up with the log when it is next used.
type rewinds []rewind

// last returns the number of the newest rewind, or 0.
func (r rewinds) last() int {
	if len(r) == 0 {
		return 0
	}
	return r[len(r)-1].number
}

// after returns how far back the rewinds after the numbered one go.
func (r rewinds) after(number int) bound {
	to := unbounded
	for i := len(r) - 1; i >= 0 && r[i].number > number; i-- {
		to = to.min(r[i].to)
	}
	return to
}

// with returns a copy of the log with one more rewind. To make room, it merges the two
// old neighbours that differ least. A topic that had seen only the first of them then
// goes back a little further than it needs to.
func (r rewinds) with(to bound) rewinds {
	r = append(slices.Clone(r), rewind{r.last() + 1, to})
	if len(r) <= mostRewinds {
		return r
	}
	gap := func(i int) int64 { return r[i+1].to.id - r[i].to.id }
	closest := 0
	for i := range mostRewinds / 2 {
		if gap(i) < gap(closest) {
			closest = i
		}
	}
	r[closest+1].to = r[closest+1].to.min(r[closest].to)
	return slices.Delete(r, closest, closest+1)
}
