package claim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// settleLimit bounds the statements that run after a flush, whatever became of its context.
const settleLimit = 30 * time.Second

// Place is where a claimed message is stored again, if it is not simply gone.
type Place string

// The places. The query Place matches these strings.
const (
	// Ready is back in its lane, as if it had not been claimed.
	Ready Place = "ready"
	// Timer is waiting for its delay, with nothing waiting for it.
	Timer Place = "timer"
	// Blocking is waiting for its delay, with a hold on its key.
	Blocking Place = "blocking"
	// Slow is waiting for a place among the detached calls, with a hold on its key.
	Slow Place = "slow"
	// Behind is waiting for an earlier message of its key.
	Behind Place = "behind"
	// Dead is among the dead letters.
	Dead Place = "dead"
	// Archived is delivered, and kept for replay.
	Archived Place = "archive"
)

// places lists them all. The query would store nothing for a place that it does
// not know, and the message would be lost. So Commit refuses a place that is not
// listed, and a test sends a message to each one that is.
var places = []Place{Ready, Timer, Blocking, Slow, Behind, Dead, Archived}

// Placement sends one row to a place.
type Placement struct {
	Row   *Row
	Place Place
	// Delay is how long it waits, in the place Timer or Blocking.
	Delay time.Duration
	// Call is set, with one of those places, for a message whose call is still running.
	Call CallToken
	// CallLease is how long that call counts as running if it has no session, and is not renewed.
	CallLease time.Duration
}

// WithCommit has [Claim.Commit] run one more query.
func (c *Claim) WithCommit(query func(*dbsqlc.Queries, context.Context) error) {
	c.lastSteps = append(c.lastSteps, query)
}

// Commit stores the placements and the parked rows, and commits. Every other
// row of the batch is then gone. It goes ahead even if ctx has ended, since
// rolling back what the flusher has delivered would deliver it twice.
func (c *Claim) Commit(ctx context.Context, placements []Placement) error {
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	steps, err := c.storing(ctx, placements)
	if err != nil {
		return err
	}
	return c.commitAfter(ctx, steps)
}

// storing returns the steps that store what became of one topic's rows.
func (c *Claim) storing(ctx context.Context, placements []Placement) ([]dbwrap.Step, error) {
	for _, p := range placements {
		if !slices.Contains(places, p.Place) {
			return nil, fmt.Errorf("message %d was sent to the unknown place %q", p.Row.ID, p.Place)
		}
	}
	for i := range c.parked {
		placements = append(placements, Placement{Row: &c.parked[i], Place: Behind})
	}

	var steps []dbwrap.Step
	for _, query := range c.lastSteps {
		steps = append(steps, call(func(q *dbsqlc.Queries) error { return query(q, ctx) }))
	}
	if len(c.retried) > 0 {
		steps = append(steps, c.advancing(ctx, slices.Compact(slices.Sorted(slices.Values(c.retried))), rules.Retries, nil))
	}
	if len(placements) > 0 {
		params := c.placeParams(placements)
		steps = append(steps, call(func(q *dbsqlc.Queries) error { return q.Place(ctx, params) }))
	}
	steps = append(steps, c.startingCalls(ctx, placements)...)
	if c.req.Token != 0 && c.tookAny() {
		steps = append(steps, call(func(q *dbsqlc.Queries) error { return q.CheckToken(ctx, c.topic.name, c.req.Token) }))
	}
	return steps, nil
}

// commitAfter sends the steps and COMMIT in one round trip.
func (c *Claim) commitAfter(ctx context.Context, steps []dbwrap.Step) error {
	if c.wasLent { // The flusher's deferred triggers run with the commit, so they get its settings.
		steps = append(steps, call(func(q *dbsqlc.Queries) error { return q.SetLocal(ctx, c.usersSettings) }))
	}
	err := c.send(ctx, append(steps, dbwrap.Step{SQL: "COMMIT"})...)
	if dbwrap.Code(err) == dbwrap.TakenOver {
		return fmt.Errorf("it was taken over during the flush: %w", errs.ErrLeaseHeld)
	}
	if err == nil && c.onCommit != nil {
		c.onCommit()
	}
	return err
}

// placeParams lays the placements out as one array per column.
func (c *Claim) placeParams(placements []Placement) dbsqlc.PlaceParams {
	p := dbsqlc.PlaceParams{Topic: c.topic.name}
	for _, placed := range placements {
		if placed.Place == Ready {
			c.onCommit = nil // The floors must not rise past a row that is coming back.
		}
		row := placed.Row
		p.Places = append(p.Places, string(placed.Place))
		p.Delays = append(p.Delays, placed.Delay)
		p.Ids = append(p.Ids, row.ID)
		p.InsertedAts = append(p.InsertedAts, row.InsertedAt)
		p.QueuedAts = append(p.QueuedAts, row.queuedAt)
		p.FailedAts = append(p.FailedAts, row.failedAt)
		p.EventIds = append(p.EventIds, row.EventID)
		p.Lanes = append(p.Lanes, row.Lane)
		p.Keys = append(p.Keys, row.Key)
		p.Headers = append(p.Headers, row.Headers)
		p.Payloads = append(p.Payloads, row.Payload)
		p.Attempts = append(p.Attempts, row.Attempts)
		p.LastErrors = append(p.LastErrors, row.LastError)
	}
	return p
}
