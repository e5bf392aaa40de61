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
// that the flusher's writes can be undone without losing the batch. The settings
// that the claim changed are as the user had them, until [Claim.EndSavepoint].
func (c *Claim) Savepoint(ctx context.Context) (pgx.Tx, error) {
	c.wasLent = true
	err := c.send(ctx, call(func(q *dbsqlc.Queries) (err error) {
		c.role, err = q.Lend(ctx, c.usersSettings)
		return err
	}))
	if err != nil {
		return nil, err
	}
	return c.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: "SAVEPOINT pgoutbox_flush", CommitQuery: c.topic.db.Schema.Qualify(takeBack)})
}

// takeBack ends the savepoint, and puts the claim's settings back in the same round trip.
// They cannot wait for the next pipeline: pgx prepares all of its statements before it
// runs the first, and that would be under the user's timeouts.
const takeBack = "RELEASE pgoutbox_flush; SELECT outbox.set_local('" + dbwrap.ClaimSettings + "')"

// checkDeferred checks deferred constraints now. Left to COMMIT, a broken one
// would roll back the whole claim, and the failed attempt would not be counted.
// The rollback leaves the constraints deferred for the next flush.
const checkDeferred = "SAVEPOINT pgoutbox_check; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO pgoutbox_check"

// finishWrites checks the flusher's writes, and returns to the claim's role if the flusher left it.
func (c *Claim) finishWrites(ctx context.Context) error {
	results, err := c.conn.PgConn().Exec(ctx, "SELECT current_setting('role'); "+checkDeferred).ReadAll()
	if err != nil || string(results[0].Rows[0][0]) == c.role {
		return err
	}
	// Before PostgreSQL 18, a deferred trigger runs under whichever role is current by then.
	// So the flusher's run now. The role is not set LOCAL, in case the flusher's was not.
	_, err = c.conn.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; SET ROLE "+pgx.Identifier{c.role}.Sanitize())
	return err
}

// EndSavepoint keeps or undoes the flusher's writes. If they were to be kept
// and cannot be, they are undone and rejected says why. If broken is not nil the
// transaction is lost, and the claim can only be closed.
func (c *Claim) EndSavepoint(ctx context.Context, tx pgx.Tx, keep bool) (rejected, broken error) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, settleLimit)
	defer cancel()
	if keep && c.conn.PgConn().TxStatus() == 'E' {
		rejected = errors.New("a statement failed in Tx(), and the flusher did not return its error")
	} else if keep {
		if err := c.finishWrites(ctx); err != nil {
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
