package claim

import (
	"cmp"
	"context"
	"sort"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// fill takes the batch, the quick way if the topic allows.
func (c *Claim) fill(ctx context.Context) error {
	taken := false
	var err error
	if c.req.IDs == nil && c.topic.laneZeroOnly.Load() {
		taken, err = c.takeLaneZero(ctx)
	}
	if err == nil && !taken {
		err = c.takeSurveyed(ctx)
	}
	if err != nil {
		return err
	}

	c.noteTaken()
	c.noteDepth()
	return nil
}

// noteTaken puts the rows in order, and tells the topic and the horizon of them.
func (c *Claim) noteTaken() {
	c.topic.lastRows.Store(int32(len(c.Rows)))
	sortRows(c.Rows)
	for _, rows := range [][]Row{c.Rows, c.parked} {
		if len(rows) > 0 {
			c.topic.horizon.Took(len(rows), rows[len(rows)-1].ID)
		}
	}
}

// sortRows puts rows in the order of delivery, since RETURNING promises none.
// Rows are large, so it compares them where they lie. slices.SortFunc would copy them.
func sortRows(rows []Row) {
	sort.Slice(rows, func(i, j int) bool {
		a, b := &rows[i], &rows[j]
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(lane.Priority(b.Lane), lane.Priority(a.Lane)), cmp.Compare(a.ID, b.ID)) < 0
	})
}

// takeLaneZero claims in one round trip. Most topics have only messages with no
// key, delay or priority, and those are all in lane 0. So it takes from there at
// once, and surveys afterwards. If the survey shows that something else should
// have gone first, or that it may not take at all, it rolls back and reports false.
func (c *Claim) takeLaneZero(ctx context.Context) (bool, error) {
	t, from := c.topic, c.view(c.topic)
	var steps []dbwrap.Step
	var locked []int16
	if c.req.Token == 0 {
		steps = append(steps, c.taking(readyColumns, func(q *dbsqlc.Queries) error {
			return q.TakeLaneZero(ctx, dbsqlc.TakeLaneZeroParams{
				Topic: t.name, Floor: from.IDs[0], MaxRows: c.req.MaxRows, MaxBytes: c.req.MaxBytes,
			})
		}))
	} else {
		steps = append(steps, c.locking(ctx, []int16{0}, 1, &locked), c.taking(readyColumns, func(q *dbsqlc.Queries) error {
			return q.TakeLaneZeroExclusive(ctx, dbsqlc.TakeLaneZeroExclusiveParams{
				Topic: t.name, Floor: from.IDs[0], MaxRows: c.req.MaxRows, MaxBytes: c.req.MaxBytes,
				SlotBase: t.locks.Slots, Token: c.req.Token,
			})
		}))
	}
	c.Exclusive = c.req.Token != 0
	s, err := c.surveyAfterTake(ctx, from, steps)
	if err != nil {
		return false, err
	}

	missed := len(c.Rows) == 0 && s.heads[0] != 0 // The rows were over the byte cap, or locked.
	floorsValid := s.Epoch != 0 && s.sound()
	mayTake := s.allows(c.req) && (!s.Exclusive || len(locked) > 0)
	if missed || !floorsValid || !mayTake || !s.laneZeroOnly() || c.OnProbation {
		c.Rows, c.bytes, c.buffer, c.Backlog = nil, 0, buffer{}, rules.Unseen
		return false, c.send(ctx, dbwrap.Step{SQL: "ROLLBACK"})
	}
	switch { // The survey no longer sees the rows that were just taken.
	case len(c.Rows) == 0:
		c.Found = NothingReady
	case s.heads[0] == 0:
		c.Found = AllThereWas
	default:
		c.Found = SomeOfMore
	}
	c.onCommit = func() { s.raise(&t.Floors) }
	return true, nil
}

// takeSurveyed surveys first, and then takes from wherever there is something.
func (c *Claim) takeSurveyed(ctx context.Context) error {
	surveys, err := c.soundSurveys(ctx, []*Claim{c})
	if err != nil {
		return err
	}
	s := surveys[0]
	if s.anyDue() && !s.Paused && c.req.IDs == nil {
		if err := c.surveyUntried(ctx, s); err != nil {
			return err
		}
	}
	s.raise(&c.topic.Floors)
	if !s.allows(c.req) {
		c.topic.laneZeroOnly.Store(false)
		return c.refusal(ctx, s)
	}
	if raised := c.view(c.topic); raised.Epoch == s.Epoch {
		s.from = raised
	}
	if c.OnProbation {
		c.req.MaxRows = min(c.req.MaxRows, c.req.ProbationRows)
	}

	switch {
	case s.Paused:
		c.Found = Paused
	case !s.hasWork():
		c.Found = NothingReady
	case c.req.IDs != nil:
		err := c.takeByID(ctx, s)
		if c.Found = SomeOfMore; len(c.Rows) == 0 {
			c.Found = NoneOfTheIDs
		}
		return err
	default:
		if c.Found, err = c.takeAny(ctx, s); err != nil {
			return err
		}
		c.raiseSlotsOnCommit(s)
	}
	// Near the byte cap, takeLaneZero would often come back with nothing.
	c.topic.laneZeroOnly.Store(s.laneZeroOnly() && !c.OnProbation && c.bytes <= c.req.MaxBytes/2)
	return nil
}

