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
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// What a batch does with its detached calls, and how their results are stored.

// bindCalls ties the batch's detached calls to the client's session, so that others
// free their messages soon if it dies. If no session is to be had they are detached
// all the same, and adoptCall ties them to the next one.
func (d *Delivery) bindCalls() {
	if d.bound {
		return
	}
	if d.bound, d.pinned = true, d.deliverer.Life.Pin(); !d.pinned {
		return
	}
	if term := d.deliverer.Session.TermForCalls(min(time.Second, d.Timeout/10)); term != nil {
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
	needSession := committed && pinned && d.Batch.CallsSession == 0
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
		job.Topic, job.Batch, job.Parts = d.topicOf(&row), nil, nil
		job.Calls.settlers.Go(func() {
			defer unpin()
			if needSession {
				job.CallsEndWith = slices.Concat(job.CallsEndWith, dr.adoptCall(ctx, job.Calls, row.ID, call))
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

// adoptCall waits for the client to have a session, and ties a running call to it. Otherwise a
// crash would leave its key held until the flush timeout. It returns what now cancels the call.
func (dr *Deliverer) adoptCall(ctx context.Context, calls *Calls, id int64, call *call) (ends []context.Context) {
	var term *session.Term
	for tries := 1; ; tries++ {
		if term == nil {
			if term = dr.Session.Current(); term != nil {
				ends = append(ends, term)
				call.endWith(ends)
			}
		}
		if term != nil {
			calls.settling.Lock()
			limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
			err := dr.DB.AdoptCall(limited, term.ID, id, int64(call.token))
			cancel()
			calls.settling.Unlock()
			if err == nil {
				return ends
			}
		}
		select {
		case <-call.done:
			return ends
		case <-time.After(backoff.Delay(tries, 50*time.Millisecond, time.Second)):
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

	d := dr.newDelivery(Job{Topic: job.Topic, Plan: job.Topic.Plan(rules.DetachedCall, nil), Batch: batch})
	d.verdicts.Flush = func(rules.Piece) rules.Outcome { return outcome }
	d.runUpTo(1)
	d.sent[0], d.mustCommit = call.msg, true
	if outcome.End != rules.Cancelled {
		d.lastErr = call.err
	}
	return d.Settle(ctx)
}

var errTangled = errors.New("a middleware used Tx(), or did not return the error that names the detached calls")
