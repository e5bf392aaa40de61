package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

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

func (f *Flusher) publish(ctx context.Context, parcels []*send.Parcel) error {
	ch, err := f.channels.get(ctx)
	if err != nil {
		return pgoutbox.Unavailable(err)
	}
	if err := f.probeAndPublish(ctx, ch, parcels); err != nil {
		// A late return must not reach the channel's next round.
		_ = ch.Close()
		return classify(err, parcels)
	}
	f.channels.put(ch)
	return nil
}

// probeAndPublish publishes a round. Of the messages that have gone unconfirmed before, it
// tries one for each topic and routing key, and twice as many each time that all are confirmed.
// The others do not wait for that to succeed, since they may be routed to other queues.
func (f *Flusher) probeAndPublish(ctx context.Context, ch *channel, parcels []*send.Parcel) error {
	repeats, fresh := f.unconfirmed.split(parcels, send.Exclusive(ctx))
	for size := 1; len(repeats) > 0; size *= 2 {
		var probes []*send.Parcel
		for _, line := range repeats {
			probes = append(probes, line[:min(size, len(line))]...)
		}
		if err := f.publishOn(ctx, ch, probes); err != nil {
			return err
		}
		repeats = f.afterProbes(repeats, size)
	}
	return f.publishOn(ctx, ch, fresh)
}

// afterProbes returns what is left to try, once the first size parcels of each line
// have been published. It settles the rest of a line that was refused again.
func (f *Flusher) afterProbes(lines [][]*send.Parcel, size int) (left [][]*send.Parcel) {
	for _, line := range lines {
		switch {
		case len(line) <= size:
		case f.unconfirmed.hasAny(line[:size]):
			for _, p := range line[size:] {
				p.Settle(errNacked)
			}
		default:
			left = append(left, line[size:])
		}
	}
	return left
}

// publishOn returns an error if the channel cannot be used again.
func (f *Flusher) publishOn(ctx context.Context, ch *channel, parcels []*send.Parcel) error {
	var broken error
	sent := &confirms{channel: ch, of: make(map[*send.Parcel]*amqp.DeferredConfirmation, len(parcels))}
	defer f.unconfirmed.record(parcels, sent.of)
	for _, p := range parcels {
		publishing, err := encode(p.Message, ch.frameSize)
		if err != nil {
			p.Settle(pgoutbox.Permanent(err))
			continue
		}
		const mandatory, immediate = true, false
		sent.of[p], broken = ch.PublishWithDeferredConfirmWithContext(ctx, f.exchange, p.Target, mandatory, immediate, publishing)
		if broken != nil {
			break
		}
	}

	if !sent.await(ctx, parcels) {
		broken = cmp.Or(ctx.Err(), error(amqp.ErrClosed))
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
