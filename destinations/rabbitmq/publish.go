package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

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

var errNacked = send.TargetDown(errors.New("the broker refused the message (basic.nack): a queue is full or has failed"))

// publish sends one round. A routing key that refused last time may do so by closing the
// channel, which would repeat the messages under way beside it. So those get another channel.
func (f *Flusher) publish(ctx context.Context, parcels []*send.Parcel) error {
	return send.SideBySide(ctx, send.GroupBy(parcels, func(p *send.Parcel) bool { return p.Doubtful }),
		func(group []*send.Parcel) error { return f.publishOnOneChannel(ctx, group) })
}

func (f *Flusher) publishOnOneChannel(ctx context.Context, parcels []*send.Parcel) error {
	ch, err := f.channels.get(ctx)
	if err != nil {
		return pgoutbox.Unavailable(err)
	}
	round := &channelRound{exchange: f.exchange, unconfirmed: f.unconfirmed, channel: ch, returns: returns{from: ch.returns}}
	// Each topic's messages for a routing key are probed and awaited by themselves, so a
	// queue that is full or slow to confirm keeps no others from being tried.
	type route struct{ topic, routingKey string }
	exclusive := send.Exclusive(ctx)
	routes := send.GroupBy(parcels, func(p *send.Parcel) route { return route{send.TopicOf(p.Message, exclusive), p.Target} })
	var broken atomic.Pointer[error]
	_ = send.SideBySide(ctx, routes, func(group []*send.Parcel) error {
		if err := round.probeAndPublish(ctx, group); err != nil {
			broken.CompareAndSwap(nil, &err)
		}
		return nil
	})
	if broken.Load() == nil {
		f.channels.put(ch)
		return nil
	}
	err = cmp.Or(ch.whyClosed(ctx), *broken.Load())
	_ = ch.Close() // A late return must not reach the channel's next round.
	return classify(err, parcels)
}

// channelRound is the part of a round that goes over one channel.
type channelRound struct {
	exchange    string
	unconfirmed *unconfirmed
	channel     *channel
	returns     returns
}

// probeAndPublish publishes parcels. Of the messages that have gone unconfirmed before,
// it tries one, and twice as many each time that all are confirmed. The others do
// not wait for that to succeed, since they may be routed to other queues.
func (r *channelRound) probeAndPublish(ctx context.Context, parcels []*send.Parcel) error {
	repeats, fresh := r.unconfirmed.split(parcels, send.Exclusive(ctx))
	for size := 1; len(repeats) > 0; size *= 2 {
		probe := repeats[:min(size, len(repeats))]
		repeats = repeats[len(probe):]
		if err := r.publish(ctx, probe); err != nil {
			return err
		}
		if r.unconfirmed.hasAny(probe) {
			break
		}
	}
	for _, p := range repeats {
		p.Settle(errNacked)
	}
	return r.publish(ctx, fresh)
}

// publish returns an error if the channel cannot be used again.
func (r *channelRound) publish(ctx context.Context, parcels []*send.Parcel) error {
	var broken error
	confirms := make([]*amqp.DeferredConfirmation, len(parcels))
	defer r.unconfirmed.record(parcels, confirms)
	for i, p := range parcels {
		publishing, err := encode(p.Message, r.channel.frameSize)
		if err != nil {
			p.Settle(pgoutbox.Permanent(err))
			continue
		}
		const mandatory, immediate = true, false
		confirms[i], broken = r.channel.PublishWithDeferredConfirmWithContext(ctx, r.exchange, p.Target, mandatory, immediate, publishing)
		if broken != nil {
			break
		}
	}

	for i, confirm := range confirms {
		if confirm == nil {
			continue
		}
		acked, err := confirm.WaitContext(ctx)
		if err != nil {
			return err
		}
		switch returned := r.returns.of(parcels[i]); {
		case acked:
			parcels[i].Settle(returned)
		case r.channel.IsClosed(): // the client nacks what a closed channel left open
			broken = amqp.ErrClosed
		default:
			parcels[i].Settle(errNacked)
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
// But it names a routing key that is forbidden, so the parcels with that one are settled here.
func classify(err error, parcels []*send.Parcel) error {
	cause, ok := errors.AsType[*amqp.Error](err)
	switch {
	case !ok:
	case cause.Code == amqp.PreconditionFailed || cause.Code == amqp.ContentTooLarge:
		return send.Shared(pgoutbox.Permanent(err))
	case cause.Code == amqp.AccessRefused && strings.Contains(cause.Reason, "access to topic '"):
		for _, p := range parcels {
			if strings.Contains(cause.Reason, "access to topic '"+p.Target+"' in exchange") {
				p.Settle(send.TargetDown(err))
			}
		}
		// The reason is cut short at 255 bytes, so a long key is found only by failing alone.
		return send.Shared(send.TargetDown(err))
	}
	return pgoutbox.Unavailable(err)
}
