package operate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/scan"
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
		EventID       uuid.UUID
		Headers       map[string]string
		Error         string
		NewestFirst   bool
	}
)

func (f DeadFilter) criteria() scan.Criteria {
	return scan.Criteria{
		Topic: f.Topic, IDs: f.IDs, Key: f.Key, Since: f.Since, Before: f.Before,
		EventID: f.EventID, Headers: f.Headers, Error: f.Error, States: []scan.State{scan.Dead},
	}
}

// deadScanner checks the filter, and returns a scan for it.
func (o *Operator) deadScanner(f DeadFilter) (*scan.Scanner, error) {
	s := &scan.Scanner{DB: o.DB, Criteria: f.criteria(), NewestFirst: f.NewestFirst, Position: scan.Position{Stage: scan.InDead, ID: f.AfterID}}
	return s, cmp.Or(s.Check("DeadFilter"), limits.AtLeast("DeadFilter.Limit", f.Limit, 0))
}

// refuseEmpty returns an error for a filter that picks by nothing.
func (f DeadFilter) refuseEmpty(verb string) error {
	if f.Topic == "" && len(f.IDs) == 0 && f.Since.IsZero() && f.Before.IsZero() && !f.criteria().ByContent() {
		return fmt.Errorf("pgoutbox: %s dead letters: %w: name a topic, ids, an event id, a key, a header, an error or a time", verb, errs.ErrEmptyFilter)
	}
	return nil
}

// ListDead returns a page of dead letters, in order of id.
func (o *Operator) ListDead(ctx context.Context, f DeadFilter) ([]*DeadMessage, error) {
	s, err := o.deadScanner(f)
	if err != nil {
		return nil, err
	}
	s.InFull = true
	found, err := fillPage(ctx, s, cmp.Or(f.Limit, defaultListLimit), unwatched)
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: list dead letters: %w", err)
	}
	var letters []*DeadMessage
	for _, m := range found {
		letters = append(letters, &DeadMessage{Message: m.Message, LastError: m.LastError, DeadAt: m.At})
	}
	return letters, nil
}

// CountDead returns how many dead letters match.
func (o *Operator) CountDead(ctx context.Context, f DeadFilter) (int64, error) {
	s, err := o.deadScanner(f)
	if err != nil {
		return 0, err
	}
	if s.ByContent() || f.IDs != nil || f.AfterID != 0 || f.Limit != 0 {
		return o.eachDeadPage(ctx, "count", f, countSize, func(ids []int64) (int64, error) { return int64(len(ids)), nil })
	}
	// Nearly every row may match, and the database counts them far faster than it could send them.
	n, err := o.DB.CountDead(ctx, f.Topic, scan.TimeBound(f.Since, pgtype.NegativeInfinity), scan.TimeBound(f.Before, pgtype.Infinity))
	if err != nil {
		return 0, fmt.Errorf("pgoutbox: count dead letters: %w", err)
	}
	return n, nil
}

// RedriveDead returns dead letters to their topics, and says how many.
func (o *Operator) RedriveDead(ctx context.Context, f DeadFilter) (int64, error) {
	if err := f.refuseEmpty("redrive"); err != nil {
		return 0, err
	}
	if f.NewestFirst {
		return o.redriveNewest(ctx, f)
	}
	return o.eachDeadPage(ctx, "redrive", f, pageSize, func(ids []int64) (int64, error) { return o.redrive(ctx, ids) })
}

// redriveNewest finds all the letters before it redrives any, since the last that it finds must go first.
func (o *Operator) redriveNewest(ctx context.Context, f DeadFilter) (total int64, err error) {
	var all []int64
	_, err = o.eachDeadPage(progress.With(ctx, func(int64) {}), "redrive", f, countSize, func(ids []int64) (int64, error) {
		all = append(all, ids...)
		return int64(len(ids)), nil
	})
	if err != nil {
		return 0, err
	}
	slices.Reverse(all)
	for ids := range slices.Chunk(all, pageSize) {
		n, err := o.redrive(ctx, ids)
		if total += n; err != nil {
			return total, fmt.Errorf("pgoutbox: redrive dead letters: %w", err)
		}
		progress.Report(ctx, total)
	}
	return total, nil
}

func (o *Operator) redrive(ctx context.Context, ids []int64) (total int64, err error) {
	topics, err := o.DB.RedriveDead(ctx, ids)
	for _, topic := range topics {
		total += topic.Redriven
		o.Announce(ctx, topic.Topic)
	}
	return total, err
}

// DeleteDead removes dead letters for good, and says how many.
func (o *Operator) DeleteDead(ctx context.Context, f DeadFilter) (int64, error) {
	if err := f.refuseEmpty("delete"); err != nil {
		return 0, err
	}
	return o.eachDeadPage(ctx, "delete", f, pageSize, func(ids []int64) (int64, error) { return o.DB.DeleteDead(ctx, ids) })
}

// eachDeadPage calls act with the ids of each page of matching letters, and adds up
// its counts. It covers only those that were dead when it started, so one that is
// redriven and dies again does not come round a second time.
func (o *Operator) eachDeadPage(ctx context.Context, verb string, f DeadFilter, size int64, act func(ids []int64) (int64, error)) (total int64, err error) {
	s, err := o.deadScanner(f)
	if err != nil {
		return 0, err
	}
	s.Before, err = o.noLaterThanNow(ctx, f.Before)
	for limit := cmp.Or(int64(f.Limit), math.MaxInt64); err == nil && total < limit && !s.Done(); {
		var matches []scan.Match
		if matches, err = s.Next(ctx, int(min(size, limit-total))); len(matches) == 0 {
			continue
		}
		var n int64
		n, err = act(idsOf(matches))
		total += n
		progress.Report(ctx, total)
	}
	if err != nil {
		return total, fmt.Errorf("pgoutbox: %s dead letters: %w", verb, err)
	}
	return total, nil
}

func idsOf(matches []scan.Match) []int64 {
	ids := make([]int64, len(matches))
	for i, m := range matches {
		ids[i] = m.ID
	}
	return ids
}
