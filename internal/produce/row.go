package produce

import (
	"bufio"
	"crypto/rand"
	"maps"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
)

// row is a checked message with an event id, ready to be stored. Of the caller's
// memory only the payload is still read.
type row struct {
	*Message
	topic         string
	lane          int16
	packedHeaders []byte
}

// rowsOf adds traceHeaders, which come from the observer, to each message.
func rowsOf(topic string, msgs []Message, traceHeaders map[string]string) []row {
	rows := make([]row, len(msgs))
	random := rand.Reader
	if len(msgs) > 1 { // One read serves many ids.
		random = bufio.NewReaderSize(random, len(uuid.Nil)*min(len(msgs), 256))
	}
	for i := range msgs {
		m := &msgs[i]
		if m.EventID == uuid.Nil {
			m.EventID = uuid.Must(uuid.NewV7FromReader(random)) // crypto/rand does not fail.
		}
		rows[i] = row{Message: m, topic: topic, lane: lane.Of(m.Key, m.Priority), packedHeaders: m.packHeaders(traceHeaders)}
	}
	return rows
}

// scheduled reports whether it takes more than a plain INSERT to store the row.
func (r *row) scheduled() bool { return r.delayed() || r.DedupKey != "" }

// size is about how many bytes the row adds to a statement.
func (r *row) size() int {
	const overhead = 64
	return overhead + len(r.topic) + len(r.Key) + len(r.DedupKey) + len(r.ReplaceKey) + len(r.packedHeaders) + len(r.Payload)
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

// storedDelay is the Delay as it is sent. PostgreSQL counts in microseconds, and would take less than one for
// no delay. A message with a replace key must be stored as a delayed one, or the key could not name it.
func (r *row) storedDelay() time.Duration {
	if r.ReplaceKey != "" && r.Delay > 0 {
		return max(r.Delay, time.Microsecond)
	}
	return r.Delay
}
