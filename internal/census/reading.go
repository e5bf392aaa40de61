package census

import (
	"context"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// reading is one round trip of a census.
type reading struct {
	depth   Depth
	upto    string
	ready   scan[firstIDs]
	waiting scan[firstWaiting]
	outlook floor.Outlook
	// safe is the horizon as it was known before the scans.
	safe              floor.Safe
	ticket            floor.Ticket
	sampling, checked bool

	// The results.
	sample floor.Sample
	heads  Heads
	state  dbsqlc.ReadEpochRow
	ended  []int64
}

// steps returns the reading's statements. Their order matters. The sample comes before the scans
// that it is to be the mark of, and the checks after them. A message can move from ready to
// waiting and never back, so in that order one of the two scans sees it.
func (r *reading) steps(ctx context.Context, queries []Query) (steps []dbwrap.Step) {
	add := func(call func(*dbsqlc.Queries) error) { steps = append(steps, dbwrap.Step{Call: call}) }
	if r.sampling {
		steps = SampleSteps(ctx, &r.sample)
	}
	ready, waiting := readyParams(&r.ready, r.depth, r.upto, &r.outlook), waitingParams(&r.waiting, r.upto, &r.outlook)
	if r.depth != NoLane {
		add(func(q *dbsqlc.Queries) (err error) {
			r.heads.Ready, err = q.ReadyHeads(ctx, ready)
			return err
		})
	}
	add(func(q *dbsqlc.Queries) error {
		rows, err := q.WaitingHeads(ctx, waiting)
		for _, row := range rows {
			r.heads.Waiting = append(r.heads.Waiting, Waiting(row))
		}
		return err
	})
	for _, query := range queries {
		add(func(q *dbsqlc.Queries) error {
			return query(q, Floors{ready.Floors, ready.Span, waiting.Floors, waiting.Held})
		})
	}
	if r.checked {
		add(func(q *dbsqlc.Queries) (err error) {
			r.state, err = q.ReadEpoch(ctx)
			return err
		})
	}
	if r.checked && len(r.outlook.Ignored) > 0 {
		add(func(q *dbsqlc.Queries) (err error) {
			r.ended, err = q.EndedWriters(ctx, r.outlook.Ignored)
			return err
		})
	}
	return steps
}

// hasFloors reports whether the reading may have started anywhere but at the bottom.
func (r *reading) hasFloors() bool { return r.ready.hasMarks() || r.waiting.hasMarks() }
