package claim

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// takeByID takes those of the requested messages that no other claim has, and
// that would not overtake a message which must be delivered before them.
func (c *Claim) takeByID(ctx context.Context, s *survey) error {
	find := dbsqlc.FindTakeableParams{Topic: c.topic.name, Ids: c.req.IDs, Exclusive: s.Exclusive, Floors: s.from.IDs[:]}
	for l, head := range s.heads {
		if head != 0 {
			find.Lanes = append(find.Lanes, int16(l))
		}
	}
	var found []dbsqlc.FindTakeableRow
	finding := call(func(q *dbsqlc.Queries) (err error) {
		found, err = q.FindTakeable(ctx, find)
		return err
	})
	if err := c.send(ctx, finding); err != nil {
		return err
	}

	// Another claim may be changing a slot that is not locked. So lock the slots
	// that something was found in, and look again.
	wanted := slices.DeleteFunc(lane.Slots(s.Exclusive), func(l int16) bool {
		return !slices.ContainsFunc(found, func(m dbsqlc.FindTakeableRow) bool { return m.Lane == l })
	})
	var locked []int16
	if len(wanted) > 0 {
		if err := c.send(ctx, c.locking(ctx, wanted, len(wanted), &locked), finding); err != nil {
			return err
		}
	}

	lanes, ids, ordered := c.choose(found, locked)
	if len(ids) == 0 {
		return nil
	}
	if err := c.send(ctx, c.taking(readyColumns, func(q *dbsqlc.Queries) error { return q.TakeByID(ctx, lanes, ids, c.topic.name) })); err != nil {
		return err
	}
	for i := range c.Rows {
		if c.Rows[i].Ordered {
			ordered--
		}
	}
	// An ordered message was skipped, because expiry or an operator has locked it.
	// They may yet leave it in place, and then the others would have overtaken it.
	// Put them all back, and leave the caller an empty transaction.
	if ordered > 0 {
		c.Rows = nil
		return c.send(ctx, dbwrap.Step{SQL: "ROLLBACK"}, dbwrap.Step{SQL: dbwrap.Begin})
	}
	return nil
}

// choose picks the oldest of the found messages that fit the batch, leaving out
// those whose slot is not locked. It also counts the ordered ones that it picked.
func (c *Claim) choose(found []dbsqlc.FindTakeableRow, locked []int16) (lanes []int16, ids []int64, ordered int) {
	slices.SortFunc(found, func(a, b dbsqlc.FindTakeableRow) int { return cmp.Compare(a.ID, b.ID) })
	var bytes int64
	blocked := false
	for _, m := range found {
		inSlot := lane.IsSlot(m.Lane, c.Exclusive)
		if inSlot && (blocked || !slices.Contains(locked, m.Lane)) {
			blocked = c.Exclusive // An exclusive topic has one order through all its slots.
			continue
		}
		if bytes += m.Size; len(ids) == int(c.req.MaxRows) || bytes > c.req.MaxBytes && len(ids) > 0 {
			break
		}
		lanes, ids = append(lanes, m.Lane), append(ids, m.ID)
		if inSlot {
			ordered++
		}
	}
	return lanes, ids, ordered
}
