package delivery

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// mostSlowKeys bounds the memory of which keys are slow. To forget one costs only
// that its next call is waited for once more.
const mostSlowKeys = 10_000

// Calls follows one subscription's calls that can be detached, from their start
// until their results are stored. It is safe for concurrent use.
type Calls struct {
	// Workers is how many flushes the subscription runs at once. Each brings its
	// flusher's concurrency.
	Workers int
	Claims  *claim.Topic
	// Ended is told the result of each detached call, once its place is free.
	Ended func(Result)
	// Freed is called when a place comes free after [Calls.Full] has said yes.
	Freed func()

	// off is set once a middleware has shown that it cannot work with detached calls.
	off atomic.Bool
	// hasSuspect is set while a call that may have crashed a client is running.
	hasSuspect atomic.Bool
	settlers   sync.WaitGroup
	// settling lets one result be stored at a time, so that they need one connection.
	settling sync.Mutex

	mu     sync.Mutex
	shares rules.Shares
	slow   map[slowKey]bool
	// wanted says that Freed is to be called.
	wanted bool
}

// slowKey is a key or, for a message that has none, its id.
type slowKey struct {
	key string
	id  int64
}

func slowKeyOf(row *claim.Row) slowKey {
	if row.Key == "" {
		return slowKey{id: row.ID}
	}
	return slowKey{key: row.Key}
}

// share runs change under the lock.
func (c *Calls) share(change func(*rules.Shares)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.shares)
}

// Full reports whether no call can start until another has ended.
func (c *Calls) Full() (full bool) {
	c.share(func(s *rules.Shares) {
		full = s.Full()
		c.wanted = c.wanted || full
	})
	return full
}

// end frees a call's place.
func (c *Calls) end(ended *call) {
	var wanted bool
	c.share(func(s *rules.Shares) {
		s.End(ended.place)
		wanted, c.wanted = c.wanted, false
	})
	if wanted {
		c.Freed()
	}
}

// Wait returns once every detached call has ended, and its result is stored.
func (c *Calls) Wait() { c.settlers.Wait() }

func (c *Calls) isSlow(key slowKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.slow[key]
}

func (c *Calls) setSlow(row *claim.Row, slow bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slow {
		delete(c.slow, slowKeyOf(row))
		return
	}
	if c.slow == nil || len(c.slow) >= mostSlowKeys {
		c.slow = map[slowKey]bool{}
	}
	c.slow[slowKeyOf(row)] = true
}

// call is one call of an [Each] that may outlive its flush.
type call struct {
	msg      *sqlc.Message
	place    *rules.Place
	started  time.Time
	deadline time.Time
	cancel   context.CancelFunc
	// unlink stops the call from ending with its flush.
	unlink func() bool
	// token is 0 until the call is detached.
	token claim.CallToken
	// suspect says that its message is the subscription's one suspect. See probation.go.
	suspect bool

	// These are set before done is closed. slow says that it ran past DetachAfter.
	err  error
	slow bool
	done chan struct{}
}

// detach lets the call go on when its flush has ended, until one of ends does.
func (c *call) detach(ends []context.Context) {
	c.unlink()
	c.token = claim.CallToken(rand.Int64() | 1)
	stops := make([]func() bool, len(ends))
	for i, end := range ends {
		stops[i] = context.AfterFunc(end, c.cancel)
	}
	go func() {
		<-c.done
		for _, stop := range stops {
			stop()
		}
	}()
}

// bindCalls ties the batch's detached calls to the client's session, so that others
// free their messages soon if it dies. If no session is to be had they are detached
// all the same, and a crash then leaves their keys held until the flush timeout.
func (d *Delivery) bindCalls() {
	if d.bound {
		return
	}
	if d.bound, d.pinned = true, d.deliverer.Life.Pin(); !d.pinned {
		return
	}
	if term := d.deliverer.Session.TermWithin(min(time.Second, d.Timeout/10)); term != nil {
		d.Batch.CallsSession, d.CallsEndWith = term.ID, append(d.CallsEndWith, term)
	}
}

// recall waits for the detached calls that keep does not want, and drops their
// results. Their messages come again. It follows a middleware that did not pass on
// what [Each] said of them, so the subscription detaches no more.
func (d *Delivery) recall(keep func(position int) bool) {
	for i, call := range d.detached {
		if !keep(i) {
			<-call.done
			d.Calls.end(call)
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
		// Copies, so that a slow call does not keep the whole batch in memory.
		row, job, dr := d.Batch.Rows[i], d.Job, d.deliverer
		row.Payload, row.Headers, job.Batch = bytes.Clone(row.Payload), bytes.Clone(row.Headers), nil
		job.Calls.settlers.Go(func() {
			defer unpin()
			<-call.done
			cancelled := !committed || slices.ContainsFunc(job.CallsEndWith, func(end context.Context) bool { return end.Err() != nil })
			result := dr.settleCall(ctx, job, row, call, cancelled)
			if job.Calls.end(call); call.suspect {
				job.Calls.hasSuspect.Store(false)
			}
			job.Calls.Ended(result)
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
	batch, err := calls.Claims.EndCall(limited, row, call.token, call.slow)
	if err != nil {
		return Result{Ending: Unsettled, SettleErr: err}
	}
	defer batch.Close(ctx)
	if call.suspect {
		batch.WithCommit(func(q *dbsqlc.Queries, ctx context.Context) error { return q.ClearSuspect(ctx, job.Topic.Name, row.ID) })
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
