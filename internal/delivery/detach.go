package delivery

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// What an [Each] says of the messages that it has no result for.
var (
	errDetached = verdict.Attach(errors.New("its call is still running"), verdict.Verdict{Call: verdict.Detached})
	errDeferred = verdict.Attach(errors.New("not tried: slow keys have their share of the concurrency"), verdict.Verdict{Call: verdict.Deferred})
	errNoPlace  = verdict.Attach(errors.New("not tried: slow calls have all the concurrency"), verdict.Verdict{Call: verdict.NoPlace})
)

var (
	errNoTx   = errors.New("a function under WithDetachAfter has no transaction")
	errExited = errors.New("the function ended its goroutine")
)

// txless is the context of a call that may outlive the flush's transaction.
type txless struct{ context.Context }

// withoutTx hides the flush from a call, all but its fencing token.
func withoutTx(ctx context.Context) txless {
	over := &FlushContext{token: FencingToken(ctx), finished: true}
	return txless{dbwrap.WithTx(context.WithValue(ctx, flushKey{}, over), nil)}
}

func (txless) Tx() pgx.Tx { return dbwrap.FailedTx(errNoTx) }

// detachingRun is an [eachRun] that waits only so long for each call. It belongs to
// one goroutine, and each call has another.
type detachingRun struct {
	*eachRun
	// calls and ends are the job's Calls and CallsEndWith.
	calls   *Calls
	ends    []context.Context
	origins map[int64]origin

	// queues are the keys that wait to be called, and awaited the calls that are
	// not yet detached, oldest first.
	queues  []queue
	awaited []awaitedCall
	// returned has room for a call of every key, so a detached one never blocks on it.
	returned chan *call
}

// origin is what a message was in its batch.
type origin struct {
	position int
	key      slowKey
	retry    bool
}

// queue is the messages of one key that are left.
type queue []*sqlc.Message

type awaitedCall struct {
	*call
	queue queue
}

func (r *detachingRun) origin(q queue) origin { return r.origins[q[0].ID] }

// run calls the usual keys first. Those that are known to be slow get what
// concurrency is left, and are not waited for at all.
func (r *detachingRun) run(msgs []*sqlc.Message) {
	var slow []queue
	for _, q := range r.byKey(msgs) {
		// Only a key's hold can defer a message, so one with no key must be a retry already.
		if o := r.origin(q); r.calls.isSlow(o.key) && (o.retry || q[0].Key != "") {
			slow = append(slow, q)
		} else {
			r.queues = append(r.queues, q)
		}
	}
	r.returned = make(chan *call, len(r.queues)+len(slow))

	for r.startMore(); len(r.awaited) > 0; r.startMore() {
		r.awaitOne()
	}
	// Detached calls have every place. To wait for one would hold the transaction.
	for _, q := range r.queues {
		r.leaveOpen(q, errNoPlace, nil)
	}
	for _, q := range slow {
		if err := r.refusal(q[0]); err != nil {
			r.failures.Add(q[0].ID, err)
		} else if call := r.start(q[0], true); call != nil {
			r.leaveOpen(q, errDetached, call)
		} else if r.origin(q).retry {
			r.leaveOpen(q, errNoPlace, nil)
		} else {
			r.leaveOpen(q, errDeferred, nil)
		}
	}
}

// startMore starts calls for as long as there are places.
func (r *detachingRun) startMore() {
	for ; len(r.queues) > 0 && len(r.awaited) < r.Concurrency; r.queues = r.queues[1:] {
		q := r.queues[0]
		if err := r.refusal(q[0]); err != nil {
			r.failures.Add(q[0].ID, err)
			continue
		}
		call := r.start(q[0], r.origin(q).retry)
		if call == nil {
			return
		}
		r.awaited = append(r.awaited, awaitedCall{call, q})
	}
}

// awaitOne waits until a call has returned, or the oldest must be detached.
func (r *detachingRun) awaitOne() {
	var returned *call
	select {
	case returned = <-r.returned: // One that has returned is never detached, however late this is.
	default:
		select {
		case returned = <-r.returned:
		case <-time.After(r.DetachAfter - time.Since(r.awaited[0].started)):
			oldest := r.awaited[0]
			r.awaited = r.awaited[1:]
			r.leaveOpen(oldest.queue, errDetached, oldest.call)
			return
		}
	}

	at := slices.IndexFunc(r.awaited, func(a awaitedCall) bool { return a.call == returned })
	if at < 0 {
		return // It had been detached.
	}
	q := r.awaited[at].queue
	r.awaited = slices.Delete(r.awaited, at, at+1)
	r.calls.end(returned)
	if err := r.noteResult(q[0], returned.err); err != nil {
		r.failures.Add(q[0].ID, err)
	} else if len(q) > 1 {
		r.queues = append(r.queues, q[1:]) // Keys take turns, so a long one delays no other.
	}
}

// start begins a call in a goroutine. It returns nil if there is no place for it.
func (r *detachingRun) start(msg *sqlc.Message, retry bool) *call {
	var place *rules.Place
	if r.calls.share(func(s *rules.Shares) { place = s.Start(r.Concurrency*r.calls.Workers, retry) }); place == nil {
		return nil
	}
	given := *msg
	given.Payload = bytes.Clone(msg.Payload) // It would keep the whole batch's in memory.
	c := &call{msg: new(given), place: place, started: time.Now(), deadline: r.deadline(), err: errExited, done: make(chan struct{})}

	// It has the values and the deadline of its flush, and ends with that only until it is detached.
	flush := r.ctx
	ctx, cancel := context.WithDeadline(context.WithoutCancel(flush), c.deadline)
	c.cancel, c.unlink = cancel, context.AfterFunc(flush, func() {
		if time.Now().Before(c.deadline) { // Otherwise it ends by itself, with the right error.
			cancel()
		}
	})
	fn, patience, returned := r.Call, r.DetachAfter, r.returned
	go func() {
		defer func() {
			c.slow = time.Since(c.started) >= patience
			c.unlink()
			cancel()
			close(c.done)
			returned <- c
		}()
		c.err = protect(func() error { return fn(txless{ctx}, &given) })
	}()
	return c
}

// deadline is the flush's, or a middleware's if that is sooner.
func (r *detachingRun) deadline() time.Time {
	deadline, _ := r.flush.Deadline()
	if own, ok := r.ctx.Deadline(); ok && own.Before(deadline) {
		return own
	}
	return deadline
}

// leaveOpen names the first message of a queue as having no result. call is nil if none was started.
func (r *detachingRun) leaveOpen(q queue, why error, call *call) {
	if call != nil {
		call.detach(r.ends)
		r.calls.share(func(s *rules.Shares) { s.Detach(call.place) })
	}
	r.failures.Add(q[0].ID, why)
	if !r.flush.noteOpen(r.origin(q).position, call) && call != nil {
		call.cancel() // Nobody is left to store its result.
		<-call.done
		r.calls.end(call)
	}
}
