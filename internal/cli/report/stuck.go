package report

import (
	"fmt"
	"strconv"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

type stuckKey struct {
	Key       string    `json:"key"`
	MessageID int64     `json:"message_id"`
	Attempts  int       `json:"attempts"`
	LastError string    `json:"last_error"`
	Since     time.Time `json:"since"`
	RetryAt   time.Time `json:"retry_at"`
	Snoozed   bool      `json:"snoozed"`
}

func newStuckKey(k pgoutbox.StuckKey) stuckKey { return stuckKey(k) }

func newStuckTable() *terminal.Table {
	return terminal.NewTable("TOPIC", "STUCK KEY", "MESSAGE", "ATTEMPTS", "STUCK FOR", "RETRY", "LAST ERROR")
}

func (k stuckKey) addTo(table *terminal.Table, topic string, now time.Time) {
	cause := k.LastError
	if k.Snoozed {
		cause = "(snoozed) " + cause
	}
	table.Row(topic, excerpt(k.Key, keyWidth), number(k.MessageID), strconv.Itoa(k.Attempts), age(now, k.Since), due(now, k.RetryAt), excerpt(cause, errorWidth))
}

// StuckKeys is a page of one topic's stuck and snoozed keys.
type StuckKeys struct {
	At    time.Time  `json:"at"`
	Topic string     `json:"topic"`
	Keys  []stuckKey `json:"stuck_keys"`
	// NextAfter is 0 on the last page.
	NextAfter int64 `json:"next_after,omitempty"`
}

// NewStuckKeys returns a page of up to limit keys. One more than that shows that there is another page.
func NewStuckKeys(now time.Time, topic string, keys []pgoutbox.StuckKey, limit int) StuckKeys {
	page := StuckKeys{At: now, Topic: topic}
	if len(keys) > limit {
		keys, page.NextAfter = keys[:limit], keys[limit-1].MessageID
	}
	page.Keys = convert(keys, newStuckKey)
	return page
}

// String returns a table of the keys, and says how to get the next page.
func (s StuckKeys) String() string {
	if len(s.Keys) == 0 {
		return "No stuck keys.\n"
	}
	table := newStuckTable()
	for _, k := range s.Keys {
		k.addTo(table, s.Topic, s.At)
	}
	if s.NextAfter == 0 {
		return table.String()
	}
	return paragraphs(table.String(), fmt.Sprintf("There are more: add --after %d.\n", s.NextAfter))
}
