package claim

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// A detached call's message is stored as a retry is: it waits, and holds back its
// key. It is due when the call's time is up. A row in the table calls says whose it
// is until then.

// CallToken tells a detached call from any other for the same message. It is not 0.
type CallToken int64

// startingCalls returns the step that records the placements' calls, if they have any.
func (c *Claim) startingCalls(ctx context.Context, placements []Placement) []dbwrap.Step {
	params := dbsqlc.StartCallsParams{Topic: c.topic.name, SessionID: c.CallsSession}
	for _, p := range placements {
		if p.Call != 0 {
			params.Lease = p.CallLease // It is the same for all.
			params.Ids, params.Tokens = append(params.Ids, p.Row.ID), append(params.Tokens, int64(p.Call))
			params.Delays, params.Lanes, params.Keys = append(params.Delays, p.Delay), append(params.Lanes, p.Row.Lane), append(params.Keys, p.Row.Key)
		}
	}
	if params.Ids == nil {
		return nil
	}
	return []dbwrap.Step{call(func(q *dbsqlc.Queries) error { return q.StartCalls(ctx, params) })}
}

// EndCall opens a claim of the message of a detached call that has ended, so that
// its result can be stored. The claim is empty if the message is no longer that call's.
// slow leaves the key a hold of that kind, so that it is taken one message at a time.
//
// It does not lock the key's slot, which a long flush may have. It need not: the
// hold stays, and no claim takes from behind a hold until its first message is gone.
func (t *Topic) EndCall(ctx context.Context, row Row, token CallToken, slow bool) (*Claim, error) {
	request := Request{IDs: []int64{row.ID}, IdleLimit: time.Minute}
	return t.begin(ctx, request, func(c *Claim, ctx context.Context) error {
		var taken int64
		// The survey is for the topic's settings and troubles, which settling goes by.
		_, err := c.survey(ctx, c.view(t), call(func(q *dbsqlc.Queries) (err error) {
			taken, err = q.TakeCall(ctx, row.ID, int64(token))
			return err
		}))
		if err != nil || taken == 0 {
			return err
		}
		row.Waited = true
		c.Rows = []Row{row}
		if row.Ordered {
			c.WithCommit(func(q *dbsqlc.Queries, ctx context.Context) error { return q.ReleaseHold(ctx, slow, t.name, row.Key) })
		}
		return nil
	})
}
