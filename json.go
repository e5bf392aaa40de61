package pgoutbox

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// JSONTopic is the name of a topic whose payloads are values of type T, in JSON. Declare it
// once, and the compiler checks that the code which adds to the topic and the code which
// handles it agree:
//
//	const orders pgoutbox.JSONTopic[OrderPaid] = "orders"
//
// A name that is made at run time converts, as in JSONTopic[OrderPaid]("orders." + tenant).
//
// The payload is what [json.Marshal] makes of the value, with nothing around it. So other
// languages can add to the topic and read it. Messages outlast a deploy, so change T only
// in ways that still decode the old ones.
type JSONTopic[T any] string

// Add is [Client.AddMessages] for one value. msg gives the message's key, headers, delay and
// so on, and must have no Payload.
func (t JSONTopic[T]) Add(ctx context.Context, outbox Outbox, tx pgx.Tx, value T, msg MessageOpts, opts ...AddOpt) error {
	msg, err := t.Encode(value, msg)
	if err != nil {
		return err
	}
	return outbox.AddMessages(ctx, tx, string(t), []MessageOpts{msg}, opts...)
}

// Handle sets the topic's flusher to one that calls fn with each message and its value. It is
// [Client.AddFlusher] with [EachMessage], which says what an error from fn means. A payload
// that cannot be decoded becomes a dead letter at once, and fn does not see it.
func (t JSONTopic[T]) Handle(outbox Outbox, fn func(ctx context.Context, value T, msg *Message) error, opts ...EachOpt) {
	decodeAndCall := func(ctx context.Context, msg *Message) error {
		value, err := t.Decode(msg)
		if err != nil {
			return err
		}
		return fn(ctx, value, msg)
	}
	if fn == nil {
		decodeAndCall = nil // EachMessage reports that, and charges no message for it.
	}
	outbox.AddFlusher(string(t), EachMessage(decodeAndCall, opts...))
}

// Encode returns msg with value as its payload. Use it where Add does not fit: with
// [Client.AddMessagesSQL] or [Client.AddFromContext], or to add many values in one call.
// It returns [ErrInvalidMessage] if value cannot be encoded, or msg has a payload already.
func (t JSONTopic[T]) Encode(value T, msg MessageOpts) (MessageOpts, error) {
	if len(msg.Payload) > 0 {
		return MessageOpts{}, errs.Topic(string(t), "encode", fmt.Errorf("%w: Payload must be empty, since the value is the payload", ErrInvalidMessage))
	}
	var err error
	// Through a pointer, so that a MarshalJSON method of *T is used, as its UnmarshalJSON will be.
	if msg.Payload, err = json.Marshal(&value); err != nil {
		return MessageOpts{}, errs.Topic(string(t), "encode", fmt.Errorf("%w: %w", ErrInvalidMessage, err))
	}
	return msg, nil
}

// Decode returns the value in a message. Use it where Handle does not fit: in a flusher of
// whole batches or of a pattern, or in a test. It does not look at the message's topic.
// Its error is [Permanent], since a retry would meet the same payload.
func (JSONTopic[T]) Decode(msg *Message) (T, error) {
	var value, zero T
	if err := json.Unmarshal(msg.Payload, &value); err != nil {
		return zero, Permanent(fmt.Errorf("decode the payload: %w", err))
	}
	return value, nil
}
