package operate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// DeadMessage and DeadFilter have the fields of the root package's types of the
// same names, which document them.
type (
	DeadMessage struct {
		sqlc.Message
		LastError string
		DeadAt    time.Time
	}
	DeadFilter struct {
		Topic         string
		IDs           []int64
		AfterID       int64
		Limit         int
		Key           string
		Since, Before time.Time
	}
)

func (f DeadFilter) params() (dbsqlc.MatchDeadParams, error) {
	var err error
	if f.Topic != "" {
		err = limits.CheckTopic(f.Topic)
	}
	return dbsqlc.MatchDeadParams{
		Topic: f.Topic, Key: f.Key, Ids: f.IDs, AfterID: f.AfterID,
		Since: timeBound(f.Since, pgtype.NegativeInfinity), Before: timeBound(f.Before, pgtype.Infinity),
	}, cmp.Or(err, checkKey("DeadFilter.Key", f.Key), limits.AtLeast("DeadFilter.Limit", f.Limit, 0))
}

func (f DeadFilter) empty() bool {
	return f.Topic == "" && len(f.IDs) == 0 && f.Key == "" && f.Since.IsZero() && f.Before.IsZero()
}

// ListDead returns a page of dead letters, in order of id.
func (o *Operator) ListDead(ctx context.Context, f DeadFilter) ([]*DeadMessage, error) {
	params, err := f.params()
	if err != nil {
		return nil, err
	}
	params.MaxRows = int64(cmp.Or(f.Limit, defaultListLimit))
	rows, err := o.DB.ListDead(ctx, dbsqlc.ListDeadParams(params))
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: list dead letters: %w", err)
	}
	var letters []*DeadMessage
	for _, r := range rows {
		letters = append(letters, &DeadMessage{LastError: r.LastError, DeadAt: r.DeadAt.Time, Message: sqlc.Message{
			ID: r.ID, InsertedAt: r.InsertedAt, Topic: r.Topic, Payload: r.Payload, EventID: r.EventID.Bytes,
			Key: r.Key, Headers: headers.Decode(r.Headers), Priority: lane.Priority(r.Lane), Attempts: int(r.Attempts),
		}})
	}
	return letters, nil
}

// CountDead returns how many dead letters match.
func (o *Operator) CountDead(ctx context.Context, f DeadFilter) (int64, error) {
	return o.eachDeadPage(ctx, "count", f, 50*pageSize, func(ids []int64) (int64, error) { return int64(len(ids)), nil })
}

// RedriveDead returns dead letters to their topics, and says how many.
func (o *Operator) RedriveDead(ctx context.Context, f DeadFilter) (int64, error) {
	if f.empty() {
		return 0, fmt.Errorf("pgoutbox: redrive dead letters: %w", errs.ErrEmptyFilter)
	}
	return o.eachDeadPage(ctx, "redrive", f, pageSize, func(ids []int64) (total int64, err error) {
		topics, err := o.DB.RedriveDead(ctx, ids)
		for _, topic := range topics {
			total += topic.Redriven
			o.Announce(ctx, topic.Topic)
		}
		return total, err
	})
}

// DeleteDead removes dead letters for good, and says how many.
func (o *Operator) DeleteDead(ctx context.Context, f DeadFilter) (int64, error) {
	if f.empty() {
		return 0, fmt.Errorf("pgoutbox: delete dead letters: %w", errs.ErrEmptyFilter)
	}
	return o.eachDeadPage(ctx, "delete", f, pageSize, func(ids []int64) (int64, error) { return o.DB.DeleteDead(ctx, ids) })
}

// eachDeadPage calls act with the ids of each page of matching letters, and adds up
// its counts. It covers only those that were dead when it started, so one that is
// redriven and dies again does not come round a second time.
func (o *Operator) eachDeadPage(ctx context.Context, verb string, f DeadFilter, size int64, act func(ids []int64) (int64, error)) (total int64, err error) {
	params, err := f.params()
	if err != nil {
		return 0, err
	}
	params.Before, err = o.noLaterThanNow(ctx, f.Before)
	for limit := cmp.Or(int64(f.Limit), math.MaxInt64); err == nil && total < limit; {
		params.MaxRows = min(size, limit-total)
		var ids []int64
		if ids, err = o.DB.MatchDead(ctx, params); len(ids) == 0 {
			break
		}
		var n int64
		n, err = act(ids)
		total, params.AfterID = total+n, ids[len(ids)-1]
		progress.Report(ctx, total)
	}
	if err != nil {
		return total, fmt.Errorf("pgoutbox: %s dead letters: %w", verb, err)
	}
	return total, nil
}
