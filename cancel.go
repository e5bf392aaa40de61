package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Cancel removes the topic's waiting message that was added with this [MessageOpts.ReplaceKey],
// and reports whether there was one. It does so in tx, the transaction of your own writes.
// The message is not delivered while tx is open, and is back if tx rolls back.
//
// A message counts as waiting until a consumer takes it, even if it is overdue, and again
// between retries. For one that is being flushed it is too late: Cancel does not wait for
// it, and reports false. If that flush fails, the message is retried as usual, and a
// later call can remove it.
//
// If another open transaction has used the same replace key, Cancel waits for it to end.
// Under REPEATABLE READ or SERIALIZABLE, Cancel gets a serialization failure if another
// transaction has added a message with that key since tx began.
//
// Input is checked before tx is touched. A key that is empty, or that no message could have, gets
// [ErrInvalidMessage]. With database/sql, call the SQL function cancel_message(topic, replace_key).
func (c *Client) Cancel(ctx context.Context, tx pgx.Tx, topic, replaceKey string) (found bool, err error) {
	if err := limits.CheckTopic(topic); err != nil {
		return false, err
	}
	return c.producer.Cancel(ctx, tx, topic, replaceKey)
}