// takeAny takes what it can from a topic that has work.
func (c *Claim) takeAny(ctx context.Context, s *survey) (_ Found, err error) {
	retriesWait := c.mostRetries(s) == 0
	if s.anyDue() && !retriesWait {
		if err = c.takeWithRetries(ctx, s); c.Backlog == rules.Served && c.mayHaveMissedRetries() {
			c.Backlog = rules.Unseen
		}
	} else {
		err = c.takeFresh(ctx, s)
	}
	switch {
	case len(c.Rows) > 0 && !s.anyDue() && !c.OnProbation && c.tookAllOf(s):
		return AllThereWas, err
	case len(c.Rows) > 0:
		return SomeOfMore, err
	case c.lockedSlots:
		return OnlyTidied, err
	case retriesWait && !s.hasFresh():
		return RetriesWait, err
	default:
		return LockedByOthers, err
	}
}

// takeFresh fills the batch with messages that have never been tried, from the
// highest priority down. Within each, those that were delayed go first.
func (c *Claim) takeFresh(ctx context.Context, s *survey) error {
	for priority := int16(lane.Priorities - 1); priority >= 0; priority-- {
		if err := c.takeDelayed(ctx, s, priority); err != nil {
			return err
		}
		if priority > 0 {
			if err := c.takeUnordered(ctx, s, priority, c.req.MaxRows); err != nil {
				return err
			}
		}
	}

	// Keyed and unkeyed messages share priority 0. The side with the oldest goes
	// first. A fair claim gives the unkeyed ones a share, as it does each slot.
	slots, unkeyedFirst := s.filledSlots(), c.req.MaxRows
	if c.isFair() {
		slots, unkeyedFirst = c.fairOrder(s)
	} else if s.slotsAreOlder() {
		unkeyedFirst = 0
	}
	if err := c.takeUnordered(ctx, s, 0, unkeyedFirst); err != nil {
		return err
	}
	if err := c.takeSlots(ctx, s, slots); err != nil || unkeyedFirst == c.req.MaxRows {
		return err
	}
	return c.takeUnordered(ctx, s, 0, c.req.MaxRows)
}

// takeDelayed takes the messages of one priority whose own delay is over.
func (c *Claim) takeDelayed(ctx context.Context, s *survey, priority int16) error {
	room, ok := c.room()
	if !ok || !s.untriedDue(int(priority)) {
		return nil
	}
	return c.takeTimers(ctx, func(q *dbsqlc.Queries) error {
		return q.TakeDelayed(ctx, dbsqlc.TakeDelayedParams{
			Topic: c.topic.name, Lane: priority, DueFloor: s.from.UntriedDue(int(priority)), MaxRows: room.rows, MaxBytes: room.bytes,
		})
	})
}

// takeTimers runs a query that takes messages with a due time of their own.
func (c *Claim) takeTimers(ctx context.Context, query func(*dbsqlc.Queries) error) error {
	before := len(c.Rows)
	err := c.send(ctx, c.taking(waitingColumns, query))
	for i := before; i < len(c.Rows); i++ {
		row := &c.Rows[i]
		row.Ordered = false // It left its order when it was delayed, even on an exclusive topic.
		if row.LastError != "" {
			row.Group = rules.Retries
		}
	}
	return err
}

// takeUnordered takes up to most ready messages of one priority, unless its lane is a slot.
func (c *Claim) takeUnordered(ctx context.Context, s *survey, priority int16, most int32) error {
	room, ok := c.room()
	if !ok || most == 0 || s.heads[priority] == 0 || lane.IsSlot(priority, s.Exclusive) {
		return nil
	}
	return c.send(ctx, c.taking(readyColumns, func(q *dbsqlc.Queries) error {
		return q.TakeUnordered(ctx, dbsqlc.TakeUnorderedParams{
			Topic: c.topic.name, Lane: priority, Floor: s.from.IDs[priority], MaxRows: min(room.rows, most), MaxBytes: room.bytes,
		})
	}))
}

// room is what the batch can still hold.
type room struct {
	rows  int32
	bytes int64
}

// room reports false if the batch is full.
func (c *Claim) room() (room, bool) {
	r := room{c.req.MaxRows - int32(len(c.Rows)), c.req.MaxBytes - c.bytes}
	return r, r.rows > 0 && r.bytes > 0
}
