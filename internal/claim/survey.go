package claim

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// survey is the state of a topic: its settings, its lease, the first id in each
// lane and the next due times (Dues). It is read after the claim has taken
// the gate, so a new lease holder either shows in it or waits for this claim.
type survey struct {
	dbsqlc.SurveyRow
	topic *Topic
	// heads has the first id in each lane, or 0. all lists every ready message if there
	// are only a few, and is nil otherwise. See glance.go.
	heads []int64
	all   []glanced
	// lanesRead is how many of the heads, from lane 0 on, have been read so far.
	lanesRead int
	// from holds the floors that the reading started at.
	from *floor.View
	// safe is the horizon as it was known before the reading.
	safe floor.Safe
	// untried is Dues for the messages that have never failed, and only those that
	// are due. It is nil unless surveyUntried has run.
	untried []pgtype.Timestamptz
}

// entering is the step that sets the transaction up for a claim's statements.
func (c *Claim) entering(ctx context.Context) dbwrap.Step {
	enter := dbsqlc.EnterParams{
		Settings:   dbwrap.ClaimSettings,
		Lasting:    dbwrap.FlushSettings(c.req.IdleLimit, c.req.AsyncCommit),
		SessionTag: c.req.SessionTag,
	}
	if c.Parts == nil { // A mixed claim takes its topics' gates by itself.
		enter.Gate = c.topic.locks.Gate
	}
	if c.req.Token != 0 {
		enter.Tag = c.topic.locks.HolderTag
	}
	return call(func(q *dbsqlc.Queries) error {
		entered, err := q.Enter(ctx, enter)
		c.usersSettings, c.wasLent = entered.Replaced, false
		return err
	})
}

// survey is [Claim.surveys] for a claim of one topic.
func (c *Claim) survey(ctx context.Context, from *floor.View, between ...dbwrap.Step) (*survey, error) {
	surveys, err := c.surveys(ctx, []*Claim{c}, []*floor.View{from}, between)
	if err != nil {
		return nil, err
	}
	return surveys[0], nil
}

// surveys begins the transaction and reads the state of each part's topic from its floors, mostly
// in one round trip. The steps in between run after the gate is taken, and before the reading.
func (c *Claim) surveys(ctx context.Context, parts []*Claim, floors []*floor.View, between []dbwrap.Step) ([]*survey, error) {
	horizon, began := c.topic.horizon, time.Now()
	safe, ticket, sampling := horizon.Look()
	surveys := make([]*survey, len(parts))
	var params dbsqlc.SurveyParams
	var unglanced []*survey
	for i, part := range parts {
		s, limit := &survey{topic: part.topic, from: floors[i], heads: make([]int64, lane.Count)}, int32(glanceRows+1)
		if surveys[i] = s; !s.topic.mayGlance() {
			unglanced, limit = append(unglanced, s), 0
		}
		lowest, _ := s.from.Lowest()
		params.Topics, params.Limits = append(params.Topics, s.topic.name), append(params.Limits, limit)
		params.LaneZero, params.Lowest = append(params.LaneZero, s.from.IDs[0]), append(params.Lowest, lowest)
		params.DueFloors = append(params.DueFloors, s.from.Dues()...)
	}

	steps := append(make([]dbwrap.Step, 0, 8), dbwrap.Step{SQL: dbwrap.Begin}, c.entering(ctx))
	// The sequence, its writers and the lowest ids must be read in this order.
	// Package floor says why.
	var sample floor.Sample
	if sampling {
		steps = append(steps, census.SampleSteps(ctx, &sample)...)
	}
	// The lanes come before the due times. A message that moves meanwhile is then seen in one or both.
	steps = append(append(steps, between...), probingLanes(ctx, unglanced)...)
	var rows []dbsqlc.SurveyRow
	err := c.send(ctx, append(steps, call(func(q *dbsqlc.Queries) (err error) {
		rows, err = q.Survey(ctx, params)
		return err
	}))...)
	if err != nil {
		return nil, err
	}

	if sampling {
		sample.Epoch = rows[0].Epoch
		if fresh, ok := horizon.Observe(ticket, sample); ok {
			safe = fresh
		}
	}
	var tooMany []*survey
	for i, s := range surveys {
		if s.SurveyRow, s.safe = rows[i], safe; s.lanesRead == 0 {
			s.readGlance()
		}
		if parts[i].noteState(s, began); s.lanesRead < lane.Count {
			tooMany = append(tooMany, s)
		}
	}
	if tooMany != nil {
		err = c.send(ctx, probingLanes(ctx, tooMany)...)
	}
	return surveys, err
}

// noteState keeps what the claim's flush and commit will need to know of the survey.
func (c *Claim) noteState(s *survey, began time.Time) {
	c.Exclusive, c.Archive, c.OnProbation = s.Exclusive, s.Archive, s.Probation && c.req.ProbationRows > 0
	c.now, c.troubles = s.Now.Time, troubles{crashed: s.Crashed, graceUsed: s.GraceUsed, outageAt: s.OutageAt.Time, readAfter: began}
	for _, id := range s.NearCrashes {
		switch {
		case c.req.ProbationRows == 0:
		case id < 0:
			c.troubles.trialIDs = append(c.troubles.trialIDs, -id)
		default:
			c.troubles.stuckIDs = append(c.troubles.stuckIDs, id)
		}
	}
	c.NextDue, c.AnyDue = s.nextDue(), s.anyDue() && !s.Paused
	if !slices.ContainsFunc(s.Dues, func(at pgtype.Timestamptz) bool { return at.Valid }) {
		c.Backlog = rules.NoneWaiting
	}
}

