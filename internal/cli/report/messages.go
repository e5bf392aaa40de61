package report

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// shownBytes is how much of a payload the text of a message shows.
const shownBytes = 16 << 10

// Message is a message in any state, in full.
type Message struct {
	ID          int64             `json:"id"`
	Topic       string            `json:"topic"`
	State       string            `json:"state"`
	EventID     uuid.UUID         `json:"event_id"`
	Key         string            `json:"key,omitempty"`
	Headers     map[string]string `json:"headers,omitempty"`
	Priority    int               `json:"priority"`
	Attempts    int               `json:"attempts"`
	InsertedAt  time.Time         `json:"inserted_at"`
	DueAt       time.Time         `json:"due_at,omitzero"`
	DeadAt      time.Time         `json:"dead_at,omitzero"`
	DeliveredAt time.Time         `json:"delivered_at,omitzero"`
	LastError   string            `json:"last_error,omitempty"`
	// A payload is in one of these two, since a JSON string can hold only UTF-8.
	Text   string `json:"payload,omitempty"`
	Binary []byte `json:"payload_base64,omitempty"`
}

func newMessage(m pgoutbox.Message, state, lastError string) Message {
	out := Message{
		ID: m.ID, Topic: m.Topic, State: state, EventID: m.EventID, Key: m.Key, Headers: m.Headers,
		Priority: m.Priority, Attempts: m.Attempts, InsertedAt: m.InsertedAt.Time, LastError: lastError,
	}
	if utf8.Valid(m.Payload) {
		out.Text = string(m.Payload)
	} else {
		out.Binary = m.Payload
	}
	return out
}

// NewPending returns the report of a pending message.
func NewPending(m *pgoutbox.PendingMessage) Message {
	out := newMessage(m.Message, string(m.State), m.LastError)
	out.DueAt = m.DueAt
	return out
}

// NewDead returns the report of a dead letter.
func NewDead(m *pgoutbox.DeadMessage) Message {
	out := newMessage(m.Message, "dead", m.LastError)
	out.DeadAt = m.DeadAt
	return out
}

// String returns the message's fields, its last error and its payload.
func (m Message) String() string {
	var fields terminal.Table
	fields.Row("ID", number(m.ID))
	fields.Row("Topic", m.Topic)
	fields.Row("State", m.State)
	fields.Row("Event ID", m.EventID.String())
	fields.Row("Key", orDash(m.Key))
	fields.Row("Priority", strconv.Itoa(m.Priority))
	fields.Row("Attempts", strconv.Itoa(m.Attempts))
	fields.Row("Added", timestamp(m.InsertedAt))
	if !m.DueAt.IsZero() {
		fields.Row("Due", timestamp(m.DueAt))
	}
	if !m.DeadAt.IsZero() {
		fields.Row("Died", timestamp(m.DeadAt))
	}
	if !m.DeliveredAt.IsZero() {
		fields.Row("Delivered", timestamp(m.DeliveredAt))
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		fields.Row("Header", name+": "+m.Headers[name])
	}

	payload, size := m.Text[:min(len(m.Text), shownBytes)], len(m.Text)
	if m.Binary != nil {
		payload, size = hex.Dump(m.Binary[:min(len(m.Binary), shownBytes)]), len(m.Binary)
	}
	title := "Payload, " + terminal.Plural(int64(size), "byte")
	if size > shownBytes {
		title += fmt.Sprintf(" (the first %d; --json has it all)", shownBytes)
	}
	return paragraphs(fields.String(), section("Last error", m.LastError), section(title, payload))
}

// section indents its text, so that a payload cannot pass for one of the fields.
func section(title, text string) string {
	if text == "" {
		return ""
	}
	text = humantext.Block(strings.TrimSuffix(text, "\n"))
	return title + ":\n  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n"
}

func (m Message) payloadExcerpt() string {
	if m.Binary != nil {
		return "(binary, " + terminal.Plural(int64(len(m.Binary)), "byte") + ")"
	}
	return excerpt(m.Text, payloadWidth)
}

// List is a page of messages.
type List struct {
	Messages []Message `json:"messages"`
	// NextAfter is the --after of the next page, or 0 on the last one.
	NextAfter int64 `json:"next_after,omitempty"`

	text func([]Message) string
}

// newList takes a message more than the limit as the sign of a next page.
func newList(msgs []Message, limit int, text func([]Message) string) List {
	if len(msgs) > limit {
		return List{Messages: msgs[:limit], NextAfter: msgs[limit-1].ID, text: text}
	}
	return List{Messages: msgs, text: text}
}

// NewPendingList returns the first limit of msgs as a table. Ages count back from now.
func NewPendingList(now time.Time, msgs []*pgoutbox.PendingMessage, limit int) List {
	return newList(convert(msgs, NewPending), limit, func(msgs []Message) string {
		table := terminal.NewTable("ID", "STATE", "KEY", "AGE", "DUE", "ATTEMPTS", "PAYLOAD", "LAST ERROR")
		for _, m := range msgs {
			table.Row(number(m.ID), m.State, excerpt(m.Key, keyWidth), age(now, m.InsertedAt), due(now, m.DueAt),
				strconv.Itoa(m.Attempts), m.payloadExcerpt(), excerpt(m.LastError, errorWidth))
		}
		return table.String()
	})
}

// NewDeadList is [NewPendingList] for dead letters.
func NewDeadList(now time.Time, msgs []*pgoutbox.DeadMessage, limit int) List {
	return newList(convert(msgs, NewDead), limit, func(msgs []Message) string {
		table := terminal.NewTable("ID", "TOPIC", "KEY", "DIED", "ATTEMPTS", "PAYLOAD", "LAST ERROR")
		for _, m := range msgs {
			table.Row(number(m.ID), m.Topic, excerpt(m.Key, keyWidth), age(now, m.DeadAt)+" ago",
				strconv.Itoa(m.Attempts), m.payloadExcerpt(), excerpt(m.LastError, errorWidth))
		}
		return table.String()
	})
}

// InFull returns the list with every field of each message in place of the table.
func (l List) InFull() List {
	l.text = func(msgs []Message) string { return paragraphs(convert(msgs, Message.String)...) }
	return l
}

// String returns the messages, and how to get the next page.
func (l List) String() string {
	if len(l.Messages) == 0 {
		return "No messages.\n"
	}
	if l.NextAfter == 0 {
		return l.text(l.Messages)
	}
	return paragraphs(l.text(l.Messages), fmt.Sprintf("There are more: add --after %d.\n", l.NextAfter))
}
