// Package sqlc holds the [Message] type that flushers receive. You need not import it:
// pgoutbox.Message is the same type.
//
// The directory also holds the library's SQL, from which the tool sqlc generates its
// private query code.
package sqlc

import (
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
)

// Message is a stored message, as a flusher receives it.
type Message struct {
	// ID is unique in the outbox, and grows in the order of adding. It stays the same
	// while a message is delayed or retried. A redriven or replayed message gets a new
	// one.
	ID int64 `json:"id"`
	// InsertedAt is when the message was added, by the database's clock.
	InsertedAt pgtype.Timestamptz `json:"inserted_at"`
	Topic      string             `json:"topic"`
	Payload    []byte             `json:"payload"`
	// EventID never changes, so a receiver can use it to recognize a message that arrives
	// twice.
	EventID uuid.UUID `json:"event_id"`
	// Key says which messages must stay in order. It is empty for a message with no key.
	Key string `json:"key,omitempty"`
	// Headers is nil for a message with no headers.
	Headers  map[string]string `json:"headers,omitempty"`
	Priority int               `json:"priority"`
	// Attempts counts the failed attempts so far.
	Attempts int `json:"attempts"`
}
