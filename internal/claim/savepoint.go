package claim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// Savepoint lends the claim's transaction to a flusher, inside a savepoint so
// that the flusher's writes can be undone without losing the batch. The planner
// settings that the claim changed are first put back as the user had them.
// The savepoint must be ended with [Claim.EndSavepoint].
func (c *Claim) Savepoint(ctx context.Context) (pgx.Tx, error) {
	if c.planner != "" {
		if err := c.send(ctx, call(func(q *dbsqlc.Queries) error { return q.RestorePlanner(ctx, c.planner) })); err != nil {
			return nil, err
		}
		c.planner = ""
	}
	return c.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: "SAVEPOINT pgoutbox_flush", CommitQuery: "RELEASE pgoutbox_flush"})
}

// reentering returns the steps that undo what Savepoint did to the planner settings.
func (c *Claim) reentering(ctx context.Context) []dbwrap.Step {
	if c.planner != "" {
		return nil
	}
	return []dbwrap.Step{c.entering(ctx)}
}

// checkDeferred checks deferred constraints now. Left to COMMIT, a broken one
// would roll back the whole claim, and the failed attempt would not be counted.
// The rollback leaves the constraints deferred for the next flush.
const checkDeferred = "SAVEPOINT pgoutbox_check; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO pgoutbox_check"

// EndSavepoint keeps or undoes the flusher's writes. If they were to be kept
// and cannot be, they are undone and rejected says why. If broken is not nil the
// transaction is lost, and the claim can only be closed.
func (c *Claim) EndSavepoint(ctx context.Context, tx pgx.Tx, keep bool) (rejected, broken error) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	if keep && c.conn.PgConn().TxStatus() == 'E' {
		rejected = errors.New("a statement failed in Tx(), and the flusher did not return its error")
	} else if keep {
		if _, err := c.conn.Exec(ctx, checkDeferred); err != nil {
			rejected = fmt.Errorf("writes through Tx(): %w", err)
		}
	}
	if !keep || rejected != nil {
		_, broken = c.conn.Exec(ctx, "ROLLBACK TO pgoutbox_flush")
	}
	// This releases the savepoint, and ends the handle whatever came before.
	if err := tx.Commit(ctx); broken == nil {
		broken = err
	}
	c.lastUsed = time.Now()
	return rejected, broken
}

// KeepAlive is called before each flush of the batch. The server ends a
// transaction that has been idle for the length of one flush, so after an earlier
// flush it sends a statement, which starts that time afresh.
func (c *Claim) KeepAlive(ctx context.Context) error {
	if time.Since(c.lastUsed) < time.Second {
		return nil
	}
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	return c.send(ctx, dbwrap.Step{SQL: "SELECT"})
}
