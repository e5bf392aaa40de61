package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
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
}

// Settle stores each message's fate, commits, and closes the claim. It goes
// ahead even if ctx has ended.
func (d *Delivery) Settle(ctx context.Context) Result {
	d.recall(ctx, func(i int) bool { return d.fate(i).State == rules.Detached || d.txErr != nil })
	var stored bool
	if d.txErr == nil {
		stored = d.store(ctx)
	}
	d.Batch.Close(ctx)
	result := Result{Counts: Counts{Claimed: len(d.Batch.Rows)}, Given: d.given, FlushErr: d.lastErr, SettleErr: d.txErr}
	if d.txErr != nil {
		d.Topic.lost(d.Plan, d.Batch)
		if d.handOver(ctx, false); d.tx == txLostInFlush && d.Topic.Policy != nil {
			d.startProbation(ctx)
		}
		result.Ending = Unsettled
		return result
	}

	d.Topic.Record(d.Plan, d.Batch.Backlog, &d.verdicts)
	if stored {
		d.report(ctx, &result)
	}
	if d.handOver(ctx, stored); stored {
		d.forgetStuck(ctx)
	}
	// If a failure moved nothing, the next batch would be the same.
	if result.Ending, result.LeastWait = Working, d.verdicts.LeastWait; d.verdicts.BackOff || !stored && d.lastErr != nil {
		result.Ending = DestinationFailed
	}
	if sign := d.verdicts.Destination(); sign == rules.Works {
		d.Topic.Destination.Record(nil)
	} else if sign == rules.Fails && ctx.Err() == nil { // A caller that gave up says nothing of the destination.
		d.Topic.Destination.Record(d.lastErr)
	}
	return result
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
	delivered := d.verdicts.Delivered() > 0
	d.verdicts.Decide(func() bool {
		granted, err := d.Batch.UseGrace(ctx, delivered)
		d.loseTx(err)
		return granted
	})
	moved, unmoved := d.place()
	var err error
	switch onlyFailures := !delivered && !d.mustCommit && !d.Batch.UsedGrace(); {
	case d.txErr != nil, onlyFailures && len(moved) == 0:
		return false // The rollback puts every row back, and writes nothing.
	case onlyFailures && len(unmoved) > len(moved) && len(d.detached) == 0:
		if err = d.Batch.CommitOnly(ctx, moved); errors.Is(err, claim.ErrOvertaken) {
			return false
		}
	default:
		if delivered {
			d.Batch.NoteDelivery()
		}
		err = d.Batch.Commit(ctx, append(moved, unmoved...))
	}
	d.loseTx(err)
	return err == nil
}

// report counts what was committed into result, and tells the log and the observer.
func (d *Delivery) report(ctx context.Context, result *Result) {
	name, observer, logged := d.Topic.Name, d.deliverer.Observer, false
	for i, fate := range d.verdicts.Fates {
		level, what := zerolog.WarnLevel, "pgoutbox: a message failed, and will be retried"
		switch fate.State {
		case rules.Delivered:
			d.sent[result.Delivered] = d.sent[i]
			result.Delivered++
			result.Messages = d.sent[:result.Delivered]
		case rules.Waits:
			result.Retried++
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
	observer.Failed(ctx, name, result.Retried+result.Dead)
	observer.Dead(ctx, name, result.Dead)
}
