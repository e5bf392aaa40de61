package delivery

import (
	"math"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// place turns fates into places. unmoved are the rows that go back just where they
// were, which a rollback does as well.
//
// If one message of a key has to wait, all of that key's undelivered messages wait
// with it, so that they come back in order.
func (d *Delivery) place() (moved, unmoved []claim.Placement) {
	held := map[string]bool{}
	for i, fate := range d.verdicts.Fates {
		p := claim.Placement{Row: &d.Batch.Rows[i]}
		if fate.Cause != nil && fate.State != rules.Untouched {
			p.Row.LastError = d.deliverer.DB.Storable(storedText(fate.Cause))
		}
		if fate.Charged {
			p.Row.Attempts = min(p.Row.Attempts, math.MaxInt32-1) + 1
		}
		switch {
		case fate.State.HoldsKey():
			if running := d.detached[i]; running != nil {
				p.Call, fate.Delay = running.token, max(time.Until(running.deadline), 0)+SettleGrace // A later flush may have taken long.
				p.CallLease = d.deliverer.Session.Lifetime()
			}
			if p.Place = waitingPlace(p.Row, held); p.Place != claim.Behind || p.Call != 0 {
				p.Delay = fate.Delay
			}
			if p.Place == claim.Blocking && fate.State == rules.Deferred {
				p.Place = claim.Slow
			}
		case fate.State == rules.Dead:
			p.Place = claim.Dead
		case fate.State == rules.Delivered && d.Batch.Archive:
			p.Place = claim.Archived
		default:
			continue
		}
		moved = append(moved, p)
	}

	// A row that came from waiting cannot go back to its lane: its id may be below a
	// floor, and it may have attempts to keep. It waits again, with no delay, and so
	// the rest of its key must too.
	heldAgain := map[string]bool{}
	for i := range d.Batch.Rows {
		switch row := &d.Batch.Rows[i]; {
		case d.fate(i).State != rules.Untouched:
		case row.Ordered && held[row.Key]:
			moved = append(moved, claim.Placement{Row: row, Place: claim.Behind})
		case row.Ordered && row.Group == rules.Retries && row.LastError == "":
			heldAgain[row.Key] = true
			unmoved = append(unmoved, claim.Placement{Row: row, Place: claim.Slow})
		case row.Waited && (!row.Ordered || row.LastError != ""):
			unmoved = append(unmoved, claim.Placement{Row: row, Place: waitingPlace(row, heldAgain)})
		case row.Waited:
			heldAgain[row.Key] = true
			unmoved = append(unmoved, claim.Placement{Row: row, Place: claim.Behind})
		default:
			unmoved = append(unmoved, claim.Placement{Row: row, Place: claim.Ready})
		}
	}
	// A message that was committed late can be ready, and yet older than one that waits.
	for i, p := range unmoved {
		if p.Place == claim.Ready && p.Row.Ordered && heldAgain[p.Row.Key] {
			unmoved[i].Place = claim.Behind
		}
	}
	return moved, unmoved
}

// storedText is what a message keeps of the reason that it did not go.
func storedText(cause error) string {
	if verdict.Of(cause).Snoozed {
		return verdict.SnoozedPrefix + cause.Error()
	}
	return cause.Error()
}

// waitingPlace says where a row waits. The first row of a key puts a hold on it,
// which is noted in held.
func waitingPlace(row *claim.Row, held map[string]bool) claim.Place {
	switch {
	case !row.Ordered:
		return claim.Timer
	case held[row.Key]:
		return claim.Behind
	default:
		held[row.Key] = true
		return claim.Blocking
	}
}
