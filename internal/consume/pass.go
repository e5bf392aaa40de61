package consume

import (
	"context"
	"errors"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

const (
	// claimLimit keeps a connection that has gone silent from stalling a topic for good.
	claimLimit = time.Minute
	// settleGrace is how long after its timeout a flush may still commit. Then
	// the server ends its transaction.
	settleGrace = 5 * time.Second
	// mostParked bounds how many messages one claim on probation parks.
	mostParked = 1000
)

var errLeaseLost = errors.New("the exclusive lease was lost")

// PassOptions are the root package's ProcessOpts, which document them.
type PassOptions struct {
	BatchSize    int32
	BatchBytes   int64
	FlushTimeout time.Duration
	AsyncAck     bool
	FairKeys     bool
	IDs          []int64 // nil for any messages
}

// passEnd is how a pass ended. A subscription's backoff goes by it.
type passEnd int

const (
	// passFailed stored nothing, because of an error that is not the
	// destination's. Most often it is the database's.
	passFailed passEnd = iota
	// passEmpty had nothing to deliver. passResult.found says why.
	passEmpty
	// passProgressed delivered or disposed of messages, and gives no reason to slow down.
	passProgressed
	// passOneFailed had one message fail, and nothing get through.
	passOneFailed
	// passDestinationFailed found the destination down, or so it seems.
	passDestinationFailed
)

// passResult is what one pass tells its caller.
type passResult struct {
	end passEnd
	// Result is zero if no batch was flushed.
	delivery.Result

	// The rest is about the claim, and is zero if there was none.
	found        claim.Found
	refusedASlot bool
	nextDue      time.Time
	small        bool // the batch was under half full
	crowded      bool // several of the client's other claims were under way too
	claimTime    time.Duration
}

// pass takes one batch from claim to commit. workers is how many passes its
// subscription runs at once, or 0. mayBeMore, if not nil, is called before the
// flush when the topic may have more for another worker.
func (c *Consumer) pass(ctx context.Context, t *topic, opts PassOptions, workers int, mayBeMore func()) (result passResult, err error) {
	flusher := t.currentFlusher()
	if flusher == nil {
		return result, errs.Topic(t.Name, "consume", errs.ErrNoFlusher)
	}
	if err := c.EnsureSchema(ctx); err != nil {
		t.noteDatabase(ctx, err)
		return result, err
	}
	c.register(ctx, t, opts.BatchSize)
	release, err := takePermit(ctx, c.DB.Pool, c.Life.Closing)
	if err != nil {
		return result, errs.Topic(t.Name, "claim", err)
	}
	defer release()

	// The claim and the flush end with the caller, the lease, or a Close that has run out of time.
	working, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.Life.Aborting, func() { cancel(errs.ErrClosed) })()
	request := c.request(t, opts, workers)
	if lease := c.Leases.Current(t.Name); lease != nil {
		request.Holder, request.Token = lease.Holder, lease.Token
		defer context.AfterFunc(lease, func() { cancel(errLeaseLost) })()
		defer func() {
			// A flusher's error can wrap a lease error too, from some other topic.
			if result.FlushErr == nil && isLeaseError(err) {
				lease.Lose()
			}
		}()
	}

	started := time.Now()
	c.claiming.Add(1)
	batch, err := c.claim(working, t, request)
	otherClaims := c.claiming.Add(-1)
	if err != nil {
		t.noteDatabase(working, err)
		return result, errs.Topic(t.Name, "claim", err)
	}
	defer batch.Close(ctx)
	result = passResult{
		end: passEmpty, found: batch.Found, refusedASlot: batch.RefusedASlot, nextDue: batch.NextDue,
		small: batch.Small(), crowded: otherClaims > 1, claimTime: time.Since(started),
	}
	if len(batch.Rows) == 0 {
		t.noteDatabase(ctx, nil)
		return result, nil
	}
	if mayBeMore != nil && batch.Found == claim.SomeOfMore {
		mayBeMore()
	}

	flushed := c.Deliverer.Flush(working, delivery.Job{
		Topic: &t.Topic, Batch: batch, Flusher: flusher, Timeout: opts.FlushTimeout, Token: request.Token,
	})
	result.Result = flushed.Settle(ctx)
	result.end = endOf(result.Result)
	return result, c.afterSettle(ctx, t, result.Result)
}

func (c *Consumer) request(t *topic, opts PassOptions, workers int) claim.Request {
	request := claim.Request{
		MaxRows: opts.BatchSize, MaxBytes: opts.BatchBytes, IDs: opts.IDs, Workers: workers,
		ReadyFirst:  opts.IDs == nil && t.TakeReadyFirst(),
		AsyncCommit: opts.AsyncAck, IdleLimit: opts.FlushTimeout + settleGrace,
	}
	// Probation needs a policy to charge attempts under, and the session's
	// connection, which closes when the background work stops.
	if t.Policy != nil && c.Life.Background.Err() == nil {
		request.ProbationRows = 1
	}
	return request
}

// claim returns an open claim with rows to deliver, or an empty one that is
// already committed.
func (c *Consumer) claim(ctx context.Context, t *topic, request claim.Request) (*claim.Claim, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, claimLimit)
		batch, err := t.claims.Open(limited, request)
		cancel()
		if err != nil || len(batch.Rows) > 0 {
			return batch, err
		}
		err = batch.Commit(ctx, nil) // It may have parked messages.
		batch.Close(ctx)
		// With nothing to claim, there is no message left for probation to try.
		if err == nil && batch.OnProbation && (batch.Found == claim.NothingReady || batch.Found == claim.Paused) {
			err = c.DB.EndProbation(ctx, t.Name)
		}
		if err != nil || batch.Found != claim.OnlyTidied || c.Life.Stage() != lifecycle.Open {
			return batch, err
		}
		// Probation flushes one message at a time, but a held key's backlog need
		// not be parked that slowly.
		request.ProbationRows = min(2*request.ProbationRows, mostParked)
	}
}

func endOf(r delivery.Result) passEnd {
	switch {
	case r.Ending == delivery.DestinationFailed:
		return passDestinationFailed
	case r.Ending == delivery.OneFailed:
		return passOneFailed
	case r.Delivered+r.Retried+r.Dead > 0:
		return passProgressed
	default: // The commit failed, or the flush was cancelled before it got anywhere.
		return passFailed
	}
}

// afterSettle passes the result on to those who need it, and returns the pass's error.
func (c *Consumer) afterSettle(ctx context.Context, t *topic, r delivery.Result) error {
	t.noteDatabase(ctx, r.SettleErr)
	flushErr := errs.Topic(t.Name, "flush", r.FlushErr)
	if r.Ending == delivery.Unsettled {
		return errors.Join(flushErr, errs.Topic(t.Name, "settle", r.SettleErr))
	}
	t.presence.noteDestination(t.Destination.Err(1))
	// The other consumers must learn when the retry is due, in case this one stops.
	// With no wake-ups, their polling finds it.
	if r.Retried > 0 && c.WakeUps.Enabled() {
		c.WakeUps.Announce(ctx, t.Name)
	}
	return flushErr
}
