package census

import (
	"context"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// SampleSteps read a sample for the horizon, all but its epoch.
func SampleSteps(ctx context.Context, sample *floor.Sample) []dbwrap.Step {
	return []dbwrap.Step{
		{Call: func(q *dbsqlc.Queries) error {
			sequence, err := q.ReadSequence(ctx)
			sample.LastID, sample.Now = sequence.LastID, sequence.Now.Time
			return err
		}},
		{Call: func(q *dbsqlc.Queries) error {
			writers, err := q.ReadWriters(ctx)
			for _, w := range writers {
				sample.Writers = append(sample.Writers, floor.Writer{Name: w.Name, Prepared: w.Prepared, XID: w.Xid, IDs: w.Ids, Dues: w.Dues})
			}
			return err
		}},
	}
}
