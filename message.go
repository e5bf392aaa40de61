package pgoutbox

import (
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Message is a stored message, as a flusher receives it. [sqlc.Message] documents its fields.
type Message = sqlc.Message

// MessageOpts describes a message to add. Only Payload is required. A message
// that breaks one of the rules here is refused with [ErrInvalidMessage].
type MessageOpts struct {
	// Payload is the content, in any format. It must not be empty, and comes back
	// byte for byte. [WithMaxPayloadSize] limits its size.
	Payload []byte
	// EventID is what receivers recognize a repeat by. It stays the same when the
	// message is retried, redriven or replayed. If it is zero, the message gets a
	// new UUIDv7.
	EventID uuid.UUID
	// Key names what the message is about, such as an order. The messages of one
	// topic and key are delivered in order, and one that fails holds back those
	// after it. Messages with no key have no order on a shared topic.
	//
	// A key is up to 1,024 bytes of UTF-8, with no NUL. It cannot be combined with Delay,
	// DeliverAt or Priority, since those would take a message out of its key's order.
	Key string
	// Headers travel with the message, and the destinations pass them on. Names and
	// values may be 64 KiB in all. A name must not be empty or start with "pgoutbox-".
	Headers map[string]string
	// Delay keeps the message back for so long, counting from the add and not from
	// the commit. Set it or DeliverAt, not both.
	Delay time.Duration
	// DeliverAt keeps the message back until the database's clock reaches it.
	DeliverAt time.Time
	// Priority is 0 to 3, and 0 by default. A message goes ahead of all those in its
	// topic that have a lower one.
	Priority int
	// DedupKey makes the add safe to repeat, as when a request is sent twice. A later
	// message with the same topic and DedupKey is dropped without error, for the time of
	// [WithDedupWindow].
	//
	// It is up to 1,024 bytes of UTF-8, with no NUL. If two open transactions use the
	// same one, the second waits for the first to end.
	DedupKey string
	// ReplaceKey gives a delayed message a name, so it needs Delay or DeliverAt. If the
	// topic already has a waiting message with that name, this one takes its place. Use
	// it to move a reminder, or to debounce. [Client.Cancel] removes a message by its
	// name, and says which messages count as waiting.
	//
	// It is up to 1,024 bytes of UTF-8, with no NUL. If two open transactions use the
	// same one, the second waits for the first to end, and its message is the one that
	// stays. A message that is dropped for its DedupKey replaces nothing.
	ReplaceKey string
}
