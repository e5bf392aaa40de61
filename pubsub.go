package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/notify"
)

// PubSub carries wake-ups from producers to subscribers. A wake-up only says that
// a topic may have work. The messages themselves stay in the database, and
// subscribers also poll, so a PubSub may lose or repeat wake-ups without harm.
//
// [NewPGPubSub] returns one that needs only PostgreSQL, and most services need no other.
//
// If you write your own, mind that a wake-up is of no use before its transaction has
// committed. So either make it a [TxPublisher] too, or add with a [Notifier], or in a
// transaction from [Client.Begin]. [Client.SubscribePattern] cannot listen through a
// PubSub of your own, and finds its messages by polling. The exception is a wrapper that
// passes Sub, with its context, on to the result of NewPGPubSub.
type PubSub interface {
	// Pub wakes the topic's subscribers.
	Pub(ctx context.Context, topic string, payload []byte) error
	// Sub returns the topic's wake-ups, until ctx ends. If the channel is closed
	// sooner, the subscription polls for a while and then calls Sub again.
	Sub(ctx context.Context, topic string) (<-chan *PubSubMessage, error)
}

// TxPublisher is a [PubSub] that can publish as part of a transaction, so that the
// wake-up goes out when that commits. It gets one call for each call of
// [Client.AddMessages] that has messages to add, and its error becomes that call's.
//
// It takes a pgx.Tx, so it is not called for a database/sql transaction. Use a [Notifier]
// there. Nor is it called for a transaction from [Client.Begin], which calls Pub after
// its commit instead.
type TxPublisher interface {
	PubInTx(ctx context.Context, tx pgx.Tx, topic string, payload []byte) error
}

// PubSubMessage is a wake-up. The outbox sends none with a payload, and ignores
// any that it gets.
type PubSubMessage struct {
	Topic   string
	Payload []byte
}

// WithPubSub turns wake-ups on, so that a subscriber starts on a message within
// milliseconds of its commit. By default, or with nil, there are none, and a message
// waits for the next poll: see [WithPollInterval]. Turn them on, with [NewPGPubSub],
// unless that wait is of no concern. The clients that add and the clients that deliver
// both need the option.
func WithPubSub(pubSub PubSub) OutboxOpt {
	return func(c *config) error { c.pubSub = pubSub; return nil }
}

// transportOf returns the engine's view of a PubSub, or nil for none.
func transportOf(pubSub PubSub) notify.Transport {
	switch pubSub := pubSub.(type) {
	case nil:
		return nil
	case *pgPubSub:
		// A shortcut, which lets the add's own statement carry the wake-up. Behind a
		// wrapper the engine reaches the same transport through the public methods.
		return pubSub.postgres
	default:
		inTx, _ := pubSub.(TxPublisher)
		return notify.Custom[*PubSubMessage](pubSub, inTx)
	}
}

// Notifier is for a [PubSub] that cannot publish inside a transaction. A wake-up
// sent before the commit would find nothing, and only your code knows when that
// is. So pass a Notifier to each add with [WithNotifier], and call Notify after
// the commit.
//
// The zero value is ready, and safe for concurrent use.
type Notifier struct{ deferred notify.Deferred }

// Notify publishes the wake-ups collected so far, one per topic, and forgets them.
// A failure is only logged: the messages are safe, and polling finds them.
func (n *Notifier) Notify(ctx context.Context) {
	if n != nil {
		n.deferred.Send(ctx)
	}
}

// WithNotifier leaves the add's wake-up in n, if the client's [PubSub] cannot
// publish inside the transaction. By default such an add wakes nobody. It is not
// needed with [NewPGPubSub] or [Client.Begin], and does no harm there.
func WithNotifier(n *Notifier) AddOpt {
	return func(c *addConfig) error {
		if c.options.Deferred = nil; n != nil {
			c.options.Deferred = &n.deferred
		}
		return nil
	}
}
