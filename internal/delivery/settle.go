package delivery

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Counts has the fields of the root package's Outcome, which documents them and
// is converted from it.
type Counts struct{ Claimed, Delivered, Retried, Dead int }

// Ending is how the delivery of a batch ended.
type Ending int

const (
	// Unsettled says that the transaction was lost. The batch is back as it was.
	Unsettled Ending = iota + 1
	// Working says that the destination took or refused messages. There is no
	// reason to slow down.
	Working
	// OneFailed says that one message failed and nothing got through. It may just
	// be a bad message, and it has a delay of its own.
	OneFailed
	// DestinationFailed says that the destination is down, or looks it.
	DestinationFailed
)

// Result is what became of a batch.
type Result struct {
	Ending Ending
	Counts
	// Messages are those that were delivered.
	Messages []*sqlc.Message
	// FailedID is the message of OneFailed.
	FailedID int64
	// LeastWait is how long the flusher asked the topic to wait, with DestinationFailed.
	LeastWait time.Duration
	// FlushErr is the flusher's last error, and SettleErr the database's.
	FlushErr, SettleErr error
}

// Settle stores each message's fate, commits, and closes the claim. It goes
// ahead even if ctx has ended.
func (d *Delivery) Settle(ctx context.Context) Result {
	placements, counts := d.place()
	// If every message goes back as it was, a rollback does that for free.
	if d.txErr == nil && slices.ContainsFunc(d.fates, func(f fate) bool { return f != undecided }) {
		d.loseTx(d.Batch.Commit(ctx, placements))
	}
	d.Batch.Close(ctx)
	if d.txErr != nil {
		if d.tx == txLostInFlush && d.Topic.Policy != nil {
			d.startProbation(ctx)
		}
		return Result{Ending: Unsettled, Counts: Counts{Claimed: counts.Claimed}, FlushErr: d.lastErr, SettleErr: d.txErr}
	}

	result := Result{Ending: d.ending(counts), Counts: counts, LeastWait: d.leastWait, FlushErr: d.lastErr}
	if result.Ending == OneFailed {
		result.FailedID = d.Batch.Rows[d.evidence.unconfirmed[0]].ID
	}
	if counts.Delivered > 0 {
		result.Messages = d.sent[:0]
		for i, msg := range d.sent {
			if d.fates[i] == delivered {
				result.Messages = append(result.Messages, msg)
			}
		}
	}
	if d.destinationWorks(counts) {
		d.Topic.Destination.Record(nil)
	} else if ctx.Err() == nil { // A caller that gave up says nothing of the destination.
		d.Topic.Destination.Record(d.lastErr)
	}
	d.report(ctx, placements, result)
	return result
}

// place turns fates into places. If one message of a key has to wait, all of that
// key's undelivered messages wait behind it, so that they come back in order.
func (d *Delivery) place() (placements []claim.Placement, counts Counts) {
	counts.Claimed = len(d.fates)
	held := map[string]bool{}
	for i, fate := range d.fates {
		p := claim.Placement{Row: &d.Batch.Rows[i]}
		switch fate {
		case delivered:
			if counts.Delivered++; !d.Batch.Archive {
				continue
			}
			p.Place = claim.Archived
		case undecided:
			p.Place = claim.Ready
		case failed, postponed:
			if delay, dead := d.recordFailure(i); dead {
				counts.Dead++
				p.Place = claim.Dead
			} else {
				counts.Retried++
				p.Place, p.Delay = waitingPlace(p.Row, held), delay
			}
		}
		placements = append(placements, p)
	}

	// A row that came from waiting cannot go back to its lane: its id may be
	// below a floor, and it may have attempts to keep. It waits again, with no delay.
	for i, p := range placements {
		if p.Place == claim.Ready && p.Row.Waited {
			placements[i].Place = waitingPlace(p.Row, held)
		}
	}
	// Only now is every held key known.
	for i, p := range placements {
		if p.Place == claim.Ready && p.Row.Ordered && held[p.Row.Key] {
			placements[i].Place = claim.Behind
		}
	}
	return placements, counts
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

// recordFailure writes a message's error into its row, and charges it an attempt
// unless it was only postponed.
func (d *Delivery) recordFailure(i int) (delay time.Duration, dead bool) {
	row, v, policy := &d.Batch.Rows[i], verdict.Of(d.causes[i]), d.Topic.Policy
	row.LastError = errs.Storable(d.causes[i].Error())
	if d.fates[i] == postponed {
		return v.After, false
	}
	row.Attempts = min(row.Attempts, math.MaxInt32-1) + 1
	if v.Permanent || policy.exhausted(int(row.Attempts)) {
		return 0, true
	}
	return max(policy.messageDelay(int(row.Attempts)), v.After), false
}

// report tells the log and the observer what was committed.
func (d *Delivery) report(ctx context.Context, placements []claim.Placement, result Result) {
	name, observer := d.Topic.Name, d.deliverer.Observer
	charged := map[*claim.Row]bool{}
	for i := range d.causes {
		charged[&d.Batch.Rows[i]] = d.fates[i] == failed
	}
	for _, p := range placements {
		if !charged[p.Row] {
			continue
		}
		level, what := zerolog.WarnLevel, "pgoutbox: a message failed, and will be retried"
		if p.Place == claim.Dead {
			level, what = zerolog.ErrorLevel, "pgoutbox: a message was dead-lettered"
		}
		d.deliverer.Log.WithLevel(level).Str("topic", name).Int64("id", p.Row.ID).Str("event_id", p.Row.EventID.String()).
			Int32("attempt", p.Row.Attempts).Str("error", p.Row.LastError).Msg(what)
	}

	observer.Delivered(ctx, name, result.Messages)
	observer.Failed(ctx, name, result.Retried+result.Dead)
	observer.Dead(ctx, name, result.Dead)
}
