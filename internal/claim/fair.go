package claim

import (
	"context"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// isFair reports whether the batch is shared among the lanes of priority 0.
func (c *Claim) isFair() bool { return c.req.Fair && !c.keepsWholeOrder() }

// fairOrder returns the slots with ready messages in the order to try them, and
// the share of the messages with no key. A batch may be too small for every lane, or
// fill up on bytes, so each claim starts at another.
func (c *Claim) fairOrder(s *survey) (slots []int16, unkeyed int32) {
	lanes := s.filledSlots()
	if s.heads[0] != 0 && !s.Exclusive {
		lanes = append(lanes, 0)
	}
	room, ok := c.room()
	if !ok || len(lanes) == 0 {
		return nil, 0
	}
	slices.Sort(lanes)
	n := int32(len(lanes))
	start := c.topic.fairTurn.Add(uint32(min(room.rows, n-1))) % uint32(n)
	lanes = slices.Concat(lanes[start:], lanes[:start])

	at := slices.Index(lanes, 0)
	if at < 0 || s.Exclusive {
		return lanes, 0
	}
	if s.untriedDue(floor.Holds) {
		n++
	}
	if int32(at) < room.rows {
		unkeyed = max(room.rows/n, 1)
	}
	return slices.Delete(lanes, at, at+1), unkeyed
}

// takeEvenly takes the same number of ready messages from each of the locked slots.
func (c *Claim) takeEvenly(ctx context.Context, s *survey, locked []int16) error {
	room, ok := c.room()
	if !ok || len(locked) == 0 {
		return nil
	}
	return c.takeFromEach(ctx, s, locked, max(room.rows/int32(len(locked)), 1), room)
}

// takeFromEach takes up to perSlot ready messages from each of the locked slots in turn.
func (c *Claim) takeFromEach(ctx context.Context, s *survey, locked []int16, perSlot int32, room room) error {
	params := dbsqlc.TakeSlotsEvenlyParams{
		Topic: c.topic.name, Lanes: locked, DueFloor: s.from.Due(floor.Holds),
		PerSlot: perSlot, MaxRows: room.rows, MaxBytes: room.bytes,
	}
	for _, l := range locked {
		params.Floors = append(params.Floors, s.from.IDs[l])
	}
	return c.send(ctx, c.taking(slotColumns, func(q *dbsqlc.Queries) error { return q.TakeSlotsEvenly(ctx, params) }))
}
