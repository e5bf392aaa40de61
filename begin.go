package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Begin starts a transaction in which adding messages costs no round trip. Use it in place of
// the pool's Begin, as in pgx.BeginFunc(ctx, outbox, …). It takes its connection from the pool
// given to [New], and is in every other way that pool's transaction.
//
// In this transaction, [Client.AddMessages] only checks and copies the messages. They are
// sent later, for all topics in one statement: just before the transaction's next
// statement, or in the same round trip as its COMMIT. So order, savepoints and triggers
// work as in any transaction, and you save the most if you add last. All this also holds
// if a type of yours wraps the transaction, or if another client adds in it.
//
// If the database refuses the messages, the error therefore comes from that next call and
// not from AddMessages. Like any error, it aborts the transaction. If it comes from
// Commit, the transaction, or the nested one, has been rolled back. If the next call
// itself rolls the add back, there is no error to report.
//
// Messages are sent at once, at the usual cost of a round trip:
//   - with [WithAddedIDs];
//   - if they are over 1 MiB;
//   - after a call of Conn or LargeObjects, since the transaction cannot see the
//     statements that you run there, and could not send the messages ahead of them. For
//     that reason, run no statement on its connection if you got that in another way,
//     such as from a tracer.
//
// Subscribers are woken in the background after the commit. That works with any [PubSub],
// and needs no [Notifier]. [Client.Close] waits until those wake-ups are sent. If the
// process dies first, the messages wait for the next poll.
func (c *Client) Begin(ctx context.Context) (pgx.Tx, error) { return c.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx is [Client.Begin] with options, such as the isolation level. With a CommitQuery,
// the adds take a round trip of their own before it.
func (c *Client) BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error) {
	return c.producer.Begin(ctx, opts)
}
