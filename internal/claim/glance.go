package claim

import (
	"context"
	"math"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// A survey must learn the first id in each of a topic's 36 lanes. To probe each lane costs more
// than taking a small batch. But while consumers keep up, a topic has only a few messages, and one
// scan across its lanes sees them all. That is a glance. Only the lanes that it falls short of are probed.
//
// A glance cannot skip to each lane's floor, so it passes the index entries of dead rows. The
// survey counts the pages that it read. If they were many, the topic gets no glance for a while.

const (
	// glanceRows is the most messages that a glance can take in.
	glanceRows = 16
	// usualPages is the most that a glance reads where there are few dead rows. For each
	// page beyond, the next waits restPerPage. That keeps their cost under a hundredth of the time.
	usualPages  = 12
	restPerPage = time.Millisecond
)

// glanced is a ready message that a glance saw.
type glanced struct {
	lane int16
	id   int64
}

// mayGlance reports whether a glance is likely to be cheap, and enough.
func (t *Topic) mayGlance() bool {
	return !t.deep.Load() && time.Since(t.made) >= time.Duration(t.glanceFrom.Load())
}

// readGlance sets the heads of the lanes that the glance got to.
func (s *survey) readGlance() {
	if extra := s.PagesAfter - s.PagesBefore - usualPages; extra > 0 {
		s.topic.glanceFrom.Store(int64(time.Since(s.topic.made) + time.Duration(extra)*restPerPage))
	}
	seen := make([]glanced, 0, len(s.Glance)/2)
	for i := 0; i < len(s.Glance); i += 2 {
		m := glanced{int16(s.Glance[i]), s.Glance[i+1]}
		// No take would find a row below its floor: see consume/strays.go.
		if m.lane < 0 || m.lane >= lane.Count || m.id < s.from.IDs[m.lane] {
			continue
		}
		if seen = append(seen, m); s.heads[m.lane] == 0 {
			s.heads[m.lane], s.lanesRead = m.id, int(m.lane)+1
		}
	}
	if len(s.Glance) <= 2*glanceRows {
		s.all, s.lanesRead = seen, lane.Count
	}
}

// probingLanes returns the step that reads the heads which the surveys lack, or none if there are no surveys.
func probingLanes(ctx context.Context, surveys []*survey) []dbwrap.Step {
	if len(surveys) == 0 {
		return nil
	}
	var topics []string
	var floors []int64
	for _, s := range surveys {
		from := s.from.IDs
		for l := range s.lanesRead {
			from[l] = math.MaxInt64 // The glance has passed their dead rows, and once is enough.
		}
		topics, floors = append(topics, s.topic.name), append(floors, from[:]...)
	}
	return []dbwrap.Step{call(func(q *dbsqlc.Queries) error {
		heads, err := q.Heads(ctx, topics, floors)
		for i := 0; i < len(surveys) && err == nil; i++ {
			s := surveys[i]
			copy(s.heads[s.lanesRead:], heads[i*lane.Count+s.lanesRead:])
			s.lanesRead = lane.Count
		}
		return err
	})}
}

// tookAllOf reports whether the claim has every ready message that the survey saw. It
// is false if that did not see them all.
func (c *Claim) tookAllOf(s *survey) bool {
	left := len(s.all)
	for _, rows := range [][]Row{c.Rows, c.parked} {
		for i := 0; i < len(rows) && left > 0; i++ {
			for _, m := range s.all {
				if m.id == rows[i].ID {
					left--
				}
			}
		}
	}
	return s.all != nil && left == 0
}

// noteDepth spares the next survey a glance that would fall short.
func (c *Claim) noteDepth() { c.topic.deep.Store(c.Found == SomeOfMore && len(c.Rows) > glanceRows) }
