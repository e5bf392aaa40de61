package claim

import (
	"context"
	"math"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// A floor usually rises by a survey, which visits each row that was taken and finds it deleted.
// In a drain that is 5 to 10% of the server's work. But a take that is known to have
// skipped no row shows by itself how far the floor may rise.

// raiseSlotsOnCommit has the commit lift the floor of each slot past the rows that were taken from it.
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

// surveyAfterTake runs the steps, which take from lane 0, and a survey. If the last batch was
// unbroken, it expects the same of this one and does not look at lane 0. When that proves
// wrong, the floor stays where it is, and the next claim passes the rows instead.
func (c *Claim) surveyAfterTake(ctx context.Context, from *floor.View, steps []dbwrap.Step) (*survey, error) {
	looked, expected := *from, c.topic.unbroken.Load()
	if expected {
		looked.IDs[0] = math.MaxInt64
	}
	s, err := c.survey(ctx, &looked, steps...)
	if err != nil {
		return nil, err
	}
	next, unbroken := c.unbrokenFrom(from.IDs[0])
	c.topic.unbroken.Store(unbroken)
	if s.from = from; expected {
		s.heads[0] = max(next, 1) // A head of 0 would say that the lane is empty.
	}
	return s, nil
}

// unbrokenFrom reports whether the claim has a full batch from lane 0, and is sure to have skipped no
// row since the id start. It returns the lowest id that may be left in the lane.
func (c *Claim) unbrokenFrom(start int64) (next int64, unbroken bool) {
	const fewestRows = 100 // To pass fewer costs less than to expect wrongly.
	if len(c.Rows) < max(int(c.req.MaxRows), fewestRows) {
		return start, false
	}
	for i := range c.Rows {
		next = max(next, c.Rows[i].ID+1)
	}
	// A lease holder skips nothing. Other claims skip locked rows, which would leave a gap in the ids.
	if c.req.Token == 0 && next != start+int64(len(c.Rows)) {
		return start, false
	}
	return next, true
}
