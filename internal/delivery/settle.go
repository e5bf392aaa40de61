package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Counts has the fields of the root package's Outcome, which documents them and
// is converted from it.
type Counts struct{ Claimed, Delivered, Retried, Dead int }

// Ending is how the delivery of a batch ended.
type Ending int

const (
	// Unsettled stored nothing, because of an error that is not the destination's.
	// Most often it is the database's. The batch is back as it was.
	Unsettled Ending = iota
	// Working gives no reason to slow down. Whatever failed has stepped aside.
	Working
	// DestinationFailed says that the topic should back off.
	DestinationFailed
)

// Result is what became of a batch.
type Result struct {
	Ending Ending
	Counts
	// Messages are those that were delivered.
	Messages []*sqlc.Message
	// Given counts the messages that the flusher was given, each time that it was.
	Given int
	// LeastWait is how long the flusher asked the topic to wait, with DestinationFailed.
	LeastWait time.Duration
	// FlushErr is the flusher's last error, and SettleErr the database's.
	FlushErr, SettleErr error
	// Doubt is for a part of a mixed batch that was put back whole.
	Doubt Doubt
}

// Settle stores each message's fate, commits, and closes the claim. It goes
// ahead even if ctx has ended.
func (d *Delivery) Settle(ctx context.Context) Result {
	defer d.Batch.Recycle()
	d.recall(ctx, func(i int) bool { return d.fate(i).State == rules.Detached || d.txErr != nil })
	d.startLeases()
	var stored bool
	if d.txErr == nil {
		stored = d.store(ctx)
	}
	d.Batch.Close(ctx)
	if d.txErr != nil {
		d.Topic.lost(d.Plan, d.Batch)
		if d.handOver(ctx, false); d.tx == txLostInFlush && d.Policy != nil {
			d.startProbation(ctx)
		}
		return d.putBack()
	}
	result := d.conclude(ctx, stored)
	if d.handOver(ctx, stored); stored {
		d.forgetStuck(ctx)
	}
	return result
}

// putBack is the result of a batch of which nothing was stored.
func (d *Delivery) putBack() Result {
	return Result{Ending: Unsettled, Counts: Counts{Claimed: len(d.Batch.Rows)}, Given: d.given, FlushErr: d.lastErr, SettleErr: d.txErr}
}

// conclude follows the end of the claim, and tells all who need to know what became of the batch.
func (d *Delivery) conclude(ctx context.Context, stored bool) Result {
	result := d.putBack()
	d.Topic.Record(d.Plan, d.Batch.Backlog, &d.verdicts)
	if stored {
		d.report(ctx, &result)
	}
	// If a failure moved nothing, the next batch would be the same.
	if result.Ending, result.LeastWait = Working, d.verdicts.LeastWait; d.verdicts.BackOff || !stored && d.lastErr != nil {
		result.Ending = DestinationFailed
	}
	if d.verdicts.Delivered() > 0 {
		d.Topic.Outage.Delivered()
	} else if d.lastErr != nil && ctx.Err() == nil { // A caller that gave up says nothing of the destination.
		d.noteFailure(stored, result.Dead)
	}
	return result
}

// noteFailure tells the topic's tracker of a batch that had an error, and delivered nothing.
func (d *Delivery) noteFailure(stored bool, deaths int) {
	signs := d.verdicts.Signs()
	if !signs.Failed {
		return
	}
	failure := diagnosis.Failure{Whole: signs.Whole, Detached: signs.Detached, Err: d.lastErr}
	failure.NoPolicy = signs.Whole && d.Policy == nil && d.unexplained
	if stored { // Otherwise the same messages will fail for the first time again.
		failure.Firsts, failure.Deaths = signs.Firsts, deaths
	}
	d.Topic.Outage.Failed(failure, d.Batch.OutageRecord(), time.Now())
}

// fate is Untouched for a row that the rules were never given.
func (d *Delivery) fate(i int) rules.Fate {
	if i >= len(d.verdicts.Fates) {
		return rules.Fate{}
	}
	return d.verdicts.Fates[i]
}

// store commits the fates, in the way that writes least. It reports false if the
// batch is back as it was.
func (d *Delivery) store(ctx context.Context) bool {
	moved, unmoved, onlyFailures := d.decide(ctx)
	var err error
	switch {
	case d.txErr != nil, onlyFailures && len(moved) == 0:
		return false // The rollback puts every row back, and writes nothing.
	case onlyFailures && len(unmoved) > len(moved) && len(d.detached) == 0:
		if err = d.Batch.CommitOnly(ctx, moved); errors.Is(err, claim.ErrOvertaken) {
			return false
		}
	default:
		err = d.Batch.Commit(ctx, append(moved, unmoved...))
	}
	d.loseTx(err)
	return err == nil
}

// decide makes the fates final, and returns their places: see [Delivery.place].
// onlyFailures says that a commit would have nothing to store but those.
func (d *Delivery) decide(ctx context.Context) (moved, unmoved []claim.Placement, onlyFailures bool) {
	delivered := d.verdicts.Delivered() > 0
	d.verdicts.Decide(func(renewed bool) bool {
		granted, err := d.Batch.UseGrace(ctx, renewed)
		d.loseTx(err)
		return granted
	})
	if delivered {
		d.Batch.NoteDelivery()
	}
	moved, unmoved = d.place()
	return moved, unmoved, !delivered && !d.mustCommit && !d.Batch.UsedGrace()
}

// report counts what was committed into result, and tells the log and the observer.
func (d *Delivery) report(ctx context.Context, result *Result) {
	name, observer, logged, snoozed := d.Topic.Name, d.deliverer.Observer, false, 0
	for i, fate := range d.verdicts.Fates {
		level, what := zerolog.WarnLevel, "pgoutbox: a message failed, and will be retried"
		switch fate.State {
		case rules.Delivered:
			d.sent[result.Delivered] = d.sent[i]
			result.Delivered++
			result.Messages = d.sent[:result.Delivered]
		case rules.Waits:
			if result.Retried++; verdict.Of(fate.Cause).Snoozed {
				snoozed++
			}
		case rules.Dead:
			result.Dead++
			level, what = zerolog.ErrorLevel, "pgoutbox: a message was dead-lettered"
		}
		if row := &d.Batch.Rows[i]; fate.Charged {
			logged = true
			d.deliverer.Log.WithLevel(level).Str("topic", name).Int64("id", row.ID).Str("event_id", row.EventID.String()).
				Int32("attempt", row.Attempts).Str("error", row.LastError).Msg(what)
		}
	}
	if d.tx == txOverrun && result.Retried > 0 && !logged {
		d.deliverer.Log.Warn().Err(d.lastErr).Str("topic", name).Int("count", result.Retried).Msg("pgoutbox: a flush timed out, and its messages will be retried")
	}

	observer.Delivered(ctx, name, result.Messages)
	observer.Failed(ctx, name, result.Retried-snoozed+result.Dead)
	observer.Dead(ctx, name, result.Dead)
}
