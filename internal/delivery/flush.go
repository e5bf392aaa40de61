package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// txState is the state of the claim's transaction. When it is lost, the whole
// batch is rolled back and no attempt is counted. So it matters whether a message
// may have been the cause: see crashes.go.
type txState uint8

const (
	txOpen txState = iota
	// txOverrun follows a flush that ran past its timeout. The server may have ended the transaction.
	txOverrun
	// txLost is lost through no doing of the flusher's, as when the server restarts.
	txLost
	// txLostInFlush is lost after a flush that overran, or that left Tx() unusable.
	txLostInFlush
)

// loseTx records that the claim's transaction failed with err. A nil err changes nothing.
func (d *Delivery) loseTx(err error) {
	if err == nil {
		return
	}
	if d.txErr = err; d.tx == txOverrun {
		d.tx = txLostInFlush
	} else {
		d.tx = txLost
	}
}

var errStranger = errors.New("the flusher named a message that is not in the batch")

// notFlushed leaves a piece, and the rest of its batch, as they are.
var notFlushed = rules.Outcome{Err: errors.New("the pass is ending"), End: rules.Cancelled}

// flush calls the flusher once, on a piece of the batch, and says what came of it.
func (d *Delivery) flush(ctx context.Context, p rules.Piece) rules.Outcome {
	// A client or a subscription that is shutting down leaves the rest of a failed batch to another.
	if d.txErr != nil || d.given > 0 && ctx.Err() != nil || d.lastErr != nil && d.stopping(ctx) {
		return notFlushed
	}
	if d.loseTx(d.Batch.KeepAlive(ctx)); d.txErr != nil {
		return notFlushed
	}
	msgs := d.messages(p)
	d.given += len(msgs)
	observed, finished := d.deliverer.Observer.FlushStarted(ctx, d.Topic.Name, msgs)
	if observed != nil {
		ctx = observed
	}
	out := d.call(ctx, p, msgs)
	failure := failureOf(out)
	d.unexplained = isUnexplained(out)
	if d.lastErr = cmp.Or(failure, d.lastErr); finished != nil {
		finished(cmp.Or(failure, d.txErr))
	}
	if d.txErr != nil {
		return notFlushed
	}
	return out
}

// failureOf returns a flush's error, unless that only names calls with no result yet.
func failureOf(out rules.Outcome) error {
	for _, cause := range out.Named {
		if verdict.Of(cause).Call == 0 {
			return out.Err
		}
	}
	if len(out.Named) > 0 {
		return nil
	}
	return out.Err
}

// isUnexplained reports whether a flush failed with an error that names no message, and asks for nothing.
func isUnexplained(out rules.Outcome) bool {
	v := verdict.Of(out.Err)
	return out.Err != nil && out.Named == nil && !v.Permanent && !v.Unavailable && !v.Snoozed && v.After <= 0
}

// call runs the flusher within its timeout, and takes the transaction back from it.
func (d *Delivery) call(ctx context.Context, p rules.Piece, msgs []*sqlc.Message) (out rules.Outcome) {
	limited, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	flush := newFlushContext(limited, cancel, d, p)
	// A flusher can end its goroutine, as t.Fatal does. The connection then goes back to its pool.
	defer func() { _ = flush.unwatch() }()
	d.Topic.flushStarted(d)
	err := protect(func() error { return d.Flusher(flush, msgs) })

	// The clock is asked too. A call with a copy of the deadline may return before the context has ended.
	d.tx = txOpen
	if deadline, _ := limited.Deadline(); ctx.Err() != nil {
		out.End = rules.Cancelled
	} else if !time.Now().Before(deadline) {
		out.End, d.tx = rules.TimedOut, txOverrun
	}
	out.Took = d.Topic.flushEnded(d, out.End == rules.TimedOut)

	tangled := !flush.honoursOpen(err)
	if tangled {
		err = errors.Join(errTangled, err)
	}
	writes, notes, rejected, broken := flush.finish(err)
	if d.loseTx(broken); broken != nil && writes != noWrites && ctx.Err() == nil {
		d.tx = txLostInFlush
	}
	out.Err, out.Undone = cmp.Or(err, rejected), writes == writesUndone
	// Calling Commit or Rollback fails the whole flush, whatever else the flusher said.
	if errors.Is(rejected, errTxEnded) && !errors.Is(err, errTxEnded) {
		out.Err = errors.Join(rejected, err)
	}
	d.readNames(p, &out, &notes)

	for i, running := range notes.open {
		if running != nil {
			d.detached[i] = running
		}
	}
	if len(notes.open) > 0 && out.Named == nil {
		// Splitting would send messages whose calls are running. So all of it comes again.
		d.recall(ctx, func(i int) bool { _, here := notes.open[i]; return !here })
		d.stopDetaching()
		out.End = rules.Cancelled
	}
	return out
}

// readNames fills in which messages of the piece the outcome's error names, if it names any.
func (d *Delivery) readNames(p rules.Piece, out *rules.Outcome, notes *eachNotes) {
	byID, partial := verdict.Failed(out.Err)
	if !partial {
		return
	}
	named, found := make(map[int]error, len(byID)), 0
	for _, i := range p {
		cause, ok := byID[d.Batch.Rows[i].ID]
		if !ok {
			continue
		}
		// One that failed only because a statement for another had aborted Tx() goes again.
		if found++; !out.Undone || len(p) == 1 || dbwrap.Code(cause) != dbwrap.InFailedTransaction {
			named[i] = cause
		}
	}
	if found < len(byID) {
		// What the flusher meant is unknown, so nothing counts as delivered. And
		// the verdicts in the error may be about other messages.
		out.Err = verdict.Disregard(errors.Join(errStranger, out.Err))
		return
	}
	out.Named, out.Unsent = named, d.unsent(p, notes, out.Err)
	if d.Parts != nil && !notes.keptTopicsApart(out.Err) {
		out.Unsent = d.skippedAcrossTopics(byID) // Without an Each, nothing else is unsent.
	}
}

// protect turns a panic in the user's code into an error, with the stack.
func protect(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return verdict.Usable(fn())
}

// messages copies the piece's rows for the flusher, which may change or keep
// them. The payloads share one allocation, and so do the messages.
func (d *Delivery) messages(p rules.Piece) []*sqlc.Message {
	size := 0
	for _, i := range p {
		size += len(d.Batch.Rows[i].Payload)
	}
	payloads, values, msgs := make([]byte, 0, size), make([]sqlc.Message, len(p)), make([]*sqlc.Message, len(p))
	for n, i := range p {
		row, start := &d.Batch.Rows[i], len(payloads)
		payloads = append(payloads, row.Payload...)
		values[n] = sqlc.Message{
			ID: row.ID, InsertedAt: row.InsertedAt, Topic: row.Topic, EventID: row.EventID.Bytes, Key: row.Key,
			Headers: headers.Decode(row.Headers), Priority: lane.Priority(row.Lane), Attempts: int(row.Attempts),
			Payload: payloads[start:len(payloads):len(payloads)], // An append to it must not reach the next one.
		}
		msgs[n], d.sent[i] = &values[n], &values[n]
	}
	return msgs
}
