package claim

import (
	"context"
	"errors"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// ErrOvertaken says that a claim let go of its rows for a moment, and something
// else got to one of them. The batch is back as it was.
var ErrOvertaken = errors.New("another claim took the batch")

// CommitOnly is [Claim.Commit] for a batch of which nothing was delivered, and
// most goes back as it was. Storing those rows again would write all their payloads.
// So it rolls back, which writes nothing, and takes again only the rows to be placed.
func (c *Claim) CommitOnly(ctx context.Context, placements []Placement) error {
	limited, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	rows := make([]*Row, len(placements))
	for i, p := range placements {
		rows[i] = p.Row
	}
	if err := c.retake(limited, rows, dbwrap.Step{SQL: "ROLLBACK"}); err != nil {
		return err
	}
	return c.Commit(ctx, placements)
}

// Interrupt commits one statement on the claim's connection, and then takes the batch
// again. It is for a write that must outlast a crash, when no other connection is to be had.
func (c *Claim) Interrupt(ctx context.Context, statement func(*dbsqlc.Queries) error) error {
	rows := make([]*Row, len(c.Rows))
	for i := range c.Rows {
		rows[i] = &c.Rows[i]
	}
	return c.retake(ctx, rows, dbwrap.Step{SQL: "ROLLBACK"}, dbwrap.Step{SQL: dbwrap.Begin}, call(statement), dbwrap.Step{SQL: "COMMIT"})
}

// retake runs steps that end the transaction, and begins another that has the rows
// and the parked ones. That is one round trip, so others seldom get in between.
func (c *Claim) retake(ctx context.Context, rows []*Row, steps ...dbwrap.Step) error {
	for i := range c.parked {
		rows = append(rows, &c.parked[i])
	}
	params := dbsqlc.RetakeParams{Topic: c.topic.name}
	var wanted, locked []int16
	for _, row := range rows {
		params.Lanes, params.Ids, params.Waited = append(params.Lanes, row.Lane), append(params.Ids, row.ID), append(params.Waited, row.Waited)
		if row.Ordered && !slices.Contains(wanted, row.Lane) {
			wanted = append(wanted, row.Lane)
		}
	}

	// The rollback undoes what was done to holds, and frees their slots. Only the holds
	// of the rows that are taken again are still this claim's to advance.
	c.onCommit, c.retried = nil, nil
	for _, row := range rows {
		if row.Ordered && row.Waited {
			c.retried = append(c.retried, row.Key)
		}
	}

	var taken int64
	var state []dbsqlc.SurveyRow
	err := c.send(ctx, append(steps, dbwrap.Step{SQL: dbwrap.Begin}, c.entering(ctx), c.locking(ctx, wanted, len(wanted), &locked),
		call(func(q *dbsqlc.Queries) (err error) {
			taken, err = q.Retake(ctx, params)
			return err
		}),
		call(func(q *dbsqlc.Queries) (err error) { // With no floors it reads only the topic's settings.
			state, err = q.Survey(ctx, dbsqlc.SurveyParams{Topics: []string{c.topic.name}})
			return err
		}))...)
	if err == nil && (int(taken) < len(rows) || len(locked) < len(wanted) || !(&survey{SurveyRow: state[0]}).allows(c.req)) {
		return ErrOvertaken
	}
	return err
}
