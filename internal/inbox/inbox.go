// Package inbox is the receiver's half of an outbox. Delivery is at least once,
// so a receiver records each event that it handles, in the transaction of its own
// writes, and skips an event that is recorded already.
//
// Invariant: the record and the handler's writes commit together or not at all.
//
// Lock order: in PostgreSQL the record is written first, so a second call for the
// same event waits there, before its handler has locked anything. The package has
// no locks in Go.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// HandleOnce runs fn unless receiver has handled the event before, and reports
// whether it ran. It works inside a savepoint, so that a failure leaves tx usable.
func HandleOnce(ctx context.Context, schema *dbwrap.Schema, tx dbwrap.Tx, receiver string, eventID uuid.UUID, fn func(context.Context) error) (ran bool, err error) {
	problem := limits.TextProblem("receiver", receiver, limits.Topic)
	switch {
	case tx == nil:
		return false, wrap(errs.ErrNoTransaction)
	case receiver == "":
		problem = "the receiver must not be empty"
	case eventID == uuid.Nil:
		problem = "the event id is zero"
	case fn == nil:
		problem = "the function is nil"
	}
	if problem != "" {
		return false, wrap(fmt.Errorf("%w: %s", errs.ErrInvalidMessage, problem))
	}

	if _, err := tx.Exec(ctx, "SAVEPOINT pgoutbox_inbox"); err != nil {
		return false, wrap(err)
	}
	succeeded := false
	defer func() { // Deferred, so that a panic in fn does not leave the event recorded.
		if endErr := endSavepoint(ctx, tx, succeeded); endErr != nil {
			err = errors.Join(err, wrap(endErr))
		}
	}()

	first, err := schema.On(tx).RecordHandled(ctx, receiver, dbwrap.UUID(eventID))
	if err != nil {
		return false, wrap(err)
	}
	if first {
		err = fn(dbwrap.WithTx(ctx, tx))
	}
	succeeded = err == nil
	return first, err
}

// endSavepoint rolls back unless keep is set. It also does if the release fails, which is where
// the error of an add shows in a transaction that sends its adds late.
func endSavepoint(ctx context.Context, tx dbwrap.Tx, keep bool) error {
	ctx, cancel := dbwrap.Uninterrupted(ctx, 30*time.Second)
	defer cancel()
	const release = "RELEASE pgoutbox_inbox"
	var releaseErr error
	if keep {
		if _, releaseErr = tx.Exec(ctx, release); releaseErr == nil {
			return nil
		}
	}
	_, err := tx.Exec(ctx, "ROLLBACK TO pgoutbox_inbox")
	if err == nil {
		_, err = tx.Exec(ctx, release)
	}
	return cmp.Or(releaseErr, err)
}

func wrap(err error) error { return fmt.Errorf("pgoutbox: inbox: %w", err) }
