package claim

import (
	"math"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// raiseSlotsOnCommit has the commit lift the floor of each slot past the rows that were taken
// from it. The next survey would otherwise have to visit each of them, to find it deleted.
//
// A slot is read in order and no row is skipped, so nothing is left before the last row
// taken. That does not hold for the other lanes, nor for a claim of given ids.
func (c *Claim) raiseSlotsOnCommit(s *survey) {
	if !c.lockedSlots {
		return
	}
	heads := slices.Repeat([]int64{math.MinInt64}, lane.Count) // A head so low leaves its floor as it is.
	for _, rows := range [][]Row{c.Rows, c.parked} {
		for i := range rows {
			if row := &rows[i]; row.Ordered && !row.Waited {
				heads[row.Lane] = max(heads[row.Lane], row.ID+1)
			}
		}
	}
	c.onCommit = func() { c.topic.Floors.Raise(s.safe, floor.Scan{From: s.from, Epoch: s.Epoch, Heads: heads}) }
}
