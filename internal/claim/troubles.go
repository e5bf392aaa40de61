package claim

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
)

// troubles is what has gone wrong on a topic since it last delivered. It is stored,
// because it must hold across clients and restarts.
type troubles struct {
	// These are as the claim found them, after readAfter by the client's clock. outageAt is
	// one of the latest failures of an outage, or zero.
	crashed, graceUsed  bool
	outageAt, readAfter time.Time
	// usedHere says that this claim has used the grace.
	usedHere bool
	// stuckIDs and trialIDs are the topic's messages that have been near several crashes.
	stuckIDs, trialIDs []int64
}

// Stuck lists the messages of the batch that have been the first of a claimed batch at several crashes.
func (c *Claim) Stuck() (ids []int64) {
	for i := 0; i < len(c.Rows) && len(c.troubles.stuckIDs) > 0; i++ {
		if slices.Contains(c.troubles.stuckIDs, c.Rows[i].ID) {
			ids = append(ids, c.Rows[i].ID)
		}
	}
	return ids
}

// OnTrial reports whether a message has itself been in flight at crashes, and has not been sent safely since.
func (c *Claim) OnTrial(row *Row) bool { return slices.Contains(c.troubles.trialIDs, row.ID) }

// OutageRecord says whether some client has recorded that the destination is failing, and none has delivered since.
func (c *Claim) OutageRecord() diagnosis.Record {
	outage := diagnosis.Outage{Latest: c.troubles.outageAt}
	record := diagnosis.Record{Stored: !outage.Latest.IsZero(), ReadAfter: c.troubles.readAfter}
	record.Current = record.Stored && slices.ContainsFunc(c.Rows, func(r Row) bool {
		return outage.Includes(cmp.Or(r.queuedAt, r.InsertedAt).Time)
	})
	return record
}

// UseGrace reports whether the batch may have the one dead letter that OutageGrace
// allows between two deliveries. renewed says that the batch has just had one.
// If it may, the claim must end with [Claim.Commit].
func (c *Claim) UseGrace(ctx context.Context, renewed bool) (bool, error) {
	if c.troubles.graceUsed && !renewed {
		return false, nil
	}
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	err := c.send(ctx, call(func(q *dbsqlc.Queries) error {
		n, err := q.UseGrace(ctx, c.topic.name, c.topic.locks.Grace, renewed)
		c.troubles.usedHere = n > 0
		return err
	}))
	return c.troubles.usedHere && err == nil, err
}

// UsedGrace reports whether UseGrace has said yes.
func (c *Claim) UsedGrace() bool { return c.troubles.usedHere }

// NoteDelivery has the commit clear the topic's troubles. Mostly there are none, and it writes nothing.
func (c *Claim) NoteDelivery() {
	if c.troubles.crashed || c.troubles.graceUsed || !c.troubles.outageAt.IsZero() {
		c.WithCommit(func(q *dbsqlc.Queries, ctx context.Context) error {
			return q.ClearTroubles(ctx, c.troubles.usedHere, c.topic.name)
		})
	}
}
