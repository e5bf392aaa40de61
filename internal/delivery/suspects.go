package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// The writes that crashes.go needs. They must outlast a crash, so they are made outside the claim.

// statementLimit bounds a short transaction that must not be interrupted.
const statementLimit = 10 * time.Second

// suspicion is what came of recording a message as a suspect.
type suspicion uint8

const (
	// added makes it a suspect, until it is cleared.
	added suspicion = iota
	// unrecorded follows an error.
	unrecorded
	// crashedForFree and crashedOnTrial found that its last flush never ended. It is on
	// trial from now on, and no suspect just now. The second costs it an attempt.
	crashedForFree
	crashedOnTrial
)

// addSuspect uses the session's connection: the claim has one of the pool's, and there may
// be no other. If that fails, as when the role is at its limit, it uses the claim's own. That
// means a rollback, so after the batch's first flush the message goes unrecorded instead.
func (d *Delivery) addSuspect(ctx context.Context, id int64) suspicion {
	found := unrecorded
	add := func(q *dbsqlc.Queries, ctx context.Context) error {
		switch row, err := q.AddSuspect(ctx, id, d.Topic.Name); {
		case err != nil:
			return err
		case row.CrashedTrials > 1:
			found = crashedOnTrial
		case row.LeftOver:
			found = crashedForFree
		default:
			found = added
		}
		return nil
	}
	if !d.noSession {
		limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
		defer cancel()
		d.noSession = add(d.deliverer.Session.Queries, limited) != nil
	}
	if !d.noSession || d.given > 0 {
		return found
	}

	limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	err := d.Batch.Interrupt(limited, func(q *dbsqlc.Queries) error { return add(q, limited) })
	if err == nil {
		return found
	}
	if d.loseTx(err); found == added && errors.Is(err, claim.ErrOvertaken) {
		d.Batch.Close(ctx)
		d.record(ctx, d.deliverer.DB.Queries, clearing(d.Topic.Name, id, false))
	}
	return unrecorded
}

// clearSuspect follows a flush that did not crash. With no session, it is left to the commit.
func (d *Delivery) clearSuspect(ctx context.Context, id int64, callEnded bool) {
	statement := clearing(d.Topic.Name, id, callEnded)
	if d.noSession || !d.record(ctx, d.deliverer.Session.Queries, statement) {
		d.mustCommit = true
		d.Batch.WithCommit(statement)
	}
}

func clearing(topic string, id int64, callEnded bool) func(*dbsqlc.Queries, context.Context) error {
	return func(q *dbsqlc.Queries, ctx context.Context) error { return q.ClearSuspect(ctx, topic, id, callEnded) }
}

// forgetStuck follows the commit of a batch. If it was stuck, it is no longer, as far as it got.
func (d *Delivery) forgetStuck(ctx context.Context) {
	var moved []int64
	for i := 0; i < len(d.sent) && d.stuck != nil; i++ {
		if id := d.Batch.Rows[i].ID; d.fate(i).State != rules.Untouched && slices.Contains(d.stuck, id) {
			moved = append(moved, id)
		}
	}
	if moved != nil {
		d.record(ctx, d.deliverer.DB.Queries, func(q *dbsqlc.Queries, ctx context.Context) error { return q.ForgetStuck(ctx, d.Topic.Name, moved) })
	}
}

// startProbation follows a flush that took its transaction down, as one does
// that times out in a query, or leaves rows open. Like a crash, that leaves no
// trace of the attempt.
func (d *Delivery) startProbation(ctx context.Context) {
	d.record(ctx, d.deliverer.DB.Queries, func(q *dbsqlc.Queries, ctx context.Context) error {
		return q.StartProbation(ctx, d.Topic.Name, int32(len(d.Batch.Rows)))
	})
}

// record runs a statement outside the claim, even if ctx has ended. A failure is only logged.
func (d *Delivery) record(ctx context.Context, q *dbsqlc.Queries, statement func(*dbsqlc.Queries, context.Context) error) (ok bool) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	err := statement(q, ctx)
	if err != nil {
		d.deliverer.Log.Warn().Err(err).Str("topic", d.Topic.Name).Msg("pgoutbox: could not record which messages may crash the process")
	}
	return err == nil
}
