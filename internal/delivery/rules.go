package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

var errStranger = errors.New("the flusher named a message that is not in the batch")

// try flushes the messages of a piece that may still go, and acts on the result.
// That may mean trying smaller pieces.
func (d *Delivery) try(ctx context.Context, p piece) {
	if d.lastErr != nil {
		p = slices.DeleteFunc(slices.Clone(p), func(i int) bool { return !d.mayGo(i) })
		// A client that is shutting down leaves the rest of a failed batch to another.
		d.halted = d.halted || ctx.Err() != nil || d.deliverer.Life.Stage() != lifecycle.Open
	}
	if len(p) == 0 || d.halted {
		return
	}

	undone, err := d.flush(ctx, p)
	if d.txErr != nil {
		d.lastErr, d.halted = err, true
		return
	}
	if err == nil {
		d.deliver(p)
		return
	}
	d.lastErr = err
	if named, ok := verdict.Failed(err); ok {
		if d.allIn(p, named) {
			d.someFailed(ctx, p, named, undone)
			return
		}
		// What the flusher meant is unknown, so nothing counts as delivered. Only
		// the text is kept, since the verdicts in the error are about other messages.
		d.lastErr = errors.Join(errStranger, err)
		err = errors.New(d.lastErr.Error())
	}
	d.allFailed(ctx, p, err)
}

// allFailed handles an error that names no message.
func (d *Delivery) allFailed(ctx context.Context, p piece, err error) {
	v, policy := verdict.Of(err), d.Topic.Policy
	switch {
	case ctx.Err() != nil:
		// The flush was cancelled, which is no fault of the messages or the destination.
		d.halted = true
	case v.Unavailable:
		d.haltAndBackOff(v.After)
	case v.After > 0 && !v.Permanent && (len(p) > 1 || policy == nil):
		// Bisecting now would call the destination sooner than it asked. The piece
		// waits, and the next batch starts with a flush of half its size.
		if policy != nil {
			d.Topic.resumeWith.Store(int32(len(p) / 2))
		}
		for _, i := range p {
			d.stop(i, postponed, err)
		}
		d.haltAndBackOff(v.After)
	case policy == nil && !v.Permanent:
		// With no policy, the batch stays as it is for the next call.
		d.haltAndBackOff(0)
	case len(p) == 1:
		d.blame(p[0], err)
		if !v.Permanent {
			d.failedAlone(ctx)
		}
	case !d.evidence.accepted && !v.Permanent && d.Topic.Destination.Err(1) != nil:
		// The last batch failed too, so this is probably an outage. One message
		// shows that sooner than halving down to it would.
		d.try(ctx, p[:1])
		d.try(ctx, p[1:])
	default:
		d.bisect(ctx, p)
	}
}

// someFailed handles an error that names the messages that failed. undone says
// that the flusher's writes through Tx() were rolled back.
func (d *Delivery) someFailed(ctx context.Context, p piece, named map[int64]error, undone bool) {
	var rest piece
	for _, i := range p {
		cause, isNamed := named[d.Batch.Rows[i].ID]
		switch v := verdict.Of(cause); {
		case !d.mayGo(i):
			// An earlier message of its key has just failed, so it must come again after that one.
		case !isNamed:
			rest = append(rest, i)
		case undone && len(p) > 1 && dbwrap.Code(cause) == dbwrap.InFailedTransaction:
			// It failed only because a statement for another message had aborted Tx().
			rest = append(rest, i)
		case v.Unavailable:
			d.stop(i, undecided, cause)
			d.backOff, d.leastWait = true, max(d.leastWait, v.After)
		case v.Untried || ctx.Err() != nil:
			d.stop(i, undecided, cause)
		default:
			d.blame(i, cause)
		}
	}

	switch {
	case len(rest) == 0:
	case !undone:
		d.deliver(rest)
	default:
		// Their writes were rolled back with those of the failed ones, so they go again.
		d.evidence.destinationAccepted()
		d.bisect(ctx, rest)
	}
}

func (d *Delivery) bisect(ctx context.Context, p piece) {
	d.try(ctx, p[:len(p)/2])
	d.try(ctx, p[len(p)/2:])
}

// allIn reports whether every named message is in the piece.
func (d *Delivery) allIn(p piece, named map[int64]error) bool {
	found := 0
	for _, i := range p {
		if _, ok := named[d.Batch.Rows[i].ID]; ok {
			found++
		}
	}
	return found == len(named)
}

// inOrder reports whether the messages of a key must go in order. On an
// exclusive topic, those with no key count as the one key "".
func inOrder(key string, exclusive bool) bool { return key != "" || exclusive }

// mayGo reports whether a message is still to be tried, with no failed one of
// its key before it.
func (d *Delivery) mayGo(i int) bool {
	at, stopped := d.stoppedAt[d.Batch.Rows[i].Key]
	return d.fates[i] == undecided && d.causes[i] == nil && (!stopped || i < at)
}

func (d *Delivery) deliver(p piece) {
	for _, i := range p {
		d.fates[i] = delivered
	}
	d.evidence.destinationAccepted()
}

// stop records that a message did not go, which holds back the rest of its key.
func (d *Delivery) stop(i int, f fate, cause error) {
	if d.causes == nil {
		d.causes, d.stoppedAt = map[int]error{}, map[string]int{}
	}
	d.fates[i], d.causes[i] = f, cause
	if key := d.Batch.Rows[i].Key; inOrder(key, d.Batch.Exclusive) {
		if at, stopped := d.stoppedAt[key]; !stopped || i < at {
			d.stoppedAt[key] = i
		}
	}
}

// blame stops a message that failed by itself. Unless the failure is permanent,
// it may yet turn out to be an outage's: see outage.go.
func (d *Delivery) blame(i int, cause error) {
	d.stop(i, failed, cause)
	if !verdict.Of(cause).Permanent {
		d.evidence.unconfirmed = append(d.evidence.unconfirmed, i)
	}
}

func (d *Delivery) haltAndBackOff(leastWait time.Duration) {
	d.halted, d.backOff, d.leastWait = true, true, max(d.leastWait, leastWait)
}
