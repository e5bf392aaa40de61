package pgoutbox

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/toslog"
)

// NewPGPubSub returns a [PubSub] that sends wake-ups with PostgreSQL's LISTEN and NOTIFY.
// Give it to [WithPubSub]. It works until ctx ends.
//
// The pool must lead to the outbox's database. It must not go through a pooler in
// transaction mode, such as PgBouncer's, where LISTEN hears nothing. While there are
// subscribers, one more connection is opened outside the pool, to listen for all topics.
//
// PostgreSQL commits transactions that have run NOTIFY one at a time, which would slow a
// busy service. So only one transaction at a time runs NOTIFY itself. For the others, the
// wake-up is sent a few milliseconds after their commit. If a topic has about a thousand
// of those a second, it is simply woken every 10 ms or so.
//
// The result is also a [TxPublisher]. If you wrap it, make the wrapper one too, and pass
// each call on with its context. That costs one more round trip per add. An add needs a
// [Notifier] if the wrapper is no TxPublisher, or if it goes through a wrapper in a
// database/sql transaction.
func NewPGPubSub(ctx context.Context, pool *pgxpool.Pool, opts ...PGPubSubOpt) (PubSub, error) {
	p := &pgPubSub{}
	p.config = notify.PostgresConfig{Pool: pool, Channel: notify.DefaultChannel, Log: zerolog.New(&p.clientLog)}
	if err := apply(p, opts); err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, errNilPool
	}
	p.postgres = notify.NewPostgres(ctx, p.config)
	return p, nil
}

type pgPubSub struct {
	config   notify.PostgresConfig
	postgres *notify.Postgres
	// clientLog leads nowhere, until a client that has WithSlog is given this PubSub.
	clientLog toslog.Writer
}

func (p *pgPubSub) Pub(ctx context.Context, topic string, payload []byte) error {
	return p.postgres.Pub(ctx, topic, payload)
}

func (p *pgPubSub) PubInTx(ctx context.Context, tx pgx.Tx, topic string, payload []byte) error {
	return p.postgres.PubInTx(ctx, tx, topic, payload)
}

func (p *pgPubSub) Sub(ctx context.Context, topic string) (<-chan *PubSubMessage, error) {
	messages := make(chan *PubSubMessage, 128)
	hear := func(note notify.Note) {
		select {
		case messages <- &PubSubMessage{Topic: note.Topic, Payload: slices.Clone(note.Payload)}:
		default: // A slow reader loses wake-ups, so that it cannot hold up the other topics'.
		}
	}
	if err := p.postgres.Sub(ctx, topic, hear, func() { close(messages) }); err != nil {
		return nil, err
	}
	return messages, nil
}

// PGPubSubOpt configures [NewPGPubSub].
type PGPubSubOpt func(*pgPubSub) error

// WithNotifyChannel sets the channel to notify and listen on, of up to 63 bytes.
// The default is "pgoutbox_pubsub". Change it if several outboxes in one database
// have topics of the same name, and would wake each other for nothing.
//
// All clients of an outbox need the same channel. The SQL function add_message takes it
// as an argument. The command pgoutbox always uses the default. So with another channel,
// subscribers notice what the command does, such as resuming a topic, only at their next
// poll.
func WithNotifyChannel(name string) PGPubSubOpt {
	return func(p *pgPubSub) error {
		p.config.Channel = name
		if name == "" {
			return errs.Option("WithNotifyChannel", "the channel must not be empty")
		}
		return errs.Option("WithNotifyChannel", limits.TextProblem("channel", name, notify.MaxChannelBytes))
	}
}

// WithNotifyLogger sets where the PubSub logs, as when its connection is lost or a pooler
// swallows the wake-ups. You need it only if your client uses [WithLogger]. By default
// the PubSub logs to the [WithSlog] logger of the first client that has one, and
// otherwise nowhere.
func WithNotifyLogger(log zerolog.Logger) PGPubSubOpt {
	return func(p *pgPubSub) error { p.config.Log = log; return nil }
}

// WithFollowUpOnly sends every wake-up a few milliseconds after its commit, and never
// runs NOTIFY in the transaction that adds. By default one such transaction at a time
// does: see [NewPGPubSub].
//
// Use it with two-phase commit, since PostgreSQL cannot prepare a transaction that has
// run NOTIFY. The cost is that a process which dies right after its commit wakes nobody,
// and the message waits for a poll.
func WithFollowUpOnly() PGPubSubOpt {
	return func(p *pgPubSub) error { p.config.FollowUpOnly = true; return nil }
}
