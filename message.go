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
	// A key is up to 1,024 bytes of UTF-8, with no NUL. It cannot be combined with
	// Delay, DeliverAt or Priority, since those take a message out of its order.
	Key string
	// Headers travel with the message, and the destinations pass them on. Names and
	// values may be 64 KiB in all. A name must not be empty or start with "pgoutbox-".
	Headers map[string]string
	// Delay keeps the message back for so long, counting from the add and not from
	// the commit. Set it or DeliverAt, not both.
	Delay time.Duration
	// DeliverAt keeps the message back until the database's clock reaches it.
	DeliverAt time.Time
	// Priority is 0 to 3. A message goes ahead of all those with a lower one.
	Priority int
	// DedupKey makes the add safe to repeat: a later message with the same topic
	// and DedupKey is dropped without error, for the time of [WithDedupWindow]. It
	// has the limits of Key. If two open transactions use the same one, the second
	// waits for the first to end.
	DedupKey string
	// ReplaceKey names a message that has a Delay or DeliverAt, and needs one of them. The
	// message takes the place of the topic's waiting one with that name, as for a moved
	// reminder or a debounce. [Client.Cancel] removes it by that name, and says which
	// messages count as waiting.
	//
	// It has the limits of Key. If two open transactions use the same one, the second waits
	// for the first to end, and wins. A message that its DedupKey drops replaces nothing.
	ReplaceKey string
}
