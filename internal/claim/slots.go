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

// takeSlots takes the messages that have an order to keep. It locks this
// worker's share of the slots that have work, so that the topic's other workers
// find some left. From those it takes the keys whose hold is due, and then the
// ready messages.
func (c *Claim) takeSlots(ctx context.Context, s *survey) error {
	room, ok := c.room()
	wanted := s.filledSlots()
	if !ok || len(wanted) == 0 && !s.isDue(s.Dues[floor.Holds]) {
		return nil
	}

	workers, holds, err := c.sizeUp(ctx, s, room)
	if err != nil {
		return err
	}
	// A lease holder with one worker keeps the order of the whole topic. It needs
	// every slot, even one that looked empty: a commit since the survey may have filled it.
	whole := s.Exclusive && workers == 1
	if whole {
		wanted = lane.Slots(true)
	} else {
		wanted = withHeldFirst(wanted, holds)
	}
	share := len(wanted)
	if !whole {
		share = min((len(wanted)+workers-1)/workers, int(room.rows))
	}

	var locked []int16
	if err := c.send(ctx, c.locking(ctx, wanted, share, &locked)); err != nil {
		return err
	}
	c.RefusedASlot = slices.ContainsFunc(wanted[:share], func(l int16) bool { return !slices.Contains(locked, l) })
	if len(locked) == 0 || whole && c.RefusedASlot {
		return nil
	}
	c.lockedSlots = true
	if err := c.takeHeld(ctx, holds, locked); err != nil {
		return err
	}
	// On a shared topic lane 0 is no slot. It was locked only for a hold that is
	// left from when the topic was exclusive.
	if !s.Exclusive {
		locked = slices.DeleteFunc(locked, func(l int16) bool { return l == 0 })
	}
	if err := c.takeLocked(ctx, s, locked); err != nil || whole || len(c.parked) == 0 {
		return err
	}

	// Messages of a held key took up part of that statement's limit, and were
	// parked. Take again from the slots that had none, so that they get their turn.
	for i := range c.parked {
		locked = slices.DeleteFunc(locked, func(l int16) bool { return l == c.parked[i].Lane })
	}
	return c.takeLocked(ctx, s, locked)
}

// sizeUp finds how many workers, in all clients, share the topic's slots, and
// which holds are due.
func (c *Claim) sizeUp(ctx context.Context, s *survey, room room) (workers int, holds []dbsqlc.DueHoldsRow, err error) {
	steps := []dbwrap.Step{call(func(q *dbsqlc.Queries) error {
		n, err := q.CountWorkers(ctx, c.topic.name)
		workers = int(n)
		return err
	})}
	if s.Exclusive {
		steps = nil // Only this client works on the topic.
	}
	if s.isDue(s.Dues[floor.Holds]) {
		steps = append(steps, call(func(q *dbsqlc.Queries) (err error) {
			// Enough to see past the holds in slots that others have locked.
			holds, err = q.DueHolds(ctx, c.topic.name, s.from.Due(floor.Holds), max(room.rows, 8*lane.KeyLanes))
			return err
		}))
	}
	if len(steps) > 0 {
		err = c.send(ctx, steps...)
	}
	return max(workers, c.req.Workers, c.topic.OpenClaims()), holds, err
}

// locking is a step that locks up to most of the lanes, the first that are free,
// and lists those in locked.
func (c *Claim) locking(ctx context.Context, lanes []int16, most int, locked *[]int16) dbwrap.Step {
	return call(func(q *dbsqlc.Queries) (err error) {
		*locked, err = q.LockSlots(ctx, lanes, c.topic.locks.Slots, int32(most))
		return err
	})
}

// takeHeld takes the waiting messages of the keys whose hold is due, in the locked slots.
func (c *Claim) takeHeld(ctx context.Context, holds []dbsqlc.DueHoldsRow, locked []int16) error {
	room, _ := c.room()
	var keys []string
	for _, hold := range holds {
		if slices.Contains(locked, hold.Lane) && len(keys) < int(room.rows) {
			keys = append(keys, hold.Key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return c.send(ctx,
		c.taking(waitingColumns, func(q *dbsqlc.Queries) error {
			return q.TakeHeld(ctx, dbsqlc.TakeHeldParams{
				Topic: c.topic.name, Keys: keys, MaxRows: room.rows, MaxBytes: room.bytes, First: room.first,
			})
		}),
		call(func(q *dbsqlc.Queries) error { return q.AdvanceHolds(ctx, keys, c.topic.name) }))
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
				MaxRows: room.rows, MaxBytes: room.bytes, First: room.first,
			})
		}))
	}
	floors := slices.Repeat([]int64{math.MaxInt64}, lane.Count)
	for _, l := range locked {
		floors[l] = s.from.IDs[l]
	}
	return c.send(ctx, c.taking(slotColumns, func(q *dbsqlc.Queries) error {
		return q.TakeSlots(ctx, dbsqlc.TakeSlotsParams{
			Topic: c.topic.name, Floors: floors, DueFloor: holdFloor,
			MaxRows: room.rows, MaxBytes: room.bytes, First: room.first,
		})
	}))
}

// filledSlots lists the slots with a ready message, oldest first.
func (s *survey) filledSlots() []int16 {
	filled := slices.DeleteFunc(lane.Slots(s.Exclusive), func(l int16) bool { return s.Heads[l] == 0 })
	slices.SortFunc(filled, func(a, b int16) int { return cmp.Compare(s.Heads[a], s.Heads[b]) })
	return filled
}

// slotsAreOlder reports whether the slots have older work than lane 0. A hold
// that is due counts as older.
func (s *survey) slotsAreOlder() bool {
	filled := s.filledSlots()
	return s.isDue(s.Dues[floor.Holds]) || len(filled) > 0 && s.Heads[filled[0]] <= s.Heads[0]
}

// withHeldFirst lists the slots of the holds and then the filled ones, each once.
func withHeldFirst(filled []int16, holds []dbsqlc.DueHoldsRow) []int16 {
	var lanes []int16
	add := func(l int16) {
		if !slices.Contains(lanes, l) {
			lanes = append(lanes, l)
		}
	}
	for _, hold := range holds {
		add(hold.Lane)
	}
	for _, l := range filled {
		add(l)
	}
	return lanes
}
