package produce

import (
	"maps"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// row is a checked message, in the form in which it is stored. Of the caller's
// memory it shares only the payload.
type row struct {
	topic, key, dedupKey string
	lane                 int16
	eventID              pgtype.UUID
	headers, payload     []byte
	delay                time.Duration
	deliverAt            time.Time
}

// rowsOf adds traceHeaders, which come from the observer, to each message.
func rowsOf(topic string, msgs []Message, traceHeaders map[string]string) []row {
	rows := make([]row, len(msgs))
	for i := range msgs {
		m := &msgs[i]
		rows[i] = row{
			topic: topic, key: m.Key, dedupKey: m.DedupKey, lane: lane.Of(m.Key, m.Priority), eventID: m.eventID(),
			headers: m.packHeaders(traceHeaders), payload: m.Payload, delay: m.Delay, deliverAt: m.DeliverAt,
		}
	}
	return rows
}

// scheduled reports whether it takes more than a plain INSERT to store the row.
func (r *row) scheduled() bool { return r.delay != 0 || !r.deliverAt.IsZero() || r.dedupKey != "" }

// size is about how many bytes the row adds to a statement.
func (r *row) size() int {
	const overhead = 64
	return overhead + len(r.topic) + len(r.key) + len(r.dedupKey) + len(r.headers) + len(r.payload)
}

func (m *Message) eventID() pgtype.UUID {
	if m.EventID != uuid.Nil {
		return dbwrap.UUID(m.EventID)
	}
	return dbwrap.UUID(uuid.Must(uuid.NewV7())) // crypto/rand does not fail.
}

// packHeaders adds the trace headers that the message lacks. Tracing must never
// get a message refused, so they are left out if they would break a limit.
func (m *Message) packHeaders(traceHeaders map[string]string) []byte {
	if len(traceHeaders) > 0 {
		merged := maps.Clone(traceHeaders)
		maps.Copy(merged, m.Headers)
		if headersProblem(merged) == "" {
			return headers.Encode(merged)
		}
	}
	return headers.Encode(m.Headers)
}
