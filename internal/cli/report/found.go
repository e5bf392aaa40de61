package report

import (
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// FoundList is a page of what a search has found.
type FoundList struct {
	Messages []Message `json:"messages"`
	// NextAfter is the --after that goes on with the search, or empty once it has ended.
	NextAfter string `json:"next_after,omitempty"`

	now    time.Time
	inFull bool
	none   string
}

// NewFoundList returns the first limit of found, and takes one more as the sign of a next page.
// Ages count back from now. none is what to say if the search has ended with nothing.
func NewFoundList(now time.Time, found []*pgoutbox.FoundMessage, limit int, inFull bool, none string) FoundList {
	list := FoundList{now: now, inFull: inFull, none: none}
	if len(found) > limit {
		found, list.NextAfter = found[:limit], found[limit-1].Cursor
	}
	list.Messages = convert(found, func(m *pgoutbox.FoundMessage) Message {
		out := newMessage(m.Message, string(m.State), m.LastError)
		out.DueAt, out.DeadAt, out.DeliveredAt = m.DueAt, m.DeadAt, m.DeliveredAt
		return out
	})
	return list
}

// String returns the messages, and how to go on.
func (l FoundList) String() string {
	text := l.table()
	if l.inFull {
		text = paragraphs(convert(l.Messages, Message.String)...)
	}
	switch {
	case l.NextAfter != "":
		return paragraphs(text, fmt.Sprintf("To go on, add --after %s\n", l.NextAfter))
	case text == "":
		return l.none + "\n"
	}
	return text
}

func (l FoundList) table() string {
	table := terminal.NewTable("ID", "TOPIC", "STATE", "WHEN", "KEY", "PAYLOAD", "LAST ERROR")
	for _, m := range l.Messages {
		table.Row(number(m.ID), m.Topic, m.State, m.when(l.now), excerpt(m.Key, keyWidth), m.payloadExcerpt(), excerpt(m.LastError, errorWidth))
	}
	return table.String()
}

// when returns the one time that says most about a message in its state.
func (m Message) when(now time.Time) string {
	switch {
	case !m.DeliveredAt.IsZero():
		return "delivered " + age(now, m.DeliveredAt) + " ago"
	case !m.DeadAt.IsZero():
		return "died " + age(now, m.DeadAt) + " ago"
	case !m.DueAt.IsZero():
		return "due " + due(now, m.DueAt)
	}
	return "added " + age(now, m.InsertedAt) + " ago"
}
