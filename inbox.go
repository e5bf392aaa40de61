package pgoutbox

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/inbox"
)

// HandleOnce is for the service that receives events. Delivery is at least once,
// so an event can arrive twice. HandleOnce runs fn unless receiver has handled
// eventID before, and records in tx that it now has. What fn writes in tx thus takes
// effect once, however often the event arrives within the time of
// [WithInboxRetention]. The result says whether fn ran.
//
// receiver is a name of your choice, so that several handlers can each see an event once.
// The context given to fn carries tx, for [TxFromContext] and [Client.AddFromContext].
//
// If fn fails, its writes and the record are undone, its error is returned, and
// tx still works. A second call for the same event waits for the first one's
// transaction to end.
func (c *Client) HandleOnce(ctx context.Context, tx pgx.Tx, receiver string, eventID uuid.UUID, fn func(context.Context) error) (ran bool, err error) {
	return inbox.HandleOnce(ctx, c.config.schema, tx, receiver, eventID, fn)
}

// HandleOnceSQL is [Client.HandleOnce] for a database/sql transaction.
func (c *Client) HandleOnceSQL(ctx context.Context, tx SQLTx, receiver string, eventID uuid.UUID, fn func(context.Context) error) (ran bool, err error) {
	return inbox.HandleOnce(ctx, c.config.schema, dbwrap.FromSQL(tx), receiver, eventID, fn)
}
