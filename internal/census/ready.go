package census

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// readyLife is how long the floors of ready messages are kept.
const readyLife = 10 * time.Minute

// firstIDs are the lowest ids of a topic's ready messages, with 0 for none.
type firstIDs struct {
	lowest int64
	// byLane is kept for a few topics only. Otherwise lowest stands for every lane.
	byLane *[lane.Count]int64
}

// below returns id, or the first id of a lane if that is lower.
func (f firstIDs) below(id int64, l int) int64 {
	first := f.lowest
	if f.byLane != nil {
		first = f.byLane[l]
	}
	if first == 0 {
		return id
	}
	return min(id, first)
}

// readyParams returns the arguments of a scan of ready messages.
//
// A scan can leap over dead rows only within one lane. Across lanes a floor spares it their
// rows, but not their pages of the index. So a few topics are read lane by lane. For more, that
// would cost more than it is likely to save.
func readyParams(s *scan[firstIDs], depth Depth, upto string, outlook *floor.Outlook) dbsqlc.ReadyHeadsParams {
	p := dbsqlc.ReadyHeadsParams{Topics: s.names, Listing: s.listing, Upto: upto, Span: 1, Deep: few}
	if len(s.names) > few {
		p.Span = lane.Count
	}
	if depth == EveryLane {
		p.Deep, p.OtherDeep = int32(len(s.names)), true
	}
	p.OtherFloor, _, _ = outlook.Since(s.others)
	p.Floors = make([]int64, 0, len(s.names)*lane.Count/int(p.Span))
	for _, e := range s.entries {
		id, _, _ := outlook.Since(e.mark)
		if p.Span > 1 {
			e.first.byLane = nil
		}
		for l := 0; l < lane.Count; l += int(p.Span) {
			p.Floors = append(p.Floors, e.first.below(id, l))
		}
	}
	return p
}

// learnReady keeps what a scan found. A topic that was not followed through every lane
// keeps the floors that it had.
func learnReady(s *scan[firstIDs], mark *floor.Mark, heads []Ready) {
	filled := map[string]entry[firstIDs]{}
	byLane := len(s.names) <= few && len(s.memory.topics) <= few
	for _, head := range heads {
		e, seen := filled[head.Topic]
		switch {
		case !head.Deep:
			e.mark = s.others
		case seen:
			e.first.lowest = min(e.first.lowest, head.ID)
		default:
			e = entry[firstIDs]{mark, firstIDs{lowest: head.ID}}
			if byLane && len(filled) < few {
				e.first.byLane = new([lane.Count]int64)
			}
		}
		if e.first.byLane != nil {
			e.first.byLane[head.Lane] = head.ID
		}
		filled[head.Topic] = e
	}
	for i, name := range s.names {
		if e, ok := filled[name]; ok && e.first.lowest == 0 {
			filled[name] = s.entries[i]
		}
	}
	s.learn(mark, filled)
}