// surveyUntried follows a survey that found something due. That may be one of a crowd
// of overdue retries, which must not hide the messages that have never failed.
func (c *Claim) surveyUntried(ctx context.Context, s *survey) error {
	var found dbsqlc.SurveyUntriedRow
	err := c.send(ctx, call(func(q *dbsqlc.Queries) (err error) {
		found, err = q.SurveyUntried(ctx, c.topic.name, s.from.UntriedDues())
		return err
	}))
	s.untried, c.NextDue = found.Dues, s.nextDue(found.NextDue)
	c.RetriesDue = err == nil && s.retryIsDue()
	return err
}

// retryIsDue reports whether, of any kind of due time, the one that came first is a retry's.
func (s *survey) retryIsDue() bool {
	for kind, at := range s.Dues {
		isAt := func(untried pgtype.Timestamptz) bool { return untried.Valid && !untried.Time.After(at.Time) }
		if s.isDue(at) && !isAt(s.untried[kind]) && (kind != floor.Holds || !isAt(s.untried[floor.SlowHolds])) {
			return true
		}
	}
	return false
}

// soundSurveys are surveys that can be trusted. If the database has crashed or
// failed over since the floors were learned, it forgets them and starts again.
// The first client to find the epoch erased writes a new one.
func (c *Claim) soundSurveys(ctx context.Context, parts []*Claim, between ...dbwrap.Step) ([]*survey, error) {
	floors := make([]*floor.View, len(parts))
	for i, part := range parts {
		floors[i] = c.view(part.topic)
	}
	surveys, err := c.surveys(ctx, parts, floors, between)
	if err != nil || surveys[0].Epoch != 0 && !slices.ContainsFunc(surveys, func(s *survey) bool { return !s.sound() }) {
		return surveys, err
	}
	for i, part := range parts {
		part.topic.Floors.Forget()
		floors[i] = &floor.View{}
	}
	restart := []dbwrap.Step{{SQL: "ROLLBACK"}}
	if surveys[0].Epoch == 0 {
		epoch := rand.Int64()
		restart = append(restart, dbwrap.Step{SQL: dbwrap.Begin},
			call(func(q *dbsqlc.Queries) error { return q.StartEpoch(ctx, epoch) }), dbwrap.Step{SQL: "COMMIT"})
	}
	if err := c.send(ctx, restart...); err != nil {
		return nil, err
	}
	return c.surveys(ctx, parts, floors, between)
}

// sound reports whether the floors that the survey started at belong to the
// database's present epoch.
func (s *survey) sound() bool { return s.from.Epoch == 0 || s.from.Epoch == s.Epoch }

// allows reports whether the request may take from the topic: with no lease from
// a shared one, or under the lease that the topic shows.
func (s *survey) allows(req Request) bool {
	if req.Token == 0 {
		return !s.Exclusive
	}
	return s.Holder == req.Holder && s.Token == req.Token
}

// refusal explains why the survey does not allow the request.
func (c *Claim) refusal(ctx context.Context, s *survey) error {
	if s.Holder == c.req.Holder { // The caller's own client is still taking the lease.
		return errs.ErrLeaseRequired
	}
	var live bool
	err := c.send(ctx, call(func(q *dbsqlc.Queries) (err error) {
		live, err = q.IsSessionLive(ctx, s.Holder)
		return err
	}))
	switch {
	case err != nil:
		return err
	case live:
		return errs.ErrLeaseHeld
	default:
		return errs.ErrLeaseRequired
	}
}

func (s *survey) isDue(at pgtype.Timestamptz) bool { return at.Valid && !at.Time.After(s.Now.Time) }

// anyDue reports whether the wait of any message or hold is over.
func (s *survey) anyDue() bool { return slices.ContainsFunc(s.Dues, s.isDue) }

// untriedDue reports whether one kind of due time has come for something that has never failed.
func (s *survey) untriedDue(kind int) bool { return s.untried != nil && s.untried[kind].Valid }

// hasFresh reports whether there is work besides retries and slow keys.
func (s *survey) hasFresh() bool {
	for kind := range floor.SlowHolds {
		if s.untriedDue(kind) {
			return true
		}
	}
	return slices.Max(s.heads) != 0
}

func (s *survey) hasWork() bool { return s.heads[0] != 0 || s.hasOtherWork() }

// hasOtherWork reports whether anything is ready outside lane 0.
func (s *survey) hasOtherWork() bool {
	return slices.Max(s.heads[1:]) != 0 || s.anyDue()
}

// laneZeroOnly reports whether lane 0 is all there is to take, and no hold applies to it.
func (s *survey) laneZeroOnly() bool {
	return !s.hasOtherWork() && !s.Paused && (!s.Exclusive || !s.Dues[floor.Holds].Valid)
}

// nextDue returns the next due time that lies ahead, of the survey's and any others.
// The two clocks may differ, so it is measured by the database's and then given in this machine's.
func (s *survey) nextDue(others ...pgtype.Timestamptz) (next time.Time) {
	for _, at := range append(others, s.Dues...) {
		if !at.Valid || s.isDue(at) || s.Paused {
			continue
		}
		if local := time.Now().Add(at.Time.Sub(s.Now.Time)); next.IsZero() || local.Before(next) {
			next = local
		}
	}
	return next
}

// raise lifts the floors to what the survey saw.
func (s *survey) raise(floors *floor.Floors) {
	floors.Raise(s.safe, floor.Scan{From: s.from, Epoch: s.Epoch, Heads: s.heads, Dues: s.Dues, Untried: s.untried})
}
