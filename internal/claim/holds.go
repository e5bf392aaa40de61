package claim

import (
	"context"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// holdKind says why a key has a hold. The hold's column message_id tells them apart.
type holdKind int64

const (
	// slowHold, stored as -1, waits for a place among the detached calls.
	slowHold holdKind = -1
	// releasedHold, stored as 0, is of a key that is well again, and has parked messages.
	releasedHold holdKind = 0
	// retryHold names the message that failed, or whose call is running.
	retryHold holdKind = 1
)

// hold is the key and the lane of one that is due.
type hold = dbsqlc.DueHoldsRow

// holdsToList is enough to fill rows, even if others have locked most of the slots.
func holdsToList(rows int32) int32 { return max(rows, 8*lane.KeyLanes) }

func lanesOf(holds []hold) []int16 {
	lanes := make([]int16, len(holds))
	for i, h := range holds {
		lanes[i] = h.Lane
	}
	return lanes
}

// keysToTake picks up to most of the holds in the locked slots. It leaves out keys
// that the batch has already, since two groups of one key could overtake each other.
func (c *Claim) keysToTake(holds []hold, locked []int16, most int32) (keys []string) {
	if len(holds) == 0 {
		return nil
	}
	taken := map[string]bool{}
	for i := range c.Rows {
		if c.Rows[i].Ordered {
			taken[c.Rows[i].Key] = true
		}
	}
	for _, h := range holds {
		if slices.Contains(locked, h.Lane) && !taken[h.Key] && len(keys) < int(most) {
			keys = append(keys, h.Key)
		}
	}
	return keys
}

// takeReleased takes the backlog behind the released holds of the locked slots.
// others says that there are ready messages too.
func (c *Claim) takeReleased(ctx context.Context, holds []hold, locked []int16, others bool) error {
	room, _ := c.room()
	room.rows = min(room.rows, int32(c.req.Plan.Parked))
	if c.isFair() && others {
		room.rows = (room.rows + 1) / 2
	}
	keys := c.keysToTake(holds, locked, room.rows)
	if len(keys) == 0 {
		return nil
	}
	return c.send(ctx, c.takingHeld(ctx, keys, rules.Fresh, room), c.advancing(ctx, keys, rules.Fresh, nil))
}

// TakeFollowers adds to the batch the messages that waited behind retries which have
// been delivered. So a key that has recovered returns to full batches in the same pass.
// It goes ahead even if ctx has ended, since an interrupted statement would lose the batch.
func (c *Claim) TakeFollowers(ctx context.Context, keys []string) error {
	room, ok := c.room()
	if room.rows = min(room.rows, int32(c.req.Plan.Parked)); !ok || len(keys) == 0 {
		return nil
	}
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	before := len(c.Rows)
	var emptied []string
	err := c.send(ctx, c.takingHeld(ctx, keys, rules.Followers, room), c.advancing(ctx, keys, rules.Followers, &emptied))

	// What this claim was about to park behind those holds can go now too. It is all
	// or none: a hold for the rest would be taken from before any that went back.
	slices.Sort(emptied)
	var free, held []Row
	for _, row := range c.parked {
		if _, found := slices.BinarySearch(emptied, row.Key); found {
			free = append(free, row)
		} else {
			held = append(held, row)
		}
	}
	if len(c.Rows)+len(free) <= int(c.req.MaxRows) {
		c.Rows, c.parked = append(c.Rows, free...), held
	}
	for i := before; i < len(c.Rows); i++ {
		c.Rows[i].Group = rules.Followers
	}
	sortRows(c.Rows[before:])
	return err
}

// takingHeld is a step that takes the waiting messages of keys, for a group.
func (c *Claim) takingHeld(ctx context.Context, keys []string, group rules.Group, room room) dbwrap.Step {
	// Each key that is taken from costs a write to its hold, so no more share the room than need to.
	sharing := min(len(keys), max(c.req.Plan.KeysAtOnce, 1))
	if c.isFair() {
		sharing = len(keys)
	}
	perKey := max(room.rows/int32(sharing), 1)
	if group == rules.Retries {
		perKey = 1
	}
	return c.taking(waitingColumns, func(q *dbsqlc.Queries) error {
		return q.TakeHeld(ctx, dbsqlc.TakeHeldParams{
			Topic: c.topic.name, Keys: keys, Retrying: group != rules.Fresh, PerKey: perKey, MaxRows: room.rows, MaxBytes: room.bytes,
		})
	})
}

// advancing is a step that moves the holds of keys past what a group has taken.
// If emptied is not nil, it lists the keys that have no hold any more.
func (c *Claim) advancing(ctx context.Context, keys []string, group rules.Group, emptied *[]string) dbwrap.Step {
	return call(func(q *dbsqlc.Queries) error {
		removed, err := q.AdvanceHolds(ctx, keys, c.topic.name, group != rules.Fresh)
		if emptied != nil {
			*emptied = removed
		}
		return err
	})
}
