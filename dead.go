package pgoutbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// DeadMessage is a message that was given up on.
type DeadMessage struct {
	Message
	LastError string    `json:"last_error"`
	DeadAt    time.Time `json:"dead_at"`
}

// DeadFilter picks dead letters. They must match every field that is set.
type DeadFilter struct {
	Topic string
	// IDs matches nothing if it is empty but not nil.
	IDs []int64
	// AfterID pages through the letters, which come in order of id.
	AfterID int64
	// Limit is the most letters to take. 0 means 100 for ListDead, and otherwise all.
	Limit int
	Key   string
	// Since and Before bound DeadAt. Since is included.
	Since, Before time.Time
}

const defaultListLimit = 100

func (f DeadFilter) params() (dbsqlc.MatchDeadParams, error) {
	var err error
	if f.Topic != "" {
		err = checkTopic(f.Topic)
	}
	return dbsqlc.MatchDeadParams{
		Topic: f.Topic, Key: f.Key, Ids: f.IDs, AfterID: f.AfterID,
		Since: timeBound(f.Since, pgtype.NegativeInfinity), Before: timeBound(f.Before, pgtype.Infinity),
	}, cmp.Or(err, checkKey("DeadFilter.Key", f.Key), atLeast("DeadFilter.Limit", f.Limit, 0))
}

func (f DeadFilter) empty() bool {
	return f.Topic == "" && len(f.IDs) == 0 && f.Key == "" && f.Since.IsZero() && f.Before.IsZero()
}

func checkKey(field, key string) error {
	if problem := textProblem("key", key, maxKeyBytes); problem != "" {
		return optionError(field, problem)
	}
	return nil
}

// timeBound returns t, or for the zero time the open end of a range.
func timeBound(t time.Time, open pgtype.InfinityModifier) pgtype.Timestamptz {
	if t.IsZero() {
		return pgtype.Timestamptz{InfinityModifier: open, Valid: true}
	}
	return dbwrap.Time(t)
}

// ListDead returns a page of dead letters, in order of id.
func (c *Client) ListDead(ctx context.Context, f DeadFilter) ([]*DeadMessage, error) {
	params, err := f.params()
	if err != nil {
		return nil, err
	}
	params.MaxRows = int64(cmp.Or(f.Limit, defaultListLimit))
	rows, err := c.db.ListDead(ctx, dbsqlc.ListDeadParams(params))
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: list dead letters: %w", err)
	}
	var letters []*DeadMessage
	for _, r := range rows {
		letters = append(letters, &DeadMessage{LastError: r.LastError, DeadAt: r.DeadAt.Time, Message: toMessage(r.Topic, &claim.Row{
			ID: r.ID, InsertedAt: r.InsertedAt, EventID: r.EventID, Lane: r.Lane, Key: r.Key, Headers: r.Headers, Payload: r.Payload, Attempts: r.Attempts,
		})})
	}
	return letters, nil
}

// CountDead returns how many dead letters match.
func (c *Client) CountDead(ctx context.Context, f DeadFilter) (int64, error) {
	return c.eachDeadPage(ctx, "count", f, 50*pageSize, func(ids []int64) (int64, error) { return int64(len(ids)), nil })
}

// RedriveDead returns dead letters to their topics, in their old order, and
// says how many. Each keeps its event id, gets a new id and fresh attempts, and
// joins the tail of its key. It refuses an empty filter.
//
// It commits in batches: after an error, the count says how far it came.
func (c *Client) RedriveDead(ctx context.Context, f DeadFilter) (int64, error) {
	if f.empty() {
		return 0, fmt.Errorf("pgoutbox: redrive dead letters: %w", ErrEmptyFilter)
	}
	return c.eachDeadPage(ctx, "redrive", f, pageSize, func(ids []int64) (total int64, err error) {
		topics, err := c.db.RedriveDead(ctx, ids)
		for _, topic := range topics {
			total += topic.Redriven
			c.announce(ctx, topic.Topic)
		}
		return total, err
	})
}

// DeleteDead removes dead letters for good, in batches, and says how many. It
// refuses an empty filter.
func (c *Client) DeleteDead(ctx context.Context, f DeadFilter) (int64, error) {
	if f.empty() {
		return 0, fmt.Errorf("pgoutbox: delete dead letters: %w", ErrEmptyFilter)
	}
	return c.eachDeadPage(ctx, "delete", f, pageSize, func(ids []int64) (int64, error) { return c.db.DeleteDead(ctx, ids) })
}

// eachDeadPage acts on the letters that were dead when it started, so one that
// is redriven and dies again does not come round a second time.
func (c *Client) eachDeadPage(ctx context.Context, verb string, f DeadFilter, size int64, act func(ids []int64) (int64, error)) (total int64, err error) {
	params, err := f.params()
	if err != nil {
		return 0, err
	}
	params.Before, err = c.noLaterThanNow(ctx, f.Before)
	for limit := cmp.Or(int64(f.Limit), math.MaxInt64); err == nil && total < limit; {
		params.MaxRows = min(size, limit-total)
		var ids []int64
		if ids, err = c.db.MatchDead(ctx, params); len(ids) == 0 {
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

// noLaterThanNow closes a range of time at the database's present.
func (c *Client) noLaterThanNow(ctx context.Context, end time.Time) (pgtype.Timestamptz, error) {
	now, err := c.db.Now(ctx)
	if !end.IsZero() && end.Before(now.Time) {
		return dbwrap.Time(end), err
	}
	return now, err
}
