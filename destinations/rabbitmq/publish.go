package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// The headers that the broker or its common plugins act on or write.
var headerRules = header.Rules{Reserved: []string{
	"cc", "bcc", "x-cc", "x-exchange", "x-routing-key", "x-delay", "x-deduplication-header", "x-cache-ttl",
	"x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count",
	"x-received-from", "x-shovelled", "x-stream-", "x-amqp-", "x-mqtt-", "x-opt-",
}}

// Upper bounds on the bytes that the protocol adds.
const (
	propertiesOverhead = 128
	headerOverhead     = 6
)

var errNacked = errors.New("the broker refused the message (basic.nack): a queue is full or has failed")

func (f *Flusher) publish(ctx context.Context, parcels []*send.Parcel) error {
	ch, err := f.channels.get(ctx)
	if err != nil {
		return pgoutbox.Unavailable(err)
	}
	if err := f.probeAndPublish(ctx, ch, parcels); err != nil {
		// A late return must not reach the channel's next round.
		_ = ch.Close()
		return classify(err)
	}
	f.channels.put(ch)
	return nil
}

// probeAndPublish publishes a round. Of the messages that have gone unconfirmed before,
// it tries one, and twice as many each time that all are confirmed. The others do
// not wait for that to succeed, since they may be routed to other queues.
func (f *Flusher) probeAndPublish(ctx context.Context, ch *channel, parcels []*send.Parcel) error {
	repeats, fresh := f.unconfirmed.split(parcels, send.Exclusive(ctx))
	for size := 1; len(repeats) > 0; size *= 2 {
		probe := repeats[:min(size, len(repeats))]
		repeats = repeats[len(probe):]
		if err := f.publishOn(ctx, ch, probe); err != nil {
			return err
		}
		if f.unconfirmed.hasAny(probe) {
			break
		}
	}
	for _, p := range repeats {
		p.Settle(pgoutbox.Unavailable(errNacked))
	}
	return f.publishOn(ctx, ch, fresh)
}

// publishOn returns an error if the channel cannot be used again.
func (f *Flusher) publishOn(ctx context.Context, ch *channel, parcels []*send.Parcel) error {
	var broken error
	confirms := make([]*amqp.DeferredConfirmation, len(parcels))
	defer f.unconfirmed.record(parcels, confirms)
	for i, p := range parcels {
		publishing, err := encode(p.Message, ch.frameSize)
		if err != nil {
			p.Settle(pgoutbox.Permanent(err))
			continue
		}
		const mandatory, immediate = true, false
		confirms[i], broken = ch.PublishWithDeferredConfirmWithContext(ctx, f.exchange, f.routingKey, mandatory, immediate, publishing)
		if broken != nil {
			break
		}
	}

	returned := map[string]error{}
	for i, confirm := range confirms {
		if confirm == nil {
			continue
		}
		acked, err := confirm.WaitContext(ctx)
		if err != nil {
			return err
		}
		// The broker confirms an unroutable message too, after returning it.
		for len(ch.returns) > 0 {
			r := <-ch.returns
			returned[r.MessageId] = pgoutbox.Unavailable(fmt.Errorf("no queue took the message: %d %s", r.ReplyCode, r.ReplyText))
		}
		switch {
		case acked:
			parcels[i].Settle(returned[parcels[i].EventID.String()])
		case ch.IsClosed(): // the client nacks what a closed channel left open
			broken = amqp.ErrClosed
		default:
			parcels[i].Settle(pgoutbox.Unavailable(errNacked))
		}
	}
	if broken != nil && ch.IsClosed() {
		select {
		case cause := <-ch.closes:
			if cause != nil {
				return cause
			}
		case <-ctx.Done():
		}
	}
	return broken
}

// encode refuses a message that would cost the whole connection to send.
func encode(msg *pgoutbox.Message, frameSize int) (amqp.Publishing, error) {
	table := make(amqp.Table, 2+len(msg.Headers))
	size := propertiesOverhead
	set := func(name, value string) {
		table[name] = value
		size += headerOverhead + len(name) + len(value)
	}
	set(header.Topic, msg.Topic)
	if msg.Key != "" {
		set(header.Key, msg.Key)
	}
	for name, value := range headerRules.Encode(msg.Headers) {
		if len(name) > maxShortString {
			return amqp.Publishing{}, fmt.Errorf("the header name %.40q... is longer than AMQP's %d bytes", name, maxShortString)
		}
		set(name, value)
	}
	if frameSize > 0 && size > frameSize {
		return amqp.Publishing{}, fmt.Errorf("the headers need %d bytes, and the connection's frame_max is %d", size, frameSize)
	}
	return amqp.Publishing{
		MessageId:    msg.EventID.String(),
		Timestamp:    msg.InsertedAt.Time,
		DeliveryMode: amqp.Persistent,
		Headers:      table,
		Body:         msg.Payload,
	}, nil
}

// classify reads why a channel closed. The broker does not say which publish it objects to.
func classify(err error) error {
	if cause, ok := errors.AsType[*amqp.Error](err); ok &&
		(cause.Code == amqp.PreconditionFailed || cause.Code == amqp.ContentTooLarge) {
		return send.Shared(pgoutbox.Permanent(err))
	}
	return pgoutbox.Unavailable(err)
}
