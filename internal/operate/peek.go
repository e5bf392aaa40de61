package operate

import (
	"cmp"
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// State says what a pending message is waiting for.
type State int

// The states. The root package's MessageState documents them.
const (
	Ready State = iota
	Delayed
	Retrying
	HeldBack
)

// PendingMessage and PeekFilter have the fields of the root package's types of
// the same names, which document them.
type (
	PendingMessage struct {
		sqlc.Message
		State     State
		DueAt     time.Time
		LastError string
	}
	PeekFilter struct {
		Topic   string
		Key     string
		AfterID int64
		Limit   int
	}
)

// Peek returns a page of pending messages, without claiming them.
func (o *Operator) Peek(ctx context.Context, f PeekFilter) ([]*PendingMessage, error) {
	if err := cmp.Or(limits.CheckTopic(f.Topic), checkKey("PeekFilter.Key", f.Key), limits.AtLeast("PeekFilter.Limit", f.Limit, 0)); err != nil {
		return nil, err
	}
	rows, err := o.DB.Peek(ctx, dbsqlc.PeekParams{
		Topic: f.Topic, Key: f.Key, KeyLane: lane.Of(f.Key, 0), AfterID: f.AfterID, MaxRows: int64(cmp.Or(f.Limit, defaultListLimit)),
	})
	var pending []*PendingMessage
	for _, r := range rows {
		state := Ready
		switch {
		case r.LastError != "":
			state = Retrying
		case r.HeldBack:
			state = HeldBack
		case r.Early:
			state = Delayed
		}
		pending = append(pending, &PendingMessage{State: state, DueAt: r.DueAt.Time, LastError: r.LastError, Message: sqlc.Message{
			ID: r.ID, InsertedAt: r.InsertedAt, Topic: f.Topic, Payload: r.Payload, EventID: r.EventID.Bytes,
			Key: r.Key, Headers: headers.Decode(r.Headers), Priority: lane.Priority(r.Lane), Attempts: int(r.Attempts),
		}})
	}
	return pending, errs.Topic(f.Topic, "peek", err)
}
