package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Begin starts a transaction in which adding messages costs no round trip. Use it in place of
// the pool's Begin, as in pgx.BeginFunc(ctx, outbox, …). It takes its connection from the pool
// given to [New], and is in every other way that pool's transaction.
//
// On it, [Client.AddMessages] checks and copies the messages, and sends nothing. What has gathered,
// for all topics, goes as one statement before the transaction's next statement, or in the same
// round trip as its COMMIT. So order, savepoints and triggers work as on any transaction, and
// the saving is greatest if you add last. That holds too if a type of yours wraps the transaction,
// and for the adds of another client.
//
// An error from the database therefore comes from that next call, and not from AddMessages, unless
// that call rolls the add back. It aborts the transaction, as any does. From Commit it means that
// the transaction, or the nested one, was rolled back.
//
// Adds go at once, at the usual cost of a round trip:
//   - with [WithAddedIDs];
//   - if they are over 1 MiB;
//   - after a call of Conn or LargeObjects, since the transaction cannot see the statements that
//     you run there. Run none on a connection that you got in another way, such as from a tracer.
//
// Wake-ups are sent in the background after the commit, with any [PubSub] and with no [Notifier].
// [Client.Close] waits for them. If the process dies first, the messages wait for a poll.
func (c *Client) Begin(ctx context.Context) (pgx.Tx, error) { return c.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx is [Client.Begin] with options, such as the isolation level. With a CommitQuery,
// the adds take a round trip of their own before it.
func (c *Client) BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error) {
	return c.producer.Begin(ctx, opts)
}
