package census

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// waitingLife is how long the floors of due times are kept. It is as short as a claim's, since
// a clock that steps back can leave a row below them.
const waitingLife = time.Minute

// firstWaiting is what a topic had that is not ready.
type firstWaiting struct {
	// due is its earliest due time in Unix microseconds, or 0 for none.
	due int64
	// held says that a message waited for a hold.
	held bool
}

// dueFloor returns the floor of a topic's due times, and whether it may have
// messages that wait for a hold even if it has no hold.
func dueFloor(e entry[firstWaiting], outlook *floor.Outlook) (_ pgtype.Timestamptz, held bool) {
	_, due, ok := outlook.Since(e.mark)
	if !ok {
		return pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}, true
	}
	if e.first.due != 0 && e.first.due < due.UnixMicro() {
		due = time.UnixMicro(e.first.due)
	}
	return dbwrap.Time(due), e.first.held
}

// waitingParams returns the arguments of a scan of waiting messages and holds.
func waitingParams(s *scan[firstWaiting], upto string, outlook *floor.Outlook) dbsqlc.WaitingHeadsParams {
	p := dbsqlc.WaitingHeadsParams{
		Topics: s.names, Listing: s.listing, Upto: upto,
		Floors: make([]pgtype.Timestamptz, len(s.names)), Held: make([]bool, len(s.names)),
	}
	p.OtherFloor, p.OtherHeld = dueFloor(entry[firstWaiting]{mark: s.others}, outlook)
	for i, e := range s.entries {
		p.Floors[i], p.Held[i] = dueFloor(e, outlook)
	}
	return p
}

// learnWaiting keeps what a scan found.
func learnWaiting(s *scan[firstWaiting], mark *floor.Mark, heads []Waiting) {
	filled := make(map[string]entry[firstWaiting], len(heads))
	for _, head := range heads {
		first := firstWaiting{held: head.Held}
		if due := head.due(); isFinite(due) {
			first.due = due.Time.UnixMicro()
		}
		filled[head.Topic] = entry[firstWaiting]{mark, first}
	}
	s.learn(mark, filled)
}
