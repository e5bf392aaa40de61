package claim

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// mostRetries is how many messages the plan allows in the group of retries. Those
// of slow keys are in it too. They have not failed, so they need not wait for a step.
func (c *Claim) mostRetries(s *survey) int32 {
	most := min(int32(c.req.Plan.Places), c.req.MaxRows)
	if s.untriedDue(floor.SlowHolds) {
		return most
	}
	return min(most, int32(c.req.Plan.Retries))
}

// takeWithRetries takes new messages and retries, in the order that the plan gives.
func (c *Claim) takeWithRetries(ctx context.Context, s *survey) error {
	plan := c.req.Plan
	most := c.mostRetries(s)
	share := min(most, (c.req.MaxRows+1)/2)
	c.Backlog = rules.Served

	if plan.Turn == rules.RetriesFirst || plan.Turn == rules.RetriesAlone {
		if err := c.takeRetries(ctx, s, share); err != nil || plan.Turn == rules.RetriesAlone && len(c.Rows) > 0 {
			return err
		}
		return c.takeFresh(ctx, s)
	}

	if err := c.takeFresh(ctx, s); err != nil {
		return err
	}
	room, ok := c.room()
	if plan.Turn == rules.RetriesIfIdle && len(c.Rows) > 0 {
		c.Backlog = rules.CrowdedOut
		return nil
	}
	if !ok || room.rows < share {
		c.Backlog = rules.CrowdedOut
	}
	return c.takeRetries(ctx, s, most)
}

// mayHaveMissedRetries reports whether the claim was refused a slot, and so should not count as the
// retries' turn. The worker that has the slot may be too busy for a retry in it, and must still get
// that turn. But a claim in which retries have pushed new messages aside always counts.
func (c *Claim) mayHaveMissedRetries() bool {
	if !c.RefusedASlot {
		return false
	}
	has := func(group rules.Group) bool {
		return slices.ContainsFunc(c.Rows, func(row Row) bool { return row.Group == group })
	}
	turn := c.req.Plan.Turn
	wentFirst := turn == rules.RetriesAlone || turn == rules.RetriesFirst && has(rules.Fresh)
	return !wentFirst || !has(rules.Retries)
}

// takeRetries takes up to most of the retries that are due. Those of each priority, of
// held keys and of slow keys are stored apart. There may be room for one only, so chance
// decides which kind goes first. A fixed rotation can fall in step with the passes that have
// room, such as every fourth behind a backlog, and then one kind never gets any.
func (c *Claim) takeRetries(ctx context.Context, s *survey, most int32) (err error) {
	var kinds []int
	for priority := lane.Priorities - 1; priority >= 0; priority-- {
		if s.isDue(s.Dues[priority]) {
			kinds = append(kinds, priority)
		}
	}
	if s.isDue(s.Dues[floor.Holds]) {
		kinds = append(kinds, floor.Holds)
	}
	if s.untriedDue(floor.SlowHolds) {
		kinds = append(kinds, floor.SlowHolds)
	}
	first := rand.IntN(len(kinds))
	kinds = slices.Concat(kinds[first:], kinds[:first])

	mostFailed := int32(c.req.Plan.Retries)
	for _, kind := range kinds {
		room, ok := c.room()
		if room.rows = min(room.rows, most); kind != floor.SlowHolds {
			room.rows = min(room.rows, mostFailed)
		}
		before := len(c.Rows)
		switch {
		case !ok || room.rows == 0 || err != nil:
		case kind == floor.SlowHolds:
			err = c.takeFirstOfKeys(ctx, slowHold, s.from.UntriedDue(kind), room)
		case kind == floor.Holds:
			err = c.takeFirstOfKeys(ctx, retryHold, s.from.Due(kind), room)
		default:
			err = c.takeTimedRetries(ctx, s, kind, room)
		}
		taken := int32(len(c.Rows) - before)
		if most -= taken; kind != floor.SlowHolds {
			mostFailed -= taken
		}
	}
	return err
}

// takeTimedRetries takes retries that hold back no key.
func (c *Claim) takeTimedRetries(ctx context.Context, s *survey, priority int, room room) error {
	params := dbsqlc.TakeOldestDueParams{
		Topic: c.topic.name, Lane: int16(priority), DueFloor: s.from.Due(priority), MaxRows: room.rows, MaxBytes: room.bytes,
	}
	return c.takeTimers(ctx, func(q *dbsqlc.Queries) error {
		if c.req.Plan.NewestFirst {
			return q.TakeNewestDue(ctx, dbsqlc.TakeNewestDueParams(params))
		}
		return q.TakeOldestDue(ctx, params)
	})
}

// takeFirstOfKeys takes the first message of held keys. The rest of each key stays
// where it is, so a retry that fails again costs one message, whatever waits behind it.
func (c *Claim) takeFirstOfKeys(ctx context.Context, kind holdKind, from pgtype.Timestamptz, room room) error {
	var holds []hold
	enough := holdsToList(room.rows)
	err := c.countWorkers(ctx, c.topic.name, call(func(q *dbsqlc.Queries) (err error) {
		if kind == slowHold || !c.req.Plan.NewestFirst {
			holds, err = q.DueHolds(ctx, dbsqlc.DueHoldsParams{Topic: c.topic.name, DueFloor: from, Kind: int64(kind), MaxRows: enough})
			return err
		}
		newest, err := q.NewestDueHolds(ctx, c.topic.name, from, enough)
		for _, h := range newest {
			holds = append(holds, hold(h))
		}
		return err
	}))
	if err != nil {
		return err
	}
	locked, err := c.lockShare(ctx, distinct(lanesOf(holds), nil), room.rows)
	keys := c.keysToTake(holds, locked, room.rows)
	if err != nil || len(keys) == 0 {
		return err
	}

	before := len(c.Rows)
	c.lockedSlots, c.retried = true, append(c.retried, keys...)
	err = c.send(ctx, c.takingHeld(ctx, keys, rules.Retries, room))
	for i := before; i < len(c.Rows); i++ {
		c.Rows[i].Group = rules.Retries
	}
	return err
}
