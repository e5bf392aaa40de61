package integration

import (
	"context"
	"errors"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// handle runs HandleOnce in a transaction of its own, which commits unless there is an error.
func (f *fixture) handle(receiver string, id uuid.UUID, fn func(context.Context) error) (ran bool, err error) {
	err = pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
		ran, err = f.HandleOnce(f.ctx, tx, receiver, id, fn)
		return err
	})
	return ran, err
}

func doNothing(context.Context) error { return nil }

func TestInboxRunsOncePerReceiverAndEvent(t *testing.T) {
	f := setup(t)
	id := uuid.New()
	_, err := f.handle("billing", id, func(context.Context) error { return errBoom })
	isError(t, err, errBoom)

	for _, c := range []struct {
		receiver string
		id       uuid.UUID
		want     bool
	}{{"billing", id, true}, {"billing", id, false}, {"mail", id, true}, {"billing", uuid.New(), true}} {
		called := false
		ran, err := f.handle(c.receiver, c.id, func(context.Context) error {
			called = true
			return nil
		})
		noError(t, err)
		equal(t, "reported as run", ran, c.want)
		equal(t, "run", called, c.want)
	}
}

func TestInboxRunsOnceWhenRepeatsRace(t *testing.T) {
	f := setup(t)
	id := uuid.New()
	first := f.begin()
	_, err := f.HandleOnce(f.ctx, first, "billing", id, doNothing)
	noError(t, err)
	second := async(func() error {
		_, err := f.handle("billing", id, func(context.Context) error { return errors.New("the repeat ran") })
		return err
	})
	f.waitBlocked()
	noError(t, first.Commit(f.ctx))
	noError(t, await(t, "the repeat", second))
}

func TestInboxForgetsAFailureThoughTheCallerCommits(t *testing.T) {
	f := setup(t)
	id := uuid.New()
	for _, result := range []error{errBoom, nil} {
		tx := f.begin()
		ran, err := f.HandleOnce(f.ctx, tx, "billing", id, func(ctx context.Context) error {
			noError(t, f.AddFromContext(ctx, topic, plain("receipt")))
			return result
		})
		isError(t, err, result)
		equal(t, "ran", ran, true)
		noError(t, tx.Commit(f.ctx))
	}
	sequence(t, "written by the function", payloads(f.drain(topic)), "receipt")
}

func TestInboxThroughDatabaseSQL(t *testing.T) {
	f := setup(t)
	id := uuid.New()
	for _, want := range []bool{true, false} {
		tx := f.sqlTx()
		ran, err := f.HandleOnceSQL(f.ctx, tx, "billing", id, doNothing)
		noError(t, err)
		equal(t, "ran", ran, want)
		noError(t, tx.Commit())
	}
	ran, err := f.handle("billing", id, doNothing)
	noError(t, err)
	equal(t, "ran through pgx", ran, false)
}

func TestInboxRefusesBadInputAndLeavesTheTransactionAlive(t *testing.T) {
	f := setup(t)
	tx := f.begin()
	_, err := f.HandleOnce(f.ctx, tx, "billing", uuid.Nil, doNothing)
	mentions(t, err, "event id")
	for _, receiver := range []string{"", "a\x00"} {
		_, err = f.HandleOnce(f.ctx, tx, receiver, uuid.New(), doNothing)
		mentions(t, err, "receiver")
	}
	noError(t, tx.Commit(f.ctx))
	equal(t, "rows", f.rows("inbox"), 0)
}
