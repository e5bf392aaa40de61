package delivery

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// What a batch does with its detached calls, and how their results are stored.

// bindCalls ties the batch's detached calls to the client's session, so that others
// free their messages soon if it dies. If it has none just now they are detached
// all the same, and each gets a lease of its own: see lease.go.
func (d *Delivery) bindCalls() {
	if d.bound {
		return
	}
	if d.bound, d.pinned = true, d.deliverer.Life.Pin(); !d.pinned {
		return
	}
	if term := d.deliverer.Session.TermForCalls(); term != nil {
		d.Batch.CallsSession, d.CallsEndWith = term.ID, append(d.CallsEndWith, term)
	}
}

// recall waits for the detached calls that keep does not want, and drops their
// results. Their messages come again. It follows a middleware that did not pass on
// what [Each] said of them, so the subscription detaches no more.
func (d *Delivery) recall(ctx context.Context, keep func(position int) bool) {
	for i, call := range d.detached {
		if !keep(i) {
			<-call.done
			if d.Calls.end(call); call.endTrial != nil {
				d.clearSuspect(ctx, d.Batch.Rows[i].ID, true)
				call.endTrial()
			}
			delete(d.detached, i)
			d.stopDetaching()
		}
	}
}

func (d *Delivery) stopDetaching() {
	if !d.Calls.off.Swap(true) {
		d.deliverer.Log.Warn().Err(errTangled).Str("topic", d.Topic.Name).Msg("pgoutbox: slow calls are no longer detached")
	}
}

// handOver leaves each detached call to a goroutine that stores its result. If the
// batch did not commit, its messages are free for any claim, so it cancels the calls
// and waits. They are still settled, as a commit can succeed and yet report an error.
func (d *Delivery) handOver(ctx context.Context, committed bool) {
	if !d.bound {
		return
	}
	// The pin lasts until the last result is stored.
	var left atomic.Int32
	left.Store(int32(len(d.detached)) + 1)
	life, pinned := d.deliverer.Life, d.pinned
	unpin := func() {
		if left.Add(-1) == 0 && pinned {
			life.Unpin()
		}
	}
	defer unpin()

	for i, call := range d.detached {
		if !committed {
			call.cancel()
		}
		// Copies, since a later claim reuses the batch's memory while the call runs.
		row, job, dr := d.Batch.Rows[i], d.Job, d.deliverer
		row.Payload, row.Headers = bytes.Clone(row.Payload), bytes.Clone(row.Headers)
		part := d.jobOf(&row)
		job.Topic, job.Policy, job.Batch, job.Parts = part.Topic, part.Policy, nil, nil
		job.Calls.settlers.Go(func() {
			defer unpin()
			if committed && call.lease != nil {
				job.CallsEndWith = slices.Concat(job.CallsEndWith, dr.keepLease(ctx, job.Calls, row.ID, call, pinned))
			}
			<-call.done
			cancelled := !committed || slices.ContainsFunc(job.CallsEndWith, func(end context.Context) bool { return end.Err() != nil })
			result := dr.settleCall(ctx, job, row, call, cancelled)
			if job.Calls.end(call); call.endTrial != nil {
				call.endTrial()
			}
			job.Calls.Ended(job.Topic, result)
		})
	}
	for _, call := range d.detached {
		if !committed {
			<-call.done
		}
	}
}

// settleCall stores the result of a detached call. A result that is lost means a
// duplicate, and a key held until the call's time is up. So it tries again until then.
func (dr *Deliverer) settleCall(ctx context.Context, job Job, row claim.Row, call *call, cancelled bool) Result {
	calls := job.Calls
	calls.setSlow(&row, call.slow && (row.Key != "" || call.err != nil))
	outcome := rules.Outcome{Err: call.err}
	if call.err != nil {
		outcome.Named = map[int]error{0: call.err}
	}
	if cancelled {
		outcome.End = rules.Cancelled
	}

	for tries, ended := 1, time.Now(); ; tries++ {
		result := dr.storeCall(ctx, job, row, call, outcome)
		if result.Ending != Unsettled || min(time.Since(ended), time.Since(call.deadline)) > SettleGrace ||
			dr.Life.Aborting.Err() != nil || !backoff.Sleep(ctx, backoff.Standard(tries)) {
			return result
		}
	}
}

// storeCall settles the call's message as a batch of one, whose flush is over.
func (dr *Deliverer) storeCall(ctx context.Context, job Job, row claim.Row, call *call, outcome rules.Outcome) Result {
	calls := job.Calls
	calls.settling.Lock()
	defer calls.settling.Unlock()
	limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	batch, err := job.Topic.Claims.EndCall(limited, row, call.token, call.slow)
	if err != nil {
		return Result{Ending: Unsettled, SettleErr: err}
	}
	defer batch.Close(ctx)
	if call.endTrial != nil {
		batch.WithCommit(clearing(job.Topic.Name, row.ID, true))
	}
	if len(batch.Rows) == 0 { // Another claim has the message by now. Only the call's own row goes.
		if err := batch.Commit(ctx, nil); err != nil {
			return Result{Ending: Unsettled, SettleErr: err}
		}
		return Result{Ending: Working}
	}

	d := dr.newDelivery(Job{Topic: job.Topic, Policy: job.Policy, Plan: job.Topic.Plan(rules.DetachedCall, nil), Batch: batch})
	d.verdicts.Flush = func(rules.Piece) rules.Outcome { return outcome }
	d.runUpTo(1)
	d.sent[0], d.mustCommit = call.msg, true
	if outcome.End != rules.Cancelled {
		d.lastErr = call.err
	}
	return d.Settle(ctx)
}

var errTangled = errors.New("a middleware used Tx(), or did not return the error that names the detached calls")
