package consume

import (
	"context"
	"errors"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

const (
	// claimLimit keeps a connection that has gone silent from stalling a topic for good.
	claimLimit = time.Minute
	// mostParked bounds how many messages one claim on probation parks.
	mostParked = 1000
)

var (
	errLeaseLost = errors.New("the exclusive lease was lost")
	errLapsed    = errors.New("the client's session lapsed")
)

// PassOptions are the root package's ProcessOpts, which document them.
type PassOptions struct {
	BatchSize    int32
	BatchBytes   int64
	FlushTimeout time.Duration
	AsyncAck     bool
	FairKeys     bool
	IDs          []int64 // nil for any messages
}

// passOrder is a pass to make, and what its caller brings to it. For a call of
// Process that is only the options.
type passOrder struct {
	PassOptions
	// owner has the flusher. It is the topic itself, or stands for a pattern.
	owner  *topic
	caller rules.Caller
	// waiting, if set, ends the waits that come before the claim, and leaves the flush alone.
	waiting context.Context
	// stop is the subscription's Stop, or nil.
	stop <-chan struct{}
	// policy is the subscription's retry policy, or nil.
	policy *rules.Policy
	// saveSettings, if set, is called before the claim.
	saveSettings func(context.Context) error
	// workers is how many passes the subscription runs at once.
	workers int
	// calls are the subscription's detached ones.
	calls *delivery.Calls
	// leavesPlace says that one of their free places is kept for another pass. See [places].
	leavesPlace bool
	// allowance, unless it is 0, is how many messages the rate limit lets through.
	allowance int32
	// claimed, if set, is called before the flush with each topic's claim. If it
	// reports false, the batch is put back.
	claimed func([]*claim.Claim) bool
}

// passResult is what one pass tells its caller of one topic.
type passResult struct {
	// Result has only its Ending if no batch was flushed. A subscription's backoff goes by that.
	delivery.Result
	err error

	// The rest is about the claim, and is zero if there was none.
	found        claim.Found
	refusedASlot bool
	// nextDue is when a message is next due, and retriesAt when the retries may go
	// that this pass had to leave.
	nextDue, retriesAt time.Time
	// anyDue and retriesDue are the claim's. noPlace says that the plan had no place for a
	// retry or a slow key, because detached calls have them all.
	anyDue, retriesDue, noPlace bool
	// exclusive says that the claim was refused for want of a lease.
	exclusive bool
}

// nothingToDeliver is the result of a pass that took no message, and met no error.
var nothingToDeliver = delivery.Result{Ending: delivery.Working}

// pass takes one batch of one topic from claim to commit. gap is for [gatherer].
func (c *Consumer) pass(ctx context.Context, t *topic, order passOrder) (result passResult, gap time.Duration) {
	scope, err := c.enterPass(ctx, order, t.LastTimedOut())
	if err != nil {
		return passResult{err: err}, 0
	}
	defer scope.end()
	job := c.job(ctx, t, order)
	if job.Plan = t.Plan(order.caller, order.calls); order.leavesPlace {
		job.Plan.Places = max(job.Plan.Places-1, 0)
	}
	request := c.request(t, order, job.Plan, scope)
	var held *lease.Lease
	if order.owner == t { // A pattern takes from no exclusive topic.
		held = c.Leases.Current(t.Name)
	}
	if held != nil {
		request.Holder, request.Token, job.Token = held.Holder, held.Token, held.Token
		scope.endWith(held, errLeaseLost)
		defer func() {
			// A flusher's error can wrap a lease error too, from some other topic.
			if result.FlushErr == nil && isLeaseError(result.err) {
				c.Leases.LoseIfCurrent(t.Name, held)
			}
		}()
	}

	job.Batch, gap, err = c.gatherer.time(func() (*claim.Claim, error) { return c.claim(scope, t, request, order) })
	if err != nil {
		t.Record(job.Plan, rules.Unseen, nil)
		if order.owner.noteDatabase(scope, err); isLeaseError(err) {
			t.forgetOutage()
		}
		return passResult{err: errs.Topic(t.Name, "claim", err), exclusive: isLeaseError(err)}, 0
	}
	batch := job.Batch
	defer batch.Close(ctx)
	result = passResult{
		Result: nothingToDeliver, found: batch.Found, refusedASlot: batch.RefusedASlot, nextDue: batch.NextDue, retriesAt: job.Plan.RetriesAt,
		anyDue: batch.AnyDue, retriesDue: batch.RetriesDue, noPlace: job.Plan.Places == 0,
	}
	if len(batch.Rows) == 0 {
		t.Record(job.Plan, batch.Backlog, nil)
		order.owner.noteDatabase(ctx, nil)
		if order.IDs == nil {
			t.noteEmpty(batch)
			c.publishOutages(ctx, t)
		}
		return result, gap
	}
	if job.Flusher, err = c.flusherFor(order, batch, held); err != nil {
		t.Record(job.Plan, rules.Unseen, nil)
		return passResult{err: err}, 0
	}

	result.Result = c.Deliverer.Flush(scope, job).Settle(ctx)
	// The other consumers must learn when the retry is due, in case this one stops.
	if result.Retried > 0 {
		c.announce(ctx, t.Name)
	}
	order.owner.noteDatabase(ctx, result.SettleErr)
	c.publishOutages(ctx, t)
	if result.err = passErr(t.Name, result.Result); result.err != nil {
		gap = 0
	}
	return result, gap
}

// job returns a job that still lacks its plan, its batch and its flusher.
func (c *Consumer) job(ctx context.Context, t *topic, order passOrder) delivery.Job {
	return delivery.Job{
		Topic: &t.Topic, Policy: c.policy(t, order.policy), Timeout: order.FlushTimeout, MayGrow: order.allowance == 0,
		Calls: order.calls, CallsEndWith: []context.Context{ctx, c.Life.Aborting}, Stop: order.stop,
	}
}

// flusherFor returns the flusher of a batch that has just been claimed under held, which may
// be nil. Either may have changed since the pass began, as it can wait long for a connection.
func (c *Consumer) flusherFor(order passOrder, batch *claim.Claim, held *lease.Lease) (delivery.Flusher, error) {
	name := order.owner.Name
	// If the client has released the lease and is taking it again, the topic's row looks
	// the same until the token is raised. A claim made then is one that no takeover waited for.
	if held != nil && c.Leases.Current(name) != held {
		return nil, errs.Topic(name, "claim", errs.ErrLeaseRequired)
	}
	flusher := order.owner.currentFlusher()
	if flusher == nil || order.claimed != nil && !order.claimed([]*claim.Claim{batch}) {
		return nil, errs.Topic(name, "consume", errs.ErrNoFlusher)
	}
	return flusher, nil
}

// mostRows is the largest batch that the caller can take.
func (o passOrder) mostRows() int32 {
	if o.allowance > 0 {
		return min(o.BatchSize, o.allowance)
	}
	return o.BatchSize
}

func (c *Consumer) request(t *topic, order passOrder, plan rules.Plan, scope *passScope) claim.Request {
	request := claim.Request{
		MaxRows: min(order.mostRows(), int32(plan.Rows)), MaxBytes: order.BatchBytes, IDs: order.IDs,
		Workers: order.workers, Plan: plan, Fair: order.FairKeys,
		AsyncCommit: order.AsyncAck, IdleLimit: order.FlushTimeout + delivery.SettleGrace,
	}
	if scope.term != nil {
		request.Holder, request.SessionTag = scope.term.ID, session.Tag(scope.term.ID)
	}
	// Probation needs a policy to charge attempts under. And a client whose
	// background work has stopped has no session whose crash would be noticed.
	if c.policy(t, order.policy) != nil && !c.Life.BackgroundStopped() {
		request.ProbationRows = 1
	}
	return request
}

// claim returns an open claim with rows to deliver, or an empty one that is
// already committed. It never has more than the order's mostRows.
func (c *Consumer) claim(ctx context.Context, t *topic, request claim.Request, order passOrder) (*claim.Claim, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, claimLimit)
		batch, err := t.Claims.Open(limited, request)
		cancel()
		if err != nil || len(batch.Rows) > 0 {
			return batch, err
		}
		err = batch.Commit(ctx, nil) // It may have parked messages.
		batch.Close(ctx)
		// With nothing to claim, there is no message left for probation to try.
		if err == nil && batch.OnProbation && batch.Found == claim.NothingReady {
			err = c.DB.EndProbation(ctx, t.Name)
		}
		if err != nil || batch.Found != claim.OnlyTidied || c.Life.Stage() != lifecycle.Open || isClosed(order.stop) {
			return batch, err
		}
		// A claim may be kept small for its flush's sake, but a held key's backlog
		// need not be parked that slowly.
		request.ProbationRows = min(2*request.ProbationRows, mostParked)
		request.MaxRows += min(request.MaxRows, order.mostRows()-request.MaxRows)
	}
}

// passErr is the error of a pass whose batch was flushed, or nil.
func passErr(topic string, r delivery.Result) error {
	flushErr := errs.Topic(topic, "flush", r.FlushErr)
	if r.Ending == delivery.Unsettled {
		return errors.Join(flushErr, errs.Topic(topic, "settle", r.SettleErr))
	}
	return flushErr
}

// announce wakes the topics' subscriptions in every client. With no wake-ups, their polling must do.
func (c *Consumer) announce(ctx context.Context, topics ...string) {
	if c.WakeUps.Enabled() && len(topics) > 0 {
		c.WakeUps.AnnounceAll(ctx, topics)
	}
}
