package claim

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// A mixed claim takes the ready messages of several topics, in as many statements as one topic's
// would need. It takes nothing that has waited, and nothing from a topic that needs care after
// crashes. Those are left to a claim of their topic alone.
//
// It has a part for each topic. A part is a [Claim] that shares the whole one's transaction.

// Advisory locks fill a table that the whole server shares, so a claim takes a bounded number.
const (
	// MostTopics is how many topics a mixed claim may have. Each needs a gate.
	MostTopics = 64
	mostSlots  = 64
)

// Share is one topic of a mixed claim. Of its request only MaxRows and ProbationRows count.
type Share struct {
	Topic   *Topic
	Request Request
}

// OpenMixed is [Topic.Open] for several topics, of which there must be no more than req.MaxRows.
// t stands for them all. Each gets an equal part of the batch, or what it has if that is less.
func (t *Topic) OpenMixed(ctx context.Context, req Request, shares []Share) (*Claim, error) {
	return t.begin(ctx, req, func(c *Claim, ctx context.Context) error {
		for _, share := range shares {
			c.Parts = append(c.Parts, &Claim{topic: share.Topic, req: share.Request, whole: c})
		}
		return c.fillMixed(ctx)
	})
}

// portion is what a mixed claim means to take from one topic.
type portion struct {
	part   *Claim
	survey *survey
	rows   int32
	// lanes have ready messages, and are in the order to take them.
	lanes []int16
	// crowded says that its rows were too few for some of those.
	crowded bool
}

func (c *Claim) fillMixed(ctx context.Context) error {
	portions, err := c.surveyParts(ctx)
	if err != nil || len(portions) == 0 {
		return err
	}
	wants := make([]int32, len(portions))
	for i, p := range portions {
		if wants[i] = p.part.req.MaxRows; p.survey.all != nil {
			wants[i] = min(wants[i], int32(len(p.survey.all)))
		}
	}
	for i, rows := range deal(c.req.MaxRows, wants) {
		portions[i].rows = rows
	}
	stoppedShort, err := c.lockPortions(ctx, portions)
	if err != nil {
		return err
	}

	params := dbsqlc.TakeMixedParams{MaxBytes: c.req.MaxBytes}
	for _, p := range portions {
		for i, most := range p.laneLimits() {
			if l := p.lanes[i]; most > 0 {
				params.Topics, params.Lanes = append(params.Topics, p.part.topic.name), append(params.Lanes, l)
				params.Floors, params.Limits = append(params.Floors, p.survey.from.IDs[l]), append(params.Limits, most)
			} else {
				p.crowded = true
			}
		}
	}
	if params.Topics != nil {
		if err := c.send(ctx, c.taking(mixedColumns, func(q *dbsqlc.Queries) error { return q.TakeMixed(ctx, params) })); err != nil {
			return err
		}
	}
	c.dealRows()
	for _, p := range portions {
		p.part.Found = p.found(c.overCap, stoppedShort)
		p.part.noteDepth()
	}
	return nil
}

// surveyParts takes the gates and surveys the topics. It returns a portion for each that
// can be taken from, and says in the other parts why they cannot.
func (c *Claim) surveyParts(ctx context.Context) (portions []*portion, err error) {
	// To wait at one topic's gate would hold up all the others.
	var gates, passed []int64
	var names []string
	for _, part := range c.Parts {
		names, gates = append(names, part.topic.name), append(gates, part.topic.locks.Gate)
	}
	surveys, err := c.soundSurveys(ctx, c.Parts, call(func(q *dbsqlc.Queries) (err error) {
		passed, err = q.TryGates(ctx, names, gates)
		return err
	}))
	if err != nil {
		return nil, err
	}
	for i, s := range surveys {
		part := c.Parts[i]
		s.raise(&part.topic.Floors)
		switch {
		case s.Exclusive:
		case s.Paused:
			part.Found = Paused
		case !slices.Contains(passed, gates[i]):
			part.Found = LockedByOthers
		case slices.Max(s.heads) == 0:
			part.Found = NothingReady
		case part.OnProbation, part.troubles.stuckIDs != nil, part.troubles.trialIDs != nil:
			part.Found = NeedsOwnClaim
		case s.all == nil && slices.Max(s.heads[1:lane.Priorities]) != 0:
			part.Found = NeedsOwnClaim // How many of a higher priority go first is not known.
		default:
			portions = append(portions, &portion{part: part, survey: s, lanes: s.filledLanes()})
		}
	}
	return portions, nil
}

// filledLanes lists the lanes with a ready message: by priority, and then oldest first.
func (s *survey) filledLanes() (lanes []int16) {
	for l, head := range s.heads {
		if head != 0 {
			lanes = append(lanes, int16(l))
		}
	}
	slices.SortFunc(lanes, func(a, b int16) int {
		return cmp.Or(cmp.Compare(lane.Priority(b), lane.Priority(a)), cmp.Compare(s.heads[a], s.heads[b]))
	})
	return lanes
}

