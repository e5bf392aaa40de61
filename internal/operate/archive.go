package operate

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/scan"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// ReplayFilter has the fields of the root package's type, which documents them.
type ReplayFilter struct {
	Topic    string
	From, To time.Time
	Key      string
	EventID  uuid.UUID
}

// archiveScanner checks the filter, and returns a scan for it in the order of delivery.
func (o *Operator) archiveScanner(f ReplayFilter) (*scan.Scanner, error) {
	if !f.To.IsZero() && f.To.Before(f.From) {
		return nil, errs.Option("ReplayFilter", "To is before From")
	}
	s := &scan.Scanner{DB: o.DB, Criteria: scan.Criteria{
		Topic: f.Topic, Key: f.Key, EventID: f.EventID, Since: f.From, Before: f.To, States: []scan.State{scan.Archived},
	}}
	return s, cmp.Or(limits.CheckTopic(f.Topic), s.Check("ReplayFilter"))
}

// CountArchived returns how many archived messages match.
func (o *Operator) CountArchived(ctx context.Context, f ReplayFilter) (n int64, err error) {
	s, err := o.archiveScanner(f)
	if err != nil {
		return 0, err
	}
	if s.ByContent() {
		n, err = count(ctx, s, unwatched)
	} else { // The index alone has the answer.
		n, err = o.DB.CountArchived(ctx, f.Topic, scan.TimeBound(f.From, pgtype.NegativeInfinity), scan.TimeBound(f.To, pgtype.Infinity))
	}
	return n, errs.Topic(f.Topic, "count the archive", err)
}

// Replay adds archived messages to their topic again, and says how many.
func (o *Operator) Replay(ctx context.Context, f ReplayFilter) (total int64, err error) {
	s, err := o.archiveScanner(f)
	if err != nil {
		return 0, err
	}
	// The copies will be archived too, and must not be replayed in turn.
	s.Before, err = o.noLaterThanNow(ctx, f.To)
	for err == nil && !s.Done() {
		var matches []scan.Match
		if matches, err = s.Next(ctx, pageSize); len(matches) == 0 {
			continue
		}
		deliveredAts := make([]pgtype.Timestamptz, len(matches))
		for i, m := range matches {
			deliveredAts[i] = dbwrap.Time(m.At)
		}
		var n int64
		if n, err = o.DB.Replay(ctx, deliveredAts, idsOf(matches), f.Topic); err == nil {
			total += n
			o.Announce(ctx, f.Topic)
			progress.Report(ctx, total)
		}
	}
	return total, errs.Topic(f.Topic, "replay", err)
}
