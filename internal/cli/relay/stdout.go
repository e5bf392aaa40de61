package relay

import (
	"bytes"
	"io"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

type printedMessage struct {
	Topic         string            `json:"topic"`
	ID            int64             `json:"id"`
	EventID       uuid.UUID         `json:"event_id"`
	InsertedAt    time.Time         `json:"inserted_at"`
	Key           string            `json:"key,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Payload       string            `json:"payload,omitempty"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
}

// printer returns a flusher that writes a line of JSON per message, and a
// batch per call to w, which must be safe for concurrent use.
func printer(w io.Writer) pgoutbox.Flusher {
	return pgoutbox.FlusherFunc(func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var batch bytes.Buffer
		for _, msg := range msgs {
			line := printedMessage{
				Topic: msg.Topic, ID: msg.ID, EventID: msg.EventID, InsertedAt: msg.InsertedAt.Time.UTC(),
				Key: msg.Key, Headers: msg.Headers,
			}
			if utf8.Valid(msg.Payload) {
				line.Payload = string(msg.Payload)
			} else {
				line.PayloadBase64 = msg.Payload
			}
			if err := terminal.JSON(&batch, line); err != nil {
				return err
			}
		}
		_, err := w.Write(batch.Bytes())
		return pgoutbox.Unavailable(err)
	})
}
