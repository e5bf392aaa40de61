package contender

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// Outbox is pgoutbox with wake-ups on. Scenarios that have no peers use its Client directly.
type Outbox struct {
	*pgoutbox.Client
	// SubscribeOpts apply to the subscriptions of Consume.
	SubscribeOpts []pgoutbox.SubscribeOpt
	// Pattern, if set, is what Consume subscribes to, in place of each topic.
	Pattern string

	topics     []string
	keys       int
	stopPubSub context.CancelFunc
}

func openPgoutbox(ctx context.Context, pool *pgxpool.Pool, opts Options) (Queue, error) {
	return OpenOutbox(ctx, pool, opts)
}

// OpenOutbox is Pgoutbox.Open with more options and the concrete type.
func OpenOutbox(ctx context.Context, pool *pgxpool.Pool, opts Options, more ...pgoutbox.OutboxOpt) (*Outbox, error) {
	pubsubCtx, stop := context.WithCancel(ctx)
	pubsub, err := pgoutbox.NewPGPubSub(pubsubCtx, pool)
	if err != nil {
		stop()
		return nil, err
	}
	logger := zerolog.New(os.Stderr).Level(zerolog.WarnLevel)
	usual := []pgoutbox.OutboxOpt{pgoutbox.WithPubSub(pubsub), pgoutbox.WithLogger(logger)}
	client, err := pgoutbox.New(ctx, pool, append(usual, more...)...)
	if err != nil {
		stop()
		return nil, err
	}
	o := &Outbox{Client: client, topics: opts.Topics, keys: opts.Keys, stopPubSub: stop}
	if opts.Exclusive {
		o.SubscribeOpts = append(o.SubscribeOpts, pgoutbox.WithExclusive())
	}
	return o, nil
}

// On returns a view of the same client that consumes other topics.
func (o *Outbox) On(topics []string) *Outbox {
	view := *o
	view.topics = topics
	return &view
}

// Add implements Queue.
func (o *Outbox) Add(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	msgs := make([]pgoutbox.MessageOpts, len(payloads))
	for i, payload := range payloads {
		msgs[i].Payload = payload
		if o.keys > 0 {
			msgs[i].Key = "key-" + strconv.Itoa(rand.N(o.keys))
		}
	}
	return o.AddMessages(ctx, tx, topic, msgs)
}

// AddMessage adds as a producer in another language does, with the SQL function and a payload of text.
var AddMessage Adder = adderFunc(func(ctx context.Context, tx pgx.Tx, topic string, payloads [][]byte) error {
	for _, payload := range payloads {
		if _, err := tx.Exec(ctx, "SELECT outbox.add_message($1::text, $2::text)", topic, string(payload)); err != nil {
			return err
		}
	}
	return nil
})

// DeliverTo makes deliver the flusher of every topic.
func (o *Outbox) DeliverTo(deliver func([]byte)) {
	for _, topic := range o.topics {
		o.AddFlusher(topic, flusherOf(deliver))
	}
}

func flusherOf(deliver func([]byte)) pgoutbox.FlusherFunc {
	return func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		for _, msg := range msgs {
			deliver(msg.Payload)
		}
		return nil
	}
}

// Consume implements Queue.
func (o *Outbox) Consume(ctx context.Context, deliver func([]byte)) error {
	if o.Pattern != "" {
		return unlessCancelled(o.SubscribePattern(ctx, o.Pattern, flusherOf(deliver), o.SubscribeOpts...))
	}
	o.DeliverTo(deliver)
	return o.subscribe(ctx)
}

func (o *Outbox) subscribe(ctx context.Context) error {
	return eachTopic(ctx, o.topics, func(ctx context.Context, topic string) error {
		return unlessCancelled(o.Subscribe(ctx, topic, o.SubscribeOpts...))
	})
}

func unlessCancelled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// Table implements Queue.
func (*Outbox) Table(string) Table { return outboxTable("outbox.messages") }

// DelayedTable is where messages that are not yet due are kept.
func (*Outbox) DelayedTable() Table { return outboxTable("outbox.waiting") }

func outboxTable(name string) Table {
	return Table{
		Name:        name,
		Computed:    map[string]string{"id": "nextval('outbox.message_ids')", "payload": byteaPayload()},
		Number:      workload.NumberSQL("payload"),
		Undelivered: "true",
	}
}

// Close implements Queue.
func (o *Outbox) Close(ctx context.Context) error {
	defer o.stopPubSub()
	return o.Client.Close(ctx)
}
