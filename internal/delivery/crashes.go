package delivery

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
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
// a client runs one at a time. A message goes on trial after a crash while it was watched,
// or three during its detached calls. Only a crash during its trial costs it an attempt. The
// first such is free, since the real cause may be a step behind, and not yet on trial.

var (
	errCrashed    = errors.New("the process or its connection ended while this message was being flushed")
	errAwaitsTurn = verdict.Attach(errors.New("not tried: the messages that were in flight at a crash go one at a time"),
		verdict.Verdict{Snoozed: true, After: time.Second})
)

// watches reports whether a row must go through flushWatched.
func (d *Delivery) watches(row *claim.Row) bool {
	return d.Batch.OnProbation || d.stuck != nil || d.Batch.OnTrial(row)
}

// flushWatched is [Delivery.flush] for one message that may crash the process.
func (d *Delivery) flushWatched(ctx context.Context, i int) rules.Outcome {
	if d.txErr != nil || d.given > 0 && d.stopping(ctx) {
		return notFlushed
	}
	row := &d.Batch.Rows[i]
	if !d.Batch.OnTrial(row) {
		if found := d.addSuspect(ctx, row.ID); found == added || found == unrecorded {
			return d.flushSuspect(ctx, i, found, nil)
		}
	}

	endTrial := d.deliverer.beginTrial(d.Timeout + SettleGrace)
	if endTrial == nil {
		return rules.Outcome{Err: errAwaitsTurn, Named: map[int]error{i: errAwaitsTurn}}
	}
	found := d.addSuspect(ctx, row.ID)
	if found == crashedForFree {
		found = d.addSuspect(ctx, row.ID)
	}
	out := rules.Outcome{Err: errCrashed, Named: map[int]error{i: errCrashed}, End: rules.Crashed}
	if found == crashedOnTrial {
		d.lastErr = errCrashed
	} else {
		out = d.flushSuspect(ctx, i, found, endTrial)
	}
	if d.detached[i] == nil {
		endTrial()
	}
	return out
}

// beginTrial returns the way to end the trial, or nil if the client has one under way. It ends
// by itself after limit, so that a flusher that never returns cannot keep the others waiting.
func (dr *Deliverer) beginTrial(limit time.Duration) (end func()) {
	if dr.trialUnderWay.Swap(true) {
		return nil
	}
	release := sync.OnceFunc(func() { dr.trialUnderWay.Store(false) })
	timer := time.AfterFunc(limit, release)
	return func() {
		timer.Stop()
		release()
	}
}

// flushSuspect flushes one message, and clears it. endTrial is nil unless it is on trial.
func (d *Delivery) flushSuspect(ctx context.Context, i int, found suspicion, endTrial func()) rules.Outcome {
	if found != added && d.mustCommit {
		return notFlushed // An earlier suspect is cleared by the commit. It must not pay for this one.
	}
	out := d.flush(ctx, rules.Piece{i})
	id, running := d.Batch.Rows[i].ID, d.detached[i]
	switch {
	case running != nil && endTrial != nil:
		running.endTrial = endTrial // It stays a suspect until the call has ended.
	case found != added:
	case d.tx == txLostInFlush:
		// That leaves no more trace than a crash, so the message stays a suspect.
	case running != nil:
		// From the commit on, the call's own row shows that it is running.
		d.mustCommit = true
		d.Batch.WithCommit(clearing(d.Topic.Name, id, false))
	default:
		// A flush that was cut short, or had no place for its call, proves nothing.
		d.clearSuspect(ctx, id, out.End != rules.Cancelled && (out.Err == nil || failureOf(out) != nil))
	}
	return out
}
