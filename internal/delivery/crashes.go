package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// A message can crash the process that flushes it. The crash rolls back the claim, so
// no attempt is counted, and the message would crash every successor for ever. On a
// topic with a retry policy it is found in two steps.
//
// First it is watched: it is flushed alone, and recorded as a suspect beforehand, in a
// transaction of its own. A record that outlasts its flush shows that the message was in
// flight at a crash. Messages are watched
//   - on probation, which follows two crashes with no delivery between. It lasts for as
//     many messages as a batch holds, and each is claimed by itself;
//   - in a batch that is stuck. Others may well be delivered between the crashes that one
//     batch causes, but that batch begins with the same message each time.
//
// Other workers, other topics and detached calls have messages in flight too. To charge
// them all would kill the innocent with the guilty. So the second step is a trial, of which
// a client runs one at a time. Only a crash during its trial costs a message an attempt.
// It goes on trial after a crash while it was watched, or three during its detached calls.

var (
	errCrashed    = errors.New("the process or its connection ended while this message was being flushed")
	errAwaitsTurn = verdict.Attach(errors.New("not tried: the messages that were in flight at a crash go one at a time"),
		verdict.Verdict{Snoozed: true, After: time.Second})
)

// statementLimit bounds a short transaction that must not be interrupted.
const statementLimit = 10 * time.Second

// watches reports whether a row must go through flushWatched.
func (d *Delivery) watches(row *claim.Row) bool {
	return d.Batch.OnProbation || d.stuck != nil || d.Batch.OnTrial(row)
}

// flushWatched is [Delivery.flush] for one message that may crash the process.
func (d *Delivery) flushWatched(ctx context.Context, i int) rules.Outcome {
	if d.txErr != nil || d.given > 0 && d.stopping(ctx) {
		return notFlushed
	}
	if !d.Batch.OnTrial(&d.Batch.Rows[i]) {
		if out, crashed := d.flushAsSuspect(ctx, i, false); !crashed {
			return out
		}
	}

	if d.deliverer.trialUnderWay.Swap(true) {
		return failedUnsent(i, errAwaitsTurn)
	}
	out, crashed := d.flushAsSuspect(ctx, i, true)
	if running := d.detached[i]; running != nil {
		running.onTrial = true // The trial ends with the call.
	} else {
		d.deliverer.trialUnderWay.Store(false)
	}
	if crashed {
		d.lastErr = errCrashed
		return failedUnsent(i, errCrashed)
	}
	return out
}

func failedUnsent(i int, cause error) rules.Outcome {
	return rules.Outcome{Err: cause, Named: map[int]error{i: cause}}
}

// flushAsSuspect flushes one message, which is a suspect meanwhile. If it is one already,
// its last flush crashed. Then it is not flushed, and is on trial from now on.
func (d *Delivery) flushAsSuspect(ctx context.Context, i int, onTrial bool) (_ rules.Outcome, crashed bool) {
	id := d.Batch.Rows[i].ID
	crashed, recorded := d.addSuspect(ctx, id)
	switch {
	case d.txErr != nil:
		return notFlushed, false
	case crashed:
		return notFlushed, true
	case !recorded && d.mustCommit:
		return notFlushed, false // An earlier suspect is cleared by the commit. It must not pay for this one.
	}

	out := d.flush(ctx, rules.Piece{i})
	switch {
	case !recorded:
	case d.tx == txLostInFlush:
		// That leaves no more trace than a crash, so the message stays a suspect.
	case d.detached[i] == nil:
		// A flush that was cut short, or had no place for its call, proves nothing.
		d.clearSuspect(ctx, id, out.End != rules.Cancelled && (out.Err == nil || failureOf(out) != nil))
	case !onTrial:
		// From the commit on, the call's own row shows that it is running.
		d.mustCommit = true
		d.Batch.WithCommit(clearing(d.Topic.Name, id, false))
	}
	return out, false
}

// addSuspect uses the session's connection: the claim has one of the pool's, and there may
// be no other. If that fails, as when the role is at its limit, it uses the claim's own. That
// means a rollback, so after the batch's first flush the message goes unrecorded instead.
func (d *Delivery) addSuspect(ctx context.Context, id int64) (crashed, recorded bool) {
	var err error
	if !d.noSession {
		limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
		defer cancel()
		if crashed, err = d.deliverer.Session.AddSuspect(limited, id, d.Topic.Name); err == nil {
			return crashed, true
		}
		d.noSession = true
	}
	if d.given > 0 {
		return false, false
	}

	limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	err = d.Batch.Interrupt(limited, func(q *dbsqlc.Queries) (err error) {
		crashed, err = q.AddSuspect(limited, id, d.Topic.Name)
		return err
	})
	if d.loseTx(err); !crashed && errors.Is(err, claim.ErrOvertaken) {
		d.Batch.Close(ctx)
		d.record(ctx, d.deliverer.DB.Queries, clearing(d.Topic.Name, id, false))
	}
	return crashed, err == nil
}

// clearSuspect follows a flush that did not crash. With no session, it is left to the commit.
func (d *Delivery) clearSuspect(ctx context.Context, id int64, callEnded bool) {
	statement := clearing(d.Topic.Name, id, callEnded)
	if d.noSession || !d.record(ctx, d.deliverer.Session.Queries, statement) {
		d.mustCommit = true
		d.Batch.WithCommit(statement)
	}
}

func clearing(topic string, id int64, callEnded bool) func(*dbsqlc.Queries, context.Context) error {
	return func(q *dbsqlc.Queries, ctx context.Context) error { return q.ClearSuspect(ctx, topic, id, callEnded) }
}

// forgetStuck follows the commit of a batch. If it was stuck, it is no longer, as far as it got.
func (d *Delivery) forgetStuck(ctx context.Context) {
	var moved []int64
	for i := 0; i < len(d.sent) && d.stuck != nil; i++ {
		if id := d.Batch.Rows[i].ID; d.fate(i).State != rules.Untouched && slices.Contains(d.stuck, id) {
			moved = append(moved, id)
		}
	}
	if moved != nil {
		d.record(ctx, d.deliverer.DB.Queries, func(q *dbsqlc.Queries, ctx context.Context) error { return q.ForgetStuck(ctx, d.Topic.Name, moved) })
	}
}

// startProbation follows a flush that took its transaction down, as one does
// that times out in a query, or leaves rows open. Like a crash, that leaves no
// trace of the attempt.
func (d *Delivery) startProbation(ctx context.Context) {
	d.record(ctx, d.deliverer.DB.Queries, func(q *dbsqlc.Queries, ctx context.Context) error {
		return q.StartProbation(ctx, d.Topic.Name, int32(len(d.Batch.Rows)))
	})
}

// record runs a statement outside the claim, even if ctx has ended. A failure is only logged.
func (d *Delivery) record(ctx context.Context, q *dbsqlc.Queries, statement func(*dbsqlc.Queries, context.Context) error) (ok bool) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	err := statement(q, ctx)
	if err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Msg("pgoutbox: could not record which messages may crash the process")
	}
	return err == nil
}
