package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// A message can crash the process that flushes it. The crash rolls back the
// claim, so no attempt is counted, and the message would crash every successor
// for ever.
//
// So when a session ends uncleanly, its topics that have a retry policy go on
// probation, for as many messages as one batch holds. Each is then claimed and
// flushed alone, and is recorded as a suspect first, in a transaction of its own.
// A message that is a suspect already when its turn comes was in flight at a crash,
// and is charged an attempt.

var errCrashed = errors.New("the process or its connection ended while this message was being flushed")

// probationLimit bounds each of the statements here.
const probationLimit = 10 * time.Second

// Suspects stores the suspects. It must not need a connection from the pool: the
// claim has one, and there may be no other.
type Suspects interface {
	// AddSuspect reports false if the message was a suspect already.
	AddSuspect(ctx context.Context, id int64) (fresh bool, err error)
	ClearSuspect(ctx context.Context, topic string, id int64) error
}

// tryOnProbation flushes a batch of one message.
func (d *Delivery) tryOnProbation(ctx context.Context, only piece) {
	suspects, id := d.deliverer.Suspects, d.Batch.Rows[only[0]].ID
	adding, cancel := dbwrap.Uninterrupted(ctx, probationLimit)
	fresh, err := suspects.AddSuspect(adding, id)
	cancel()
	switch {
	case err != nil:
		d.loseTx(err) // It is not safe to flush, so the claim is given up.
		return
	case fresh:
		if d.try(ctx, only); d.tx == txLostInFlush {
			return // That leaves no more trace than a crash, so the message stays a suspect.
		}
	default:
		d.lastErr = errCrashed
		d.blame(only[0], errCrashed)
	}

	clearing, cancel := dbwrap.Uninterrupted(ctx, probationLimit)
	defer cancel()
	if err := suspects.ClearSuspect(clearing, d.Topic.Name, id); err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Int64("id", id).Msg("pgoutbox: could not clear a probation suspect")
	}
}

// startProbation follows a flush that took its transaction down, as one does
// that times out in a query, or leaves rows open. Like a crash, that leaves no
// trace of the attempt.
func (d *Delivery) startProbation(ctx context.Context) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, probationLimit)
	defer cancel()
	if err := d.deliverer.DB.StartProbation(ctx, d.Topic.Name, int32(len(d.fates))); err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Msg("pgoutbox: could not start probation")
	}
}
