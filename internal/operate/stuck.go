package operate

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// StuckKey and StuckFilter have the fields of the root package's types of the same
// names, which document them.
type (
	StuckKey struct {
		Key            string
		MessageID      int64
		Attempts       int
		LastError      string
		Since, RetryAt time.Time
		Snoozed        bool
	}
	StuckFilter struct {
		Topic   string
		AfterID int64
		Limit   int
	}
)

func newStuckKey(row dbsqlc.ListStuckKeysRow) StuckKey {
	cause, snoozed := strings.CutPrefix(row.LastError, verdict.SnoozedPrefix)
	return StuckKey{row.Key, row.ID, int(row.Attempts), cause, row.FailedAt.Time, row.DueAt.Time, snoozed}
}

// ListStuckKeys returns a page of a topic's stuck keys, in order of their messages' ids.
func (o *Operator) ListStuckKeys(ctx context.Context, f StuckFilter) ([]StuckKey, error) {
	if err := cmp.Or(limits.CheckTopic(f.Topic), limits.AtLeast("StuckFilter.Limit", f.Limit, 0)); err != nil {
		return nil, err
	}
	rows, err := o.DB.ListStuckKeys(ctx, f.Topic, max(f.AfterID, 0), int64(cmp.Or(f.Limit, defaultListLimit)))
	var keys []StuckKey
	for _, row := range rows {
		keys = append(keys, newStuckKey(row))
	}
	return keys, errs.Topic(f.Topic, "list stuck keys", err)
}

// RetryNow makes a key's failed messages due, and returns how many waits it ended.
func (o *Operator) RetryNow(ctx context.Context, topic, key string) (int64, error) {
	if err := cmp.Or(limits.CheckTopic(topic), checkKey("RetryNow", key)); err != nil {
		return 0, err
	}
	n, err := o.DB.RetryNow(ctx, topic, key)
	if n > 0 {
		o.Announce(ctx, topic)
	}
	return n, errs.Topic(topic, "retry", err)
}

// RetryAll is RetryNow for every key of the topic, and for the messages that have none.
func (o *Operator) RetryAll(ctx context.Context, topic string) (int64, error) {
	total, err := o.RetryNow(ctx, topic, "")
	for after := ""; err == nil; {
		var page []dbsqlc.RetryHoldsRow
		if page, err = o.DB.RetryHolds(ctx, topic, after, pageSize); len(page) == 0 {
			return total, errs.Topic(topic, "retry", err)
		}
		o.Announce(ctx, topic)
		for _, hold := range page {
			switch {
			case hold.Retried:
				total++
			case !hold.Due && err == nil: // A claim had it locked. One hold alone can be waited for.
				var n int64
				n, err = o.RetryNow(ctx, topic, hold.Key)
				total += n
			}
		}
		after = page[len(page)-1].Key
		progress.Report(ctx, total)
	}
	return total, err
}
