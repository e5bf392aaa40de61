package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// Older servers find their own headers by searching the whole header block, so
// the marker is escaped even in the middle of a value.
var headerRules = header.Rules{Text: true, Reserved: []string{"nats-", "kv-operation"}, Marker: "Nats-"}

// JetStream error codes that nats.go has no name for.
const (
	codeMessageTooLarge jetstream.ErrorCode = 10054
	codeHeaderTooLarge  jetstream.ErrorCode = 10097
	codeIDInProcess     jetstream.ErrorCode = 10158
)

// inProcessTries bounds the wait for a replicated stream to finish with an id: about 2 s.
const inProcessTries = 10

var errInProcess = errors.New("the stream knows the message's id, but has not stored a message under it")

// publication is a parcel on its way to the stream.
type publication struct {
	*send.Parcel
	msg *natsgo.Msg
	// ack is set once the stream has answered that it already has the id.
	ack *jetstream.PubAck
}

// publish sends one round.
func (f *Flusher) publish(ctx context.Context, parcels []*send.Parcel) error {
	return send.SideBySide(ctx, send.ByTarget(parcels), func(group []*send.Parcel) error { return f.publishToSubject(ctx, group) })
}

// publishToSubject sends one subject's parcels, first under the event ids. Where the stream
// has the id from another copy of the event, it sends the message again under its copy id.
func (f *Flusher) publishToSubject(ctx context.Context, parcels []*send.Parcel) error {
	all := make([]*publication, len(parcels))
	for i, p := range parcels {
		all[i] = &publication{Parcel: p, msg: message(p.Message, p.Target)}
	}
	duplicates, err := f.offer(ctx, all)
	if err != nil || len(duplicates) == 0 {
		return err
	}

	var copies []*publication
	for i, isResend := range f.stored.match(ctx, duplicates) {
		if p := duplicates[i]; isResend {
			p.Settle(nil)
		} else {
			p.msg.Header.Set(jetstream.MsgIDHeader, p.msg.Header.Get(header.CopyID))
			copies = append(copies, p)
		}
	}
	resends, err := f.offer(ctx, copies)
	for _, p := range resends {
		p.Settle(nil) // No other message has its copy id.
	}
	return err
}

// offer publishes messages and settles them, except those that the stream calls
// duplicates. It returns those.
func (f *Flusher) offer(ctx context.Context, pending []*publication) (duplicates []*publication, err error) {
	// The client fails open publishes when it reconnects, but not when it closes for good.
	closed := f.js.Conn().StatusChanged(natsgo.CLOSED)
	defer f.js.Conn().RemoveStatusListener(closed)

	for try := 1; len(pending) > 0; try++ {
		publisher := f.publishers.get()
		futures, err := f.start(ctx, publisher, pending)
		if err != nil {
			return nil, err
		}
		// A replicated stream notes an id before its replicas have the message, and
		// may yet refuse that. Concurrent copies of an event meet this all the time.
		var inProcess []*publication
		for i, p := range pending {
			if futures[i] == nil {
				continue
			}
			ack, err := await(ctx, futures[i], closed)
			if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrAsyncPublishTimeout) {
				f.publishers.retire(publisher)
			}
			switch {
			case err != nil && ctx.Err() != nil, errors.Is(err, natsgo.ErrConnectionClosed):
				return nil, pgoutbox.Unavailable(err)
			case errors.Is(err, errInProcess) && try < inProcessTries:
				inProcess = append(inProcess, p)
			case err != nil:
				p.Settle(classify(err))
			case ack.Duplicate:
				p.ack, duplicates = ack, append(duplicates, p)
			default:
				p.Settle(nil)
			}
		}
		if pending = inProcess; len(pending) > 0 {
			backoff.Sleep(ctx, backoff.Delay(try, 4*time.Millisecond, time.Second))
		}
	}
	return duplicates, nil
}

// start returns a future for each message, or nil where it has settled the message as not sent.
func (f *Flusher) start(ctx context.Context, publisher jetstream.Publisher, pending []*publication) ([]jetstream.PubAckFuture, error) {
	// The client would buffer the messages, and send them long after the flush.
	if status := f.js.Conn().Status(); status != natsgo.CONNECTED {
		return nil, pgoutbox.Unavailable(fmt.Errorf("the connection is %v", status))
	}
	futures := make([]jetstream.PubAckFuture, len(pending))
	noRetry := jetstream.WithRetryAttempts(0)
	for i, p := range pending {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		future, err := publisher.PublishMsgAsync(p.msg, noRetry)
		if err != nil {
			p.Settle(classify(err))
			continue
		}
		futures[i] = future
	}
	return futures, nil
}

// await returns the stream's answer to one message.
func await(ctx context.Context, future jetstream.PubAckFuture, closed <-chan natsgo.Status) (ack *jetstream.PubAck, err error) {
	select {
	case ack = <-future.Ok():
	case err = <-future.Err():
	case <-closed:
		err = natsgo.ErrConnectionClosed
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if errorCode(err) == codeIDInProcess || err == nil && ack.Duplicate && ack.Sequence == 0 {
		return nil, errInProcess
	}
	return ack, err
}

func message(msg *pgoutbox.Message, subject string) *natsgo.Msg {
	eventID := msg.EventID.String()
	h := natsgo.Header{
		jetstream.MsgIDHeader: {eventID},
		header.EventID:        {eventID},
		header.CopyID:         {copyID(msg, subject).String()},
		header.Topic:          {headerRules.Escape(msg.Topic)},
	}
	if msg.Key != "" {
		h.Set(header.Key, headerRules.Escape(msg.Key))
	}
	for name, value := range headerRules.Encode(msg.Headers) {
		h.Set(name, value)
	}
	return &natsgo.Msg{Subject: subject, Header: h, Data: msg.Payload}
}

func classify(err error) error {
	switch code := errorCode(err); {
	case errors.Is(err, natsgo.ErrMaxPayload), code == codeMessageTooLarge, code == codeHeaderTooLarge:
		return pgoutbox.Permanent(err)
	case errors.As(err, new(*jetstream.APIError)), errors.Is(err, errInProcess),
		errors.Is(err, jetstream.ErrNoStreamResponse), errors.Is(err, jetstream.ErrInvalidJSAck):
		// The stream has refused, there is none, or something else has answered in its place.
		return send.TargetDown(err)
	default:
		return pgoutbox.Unavailable(err)
	}
}

// errorCode returns JetStream's code for err, or 0 if it has none.
func errorCode(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}
