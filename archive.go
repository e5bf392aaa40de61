package pgoutbox

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// ReplayFilter picks messages from a topic's archive. See [WithTopicArchive].
type ReplayFilter struct {
	Topic string
	// From and To bound the time of delivery. From is included, and a zero time is open.
	From, To time.Time
}

func (f ReplayFilter) check() error {
	if !f.To.IsZero() && f.To.Before(f.From) {
		return optionError("ReplayFilter", "To is before From")
	}
	return checkTopic(f.Topic)
}

// CountArchived returns how many archived messages match.
func (c *Client) CountArchived(ctx context.Context, f ReplayFilter) (int64, error) {
	if err := f.check(); err != nil {
		return 0, err
	}
	n, err := c.db.CountArchived(ctx, f.Topic, timeBound(f.From, pgtype.NegativeInfinity), timeBound(f.To, pgtype.Infinity))
	return n, topicError(f.Topic, "count the archive", err)
}

// Replay adds archived messages to their topic again, in the order they were
// delivered, and says how many. Each keeps its event id and gets a new id.
//
// It commits in batches: after an error, the count says how far it came.
func (c *Client) Replay(ctx context.Context, f ReplayFilter) (total int64, err error) {
	if err := f.check(); err != nil {
		return 0, err
	}
	params := dbsqlc.ReplayParams{Topic: f.Topic, Since: timeBound(f.From, pgtype.NegativeInfinity), MaxRows: pageSize}
	// The copies will be archived too, and must not be replayed in turn.
	params.Before, err = c.noLaterThanNow(ctx, f.To)
	for err == nil {
		var page dbsqlc.ReplayRow
		if page, err = c.db.Replay(ctx, params); err == nil {
			total, params.Since, params.AfterID = total+page.Replayed, page.DeliveredAt, page.ID
			c.announce(ctx, f.Topic)
			progress.Report(ctx, total)
		}
	}
	if errors.Is(err, pgx.ErrNoRows) {
		return total, nil
	}
	return total, topicError(f.Topic, "replay", err)
}
