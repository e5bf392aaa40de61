package claim

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// takeSlots takes the untried messages that have an order to keep. It locks this
// worker's share of the slots that have work, so that the topic's other workers
// find some left. From those it takes the backlog of keys that are no longer held
// back, and then the ready messages. filled lists the slots in the order to try them.
func (c *Claim) takeSlots(ctx context.Context, s *survey, filled []int16) error {
	room, ok := c.room()
	if !ok || len(filled) == 0 && !s.untriedDue(floor.Holds) {
		return nil
	}

	var holds []hold
	var listing []dbwrap.Step
	if s.untriedDue(floor.Holds) {
		listing = append(listing, call(func(q *dbsqlc.Queries) (err error) {
			holds, err = q.DueHolds(ctx, dbsqlc.DueHoldsParams{
				Topic: c.topic.name, DueFloor: s.from.UntriedDue(floor.Holds), Kind: int64(releasedHold), MaxRows: holdsToList(room.rows),
			})
			return err
		}))
	}
	if err := c.countWorkers(ctx, c.topic.name, listing...); err != nil {
		return err
	}
	var locked []int16
	var err error
	if c.keepsWholeOrder() {
		// It needs every slot, even one that looked empty: a commit since the survey may have filled it.
		if locked, err = c.lockShare(ctx, lane.Slots(true), lane.Count); c.RefusedASlot {
			return err
		}
	} else {
		locked, err = c.lockShare(ctx, distinct(lanesOf(holds), filled), room.rows)
	}
	if err != nil || len(locked) == 0 {
		return err
	}
	c.lockedSlots = true
	if err := c.takeReleased(ctx, holds, locked, len(filled) > 0); err != nil {
		return err
	}
	// On a shared topic lane 0 is no slot. It was locked only for a hold that is
	// left from when the topic was exclusive.
	if !s.Exclusive {
		locked = slices.DeleteFunc(locked, func(l int16) bool { return l == 0 })
	}
	if c.isFair() {
		err = c.takeEvenly(ctx, s, locked)
	} else if err = c.takeLocked(ctx, s, locked); c.keepsWholeOrder() || len(c.parked) == 0 {
		return err
	}
	if err != nil {
		return err
	}

	// That statement left room, or used some for messages of a held key, which were
	// parked. Take again from the slots that had none of those.
	for i := range c.parked {
		locked = slices.DeleteFunc(locked, func(l int16) bool { return l == c.parked[i].Lane })
	}
	return c.takeLocked(ctx, s, locked)
}

// keepsWholeOrder reports whether the claim is a lease holder's only one. That
// keeps the order of the whole topic, and not just of each key.
func (c *Claim) keepsWholeOrder() bool { return c.Exclusive && c.ownWorkers() == 1 }

// lockShare locks this worker's share of the wanted slots, and no more than most.
func (c *Claim) lockShare(ctx context.Context, wanted []int16, most int32) (locked []int16, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	share := min((len(wanted)+c.workers-1)/c.workers, int(most))
	err = c.send(ctx, c.locking(ctx, wanted, share, &locked))
	if slices.ContainsFunc(wanted[:share], func(l int16) bool { return !slices.Contains(locked, l) }) {
		c.RefusedASlot = true
	}
	return locked, err
}

// locking is a step that locks up to most of the lanes, the first that are free,
// and lists those in locked.
func (c *Claim) locking(ctx context.Context, lanes []int16, most int, locked *[]int16) dbwrap.Step {
	return call(func(q *dbsqlc.Queries) (err error) {
		*locked, err = q.LockSlots(ctx, lanes, c.topic.locks.Slots, int32(most))
		return err
	})
}

// takeLocked takes the oldest ready messages of the locked slots.
func (c *Claim) takeLocked(ctx context.Context, s *survey, locked []int16) error {
	room, ok := c.room()
	if !ok || len(locked) == 0 {
		return nil
	}
	holdFloor := s.from.Due(floor.Holds)
	if len(locked) == 1 {
		return c.send(ctx, c.taking(slotColumns, func(q *dbsqlc.Queries) error {
			return q.TakeSlot(ctx, dbsqlc.TakeSlotParams{
				Topic: c.topic.name, Lane: locked[0], Floor: s.from.IDs[locked[0]], DueFloor: holdFloor,
				MaxRows: room.rows, MaxBytes: room.bytes,
			})
		}))
	}
	// Merging the slots by age opens a scan of every lane. There is no need if all their messages fit.
	if s.all != nil && len(s.all) <= int(room.rows) && !c.keepsWholeOrder() {
		return c.takeFromEach(ctx, s, locked, room.rows, room)
	}
	floors := slices.Repeat([]int64{math.MaxInt64}, lane.Count)
	for _, l := range locked {
		floors[l] = s.from.IDs[l]
	}
	return c.send(ctx, c.taking(slotColumns, func(q *dbsqlc.Queries) error {
		return q.TakeSlots(ctx, dbsqlc.TakeSlotsParams{
			Topic: c.topic.name, Floors: floors, DueFloor: holdFloor,
			MaxRows: room.rows, MaxBytes: room.bytes,
		})
	}))
}

// filledSlots lists the slots with a ready message, oldest first.
func (s *survey) filledSlots() []int16 {
	filled := slices.DeleteFunc(lane.Slots(s.Exclusive), func(l int16) bool { return s.heads[l] == 0 })
	slices.SortFunc(filled, func(a, b int16) int { return cmp.Compare(s.heads[a], s.heads[b]) })
	return filled
}

// slotsAreOlder reports whether the slots have older work than lane 0. The backlog
// of a key that is no longer held back counts as older.
func (s *survey) slotsAreOlder() bool {
	filled := s.filledSlots()
	return s.untriedDue(floor.Holds) || len(filled) > 0 && s.heads[filled[0]] <= s.heads[0]
}

// distinct lists the lanes of first and then those of second, each once.
func distinct(first, second []int16) (lanes []int16) {
	for _, l := range slices.Concat(first, second) {
		if !slices.Contains(lanes, l) {
			lanes = append(lanes, l)
		}
	}
	return lanes
}