// lockPortions locks this client's share of the portions' slots, and removes the others from their
// lanes. stoppedShort says that it did not try them all, since it had got its share.
func (c *Claim) lockPortions(ctx context.Context, portions []*portion) (stoppedShort bool, err error) {
	var params dbsqlc.TrySlotsParams
	var wants []int32
	for _, p := range portions {
		first := len(params.Lanes)
		for _, l := range p.lanes {
			if lane.IsSlot(l, false) {
				params.Lanes = append(params.Lanes, l)
			}
		}
		if slots := len(params.Lanes) - first; slots > 0 {
			params.Bases, wants = append(params.Bases, p.part.topic.locks.Slots), append(wants, min(int32(slots), p.rows))
			params.Firsts, params.Lasts = append(params.Firsts, int32(first+1)), append(params.Lasts, int32(first+slots))
		}
	}
	if wants == nil {
		return false, nil
	}
	// This client's own workers are given different topics, so only other clients need room.
	if err := c.countWorkers(ctx, portions[0].part.topic.name); err != nil {
		return false, err
	}
	params.Limits, params.MaxSlots = deal(mostSlots, wants), shareOf(int32(len(params.Lanes)), c.ownWorkers(), c.workers)
	var locked []int64
	err = c.send(ctx, call(func(q *dbsqlc.Queries) (err error) {
		locked, err = q.TrySlots(ctx, params)
		return err
	}))
	for _, p := range portions {
		p.lanes = slices.DeleteFunc(p.lanes, func(l int16) bool {
			return lane.IsSlot(l, false) && !slices.Contains(locked, p.part.topic.locks.Slots+int64(l))
		})
	}
	return len(locked) == int(params.MaxSlots), err
}

// laneLimits returns how many messages to take from each of the portion's lanes.
func (p *portion) laneLimits() []int32 {
	if p.survey.all == nil { // The lanes may all have a backlog.
		return deal(p.rows, slices.Repeat([]int32{p.rows}, len(p.lanes)))
	}
	limits, left := make([]int32, len(p.lanes)), p.rows
	for i, l := range p.lanes {
		for _, m := range p.survey.all {
			if m.lane == l && left > 0 {
				limits[i], left = limits[i]+1, left-1
			}
		}
	}
	return limits
}

// dealRows sorts the rows by part, and gives each part its own.
func (c *Claim) dealRows() {
	byName := make(map[string]*Claim, len(c.Parts))
	for _, part := range c.Parts {
		byName[part.topic.name] = part
	}
	for _, row := range c.parked {
		byName[row.Topic].parked = append(byName[row.Topic].parked, row)
	}
	counts := map[string]int{}
	for i := range c.Rows {
		counts[c.Rows[i].Topic]++
	}
	sorted, start := make([]Row, len(c.Rows)), 0
	for _, part := range c.Parts {
		end := start + counts[part.topic.name]
		part.Rows, start = sorted[start:start:end], end
	}
	for i := range c.Rows {
		part := byName[c.Rows[i].Topic]
		part.Rows = append(part.Rows, c.Rows[i])
	}
	c.Rows, c.parked = sorted, nil
	c.topic.lastRows.Store(int32(len(sorted)))
	for _, part := range c.Parts {
		part.noteTaken()
	}
}

// found says what came of the portion. overCap says that the byte cap left some message out.
func (p *portion) found(overCap, stoppedShort bool) Found {
	part := p.part
	missedALane := slices.ContainsFunc(p.lanes, func(l int16) bool {
		inLane := func(row Row) bool { return row.Lane == l }
		return !slices.ContainsFunc(part.Rows, inLane) && !slices.ContainsFunc(part.parked, inLane)
	})
	switch {
	case overCap && missedALane:
		return NeedsOwnClaim // A large message might never fit beside the other topics'.
	case p.crowded && !part.tookAny():
		return NeedsOwnClaim // Its share went on rows that another claim has, and would again.
	case part.tookAllOf(p.survey):
		return AllThereWas
	case part.tookAny(), stoppedShort && len(p.lanes) == 0:
		return SomeOfMore
	default:
		return LockedByOthers
	}
}

// CommitParts is [Claim.Commit] for a mixed claim. It takes the placements of each part.
func (c *Claim) CommitParts(ctx context.Context, placements [][]Placement) error {
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	var steps []dbwrap.Step
	for i, part := range c.Parts {
		part.CallsSession = c.CallsSession
		storing, err := part.storing(ctx, placements[i])
		if err != nil {
			return err
		}
		steps = append(steps, storing...)
	}
	return c.commitAfter(ctx, steps)
}
