package pgoutbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/produce"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// AddMessages stores msgs in tx, the transaction of your own writes. They are
// delivered if it commits, and never seen if it rolls back. A topic needs no
// declaration: it exists once a message is added to it.
//
// The call takes one round trip to the database, or one for each 32 MiB. In a transaction
// from [Client.Begin] it takes none, and an error from the database comes later. It never
// waits for a client that is delivering. It waits for another transaction that adds only
// if both use the same DedupKey or ReplaceKey.
//
// Input is checked before tx is touched. After [ErrInvalidTopic], [ErrInvalidMessage]
// or a hook's error, none of msgs was added and tx still works. After an error
// from the database, roll tx back.
func (c *Client) AddMessages(ctx context.Context, tx pgx.Tx, topic string, msgs []MessageOpts, opts ...AddOpt) error {
	return c.add(ctx, tx, topic, msgs, opts)
}

// SQLTx is a database/sql transaction: a [*sql.Tx], or a type that embeds one
// and passes arguments on unchanged. The library never calls Commit. That method
// is here so that passing a [*sql.DB], which is no transaction, does not compile.
type SQLTx interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
}

// AddMessagesSQL is [Client.AddMessages] for a database/sql transaction, whatever
// its driver. It serves the libraries built on database/sql too, such as GORM.
func (c *Client) AddMessagesSQL(ctx context.Context, tx SQLTx, topic string, msgs []MessageOpts, opts ...AddOpt) error {
	return c.add(ctx, dbwrap.FromSQL(tx), topic, msgs, opts)
}

// AddFromContext is [Client.AddMessages] in the transaction that ctx carries. That is one
// put there by [ContextWithTx], [ContextWithSQLTx] or [Client.HandleOnce]. In a flusher
// it is the flush's own transaction, so the new messages are added exactly once. If ctx
// carries none, it returns [ErrNoTransaction].
func (c *Client) AddFromContext(ctx context.Context, topic string, msgs []MessageOpts, opts ...AddOpt) error {
	return c.add(ctx, dbwrap.TxFrom(ctx), topic, msgs, opts)
}

func (c *Client) add(ctx context.Context, tx dbwrap.Tx, topic string, msgs []MessageOpts, opts []AddOpt) error {
	var config addConfig
	if err := cmp.Or(limits.CheckTopic(topic), apply(&config, opts)); err != nil {
		return err
	}
	own := make([]produce.Message, len(msgs))
	for i := range msgs {
		own[i] = produce.Message(msgs[i])
	}
	return c.producer.Add(ctx, tx, topic, own, config.options)
}

// AddOpt configures one call of [Client.AddMessages].
type AddOpt func(*addConfig) error

type addConfig struct{ options produce.Options }

// WithAddedIDs appends the ids of the added messages to *ids, in order. By
// default they are not reported. A message that a hook or its DedupKey dropped has
// no id. Use it to flush those very messages right after the commit, with [WithMessageIDs].
func WithAddedIDs(ids *[]int64) AddOpt {
	return func(c *addConfig) error { c.options.IDs = ids; return notNil("WithAddedIDs", ids != nil) }
}

// AddHook is called for each message that is about to be added: see [WithAddHook]. It may
// change msg, or drop it by returning false. If it returns an error, none of that call's
// messages is added.
//
// msg is a copy, with a Headers map of its own that is never nil. But its Payload
// is still the caller's bytes, so replace that and do not write into it.
type AddHook func(ctx context.Context, topic string, msg *MessageOpts) (keep bool, err error)

// WithAddHook runs hook on each message that this client adds, before the
// message is checked. By default there is none. Use it for what every message
// needs, such as a tenant's header or encryption. It runs while the caller's
// transaction is open, so keep it quick. Several hooks run in the order given.
// They do not run again on the copies that [Client.FanOut] makes, with one exception
// that it describes.
func WithAddHook(hook AddHook) OutboxOpt {
	return func(c *config) error {
		c.addHooks = append(c.addHooks, func(ctx context.Context, topic string, msg *produce.Message) (bool, error) {
			return hook(ctx, topic, (*MessageOpts)(msg))
		})
		return notNil("WithAddHook", hook != nil)
	}
}

// WithMaxPayloadSize sets the largest payload that this client adds. The default
// is 64 MiB, and the most is 256 MiB. Lower it to what your destination accepts, so
// that an oversized message fails in the request that made it, and not later as a
// dead letter.
//
// The value is also saved in the database, where it limits the SQL function
// add_message. Other Go clients keep their own limit.
func WithMaxPayloadSize(bytes int) OutboxOpt {
	return func(c *config) error {
		if bytes < 1 || bytes > limits.LargestPayload {
			return errs.Option("WithMaxPayloadSize", fmt.Sprintf("%d is not between 1 and %d", bytes, limits.LargestPayload))
		}
		c.stored.MaxPayload = int32(bytes)
		return nil
	}
}
