package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// A message can crash the process that flushes it. The crash rolls back the
// claim, so no attempt is counted, and the message would crash every successor
// for ever.
//
// So when sessions keep ending uncleanly, their topics that have a retry policy go on
// probation, for as many messages as one batch holds. Each is then claimed and
// flushed alone, and is recorded as a suspect first, in a transaction of its own.
// A message that is a suspect already when its turn comes was in flight at a crash,
// and is charged an attempt.
//
// Slow calls are still detached, so several may be running at a crash. Charging them
// all would kill the innocent with the guilty. So a message stops being a suspect once
// its call is detached, and a crash only records which calls were running. Those are
// then made again one at a time, and each stays a suspect until it has ended.

var (
	errCrashed  = errors.New("the process or its connection ended while this message was being flushed")
	errNextTurn = errors.New("not tried: the calls that were running at a crash go one at a time")
)

// turnWait is how long such a call waits when another one is running.
const turnWait = time.Second

// statementLimit bounds a short transaction that must not be interrupted.
const statementLimit = 10 * time.Second

// tryOnProbation flushes the first message of the batch.
func (d *Delivery) tryOnProbation(ctx context.Context) {
	row := &d.Batch.Rows[0]
	alone := d.Calls != nil && d.Batch.WasCallingAtCrash(row)
	if alone && d.Calls.hasSuspect.Swap(true) {
		d.answerWith(verdict.Attach(errNextTurn, verdict.Verdict{Snoozed: true, After: turnWait}))
		d.runUpTo(1)
		return
	}
	var running *call
	defer func() {
		if alone && running == nil {
			d.Calls.hasSuspect.Store(false)
		}
	}()

	fresh, acquit, err := d.addSuspect(ctx, row.ID)
	if d.loseTx(err); err != nil {
		return // It is not safe to flush, so the claim is given up.
	}
	if !fresh {
		d.lastErr = errCrashed
		d.answerWith(errCrashed)
	}
	if d.runUpTo(1); d.fate(0).State == rules.Detached {
		running = d.detached[0]
	}
	switch {
	case d.tx == txLostInFlush:
		// That leaves no more trace than a crash, so the message stays a suspect.
	case running != nil && alone:
		running.suspect = true
	default:
		acquit()
	}
}

// answerWith has the batch's one message fail with cause, and the flusher not be called.
func (d *Delivery) answerWith(cause error) {
	d.verdicts.Flush = func(rules.Piece) rules.Outcome { return rules.Outcome{Err: cause, Named: map[int]error{0: cause}} }
}

// addSuspect records the message, and returns the way to undo that. fresh is false
// if it was a suspect already. It uses the session's connection: the claim has one
// of the pool's, and there may be no other.
func (d *Delivery) addSuspect(ctx context.Context, id int64) (fresh bool, acquit func(), err error) {
	dr, topic := d.deliverer, d.Topic.Name
	adding, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	if fresh, err = dr.Session.AddSuspect(adding, id); err == nil {
		return fresh, func() { d.clearSuspect(ctx, dr.Session.Queries, id) }, nil
	}

	// No other connection is to be had, as when the role is at its limit.
	adding, cancel = dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	err = d.Batch.Interrupt(adding, func(q *dbsqlc.Queries) (err error) {
		fresh, err = q.AddSuspect(adding, id)
		return err
	})
	if fresh && errors.Is(err, claim.ErrOvertaken) {
		d.Batch.Close(ctx)
		d.clearSuspect(ctx, dr.DB.Queries, id)
	}
	return fresh, func() {
		d.mustCommit = true
		d.Batch.WithCommit(func(q *dbsqlc.Queries, ctx context.Context) error { return q.ClearSuspect(ctx, topic, id) })
	}, err
}

func (d *Delivery) clearSuspect(ctx context.Context, q *dbsqlc.Queries, id int64) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	if err := q.ClearSuspect(ctx, d.Topic.Name, id); err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Int64("id", id).Msg("pgoutbox: could not clear a probation suspect")
	}
}

// startProbation follows a flush that took its transaction down, as one does
// that times out in a query, or leaves rows open. Like a crash, that leaves no
// trace of the attempt.
func (d *Delivery) startProbation(ctx context.Context) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	if err := d.deliverer.DB.StartProbation(ctx, d.Topic.Name, int32(len(d.Batch.Rows))); err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Msg("pgoutbox: could not start probation")
	}
}
