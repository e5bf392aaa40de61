package operate

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// ReplayFilter has the fields of the root package's type, which documents them.
type ReplayFilter struct {
	Topic    string
	From, To time.Time
}

func (f ReplayFilter) check() error {
	if !f.To.IsZero() && f.To.Before(f.From) {
		return errs.Option("ReplayFilter", "To is before From")
	}
	return limits.CheckTopic(f.Topic)
}

// CountArchived returns how many archived messages match.
func (o *Operator) CountArchived(ctx context.Context, f ReplayFilter) (int64, error) {
	if err := f.check(); err != nil {
		return 0, err
	}
	n, err := o.DB.CountArchived(ctx, f.Topic, timeBound(f.From, pgtype.NegativeInfinity), timeBound(f.To, pgtype.Infinity))
	return n, errs.Topic(f.Topic, "count the archive", err)
}

// Replay adds archived messages to their topic again, and says how many.
func (o *Operator) Replay(ctx context.Context, f ReplayFilter) (total int64, err error) {
	if err := f.check(); err != nil {
		return 0, err
	}
	params := dbsqlc.ReplayParams{Topic: f.Topic, Since: timeBound(f.From, pgtype.NegativeInfinity), MaxRows: pageSize}
	// The copies will be archived too, and must not be replayed in turn.
	params.Before, err = o.noLaterThanNow(ctx, f.To)
	for err == nil {
		var page dbsqlc.ReplayRow
		if page, err = o.DB.Replay(ctx, params); err == nil {
			total, params.Since, params.AfterID = total+page.Replayed, page.DeliveredAt, page.ID
			o.Announce(ctx, f.Topic)
			progress.Report(ctx, total)
		}
	}
	if errors.Is(err, pgx.ErrNoRows) { // No page is left.
		return total, nil
	}
	return total, errs.Topic(f.Topic, "replay", err)
}
