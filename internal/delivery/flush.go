package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// txState is the state of the claim's transaction. When it is lost, the whole
// batch is rolled back and no attempt is counted. So it matters whether a message
// may have been the cause: see probation.go.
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

// flush calls the flusher once, on a piece of the batch. undone says that it
// used Tx(), and that its writes were rolled back.
func (d *Delivery) flush(ctx context.Context, p piece) (undone bool, err error) {
	if d.loseTx(d.Batch.KeepAlive(ctx)); d.txErr != nil {
		return false, nil
	}
	msgs := d.messages(p)
	observed, finished := d.deliverer.Observer.FlushStarted(ctx, d.Topic.Name, msgs)
	if observed != nil {
		ctx = observed
	}
	if finished != nil {
		defer func() { finished(cmp.Or(err, d.txErr)) }()
	}

	limited, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	flush := newFlushContext(limited, d.Batch, p, d.Token)
	err = protect(func() error { return d.Flusher(flush, msgs) })
	writes, rejected, broken := flush.finish(err)

	d.tx = txOpen
	if ctx.Err() == nil && limited.Err() != nil {
		d.tx = txOverrun
	}
	if d.loseTx(broken); broken != nil && writes != noWrites && ctx.Err() == nil {
		d.tx = txLostInFlush
	}

	// Calling Commit or Rollback fails the whole flush, whatever else the flusher said.
	if errors.Is(rejected, errTxEnded) && !errors.Is(err, errTxEnded) {
		return true, errors.Join(rejected, err)
	}
	return writes == writesUndone, cmp.Or(err, rejected)
}

// protect turns a panic in the user's code into an error, with the stack.
func protect(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return fn()
}

// messages copies the piece's rows for the flusher, which may change or keep
// them. The payloads share one allocation, and so do the messages.
func (d *Delivery) messages(p piece) []*sqlc.Message {
	size := 0
	for _, i := range p {
		size += len(d.Batch.Rows[i].Payload)
	}
	payloads, values, msgs := make([]byte, 0, size), make([]sqlc.Message, len(p)), make([]*sqlc.Message, len(p))
	for n, i := range p {
		row, start := &d.Batch.Rows[i], len(payloads)
		payloads = append(payloads, row.Payload...)
		values[n] = sqlc.Message{
			ID: row.ID, InsertedAt: row.InsertedAt, Topic: d.Topic.Name, EventID: row.EventID.Bytes, Key: row.Key,
			Headers: headers.Decode(row.Headers), Priority: lane.Priority(row.Lane), Attempts: int(row.Attempts),
			Payload: payloads[start:len(payloads):len(payloads)], // An append to it must not reach the next one.
		}
		msgs[n], d.sent[i] = &values[n], &values[n]
	}
	return msgs
}
