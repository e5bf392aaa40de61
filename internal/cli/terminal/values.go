package terminal

import (
	"errors"
	"strings"
	"time"
)

// Moment is a flag that holds a time, a date, or a duration that means so long ago.
type Moment struct {
	text string
	at   time.Time
	ago  time.Duration
}

// Set parses text. A time with no zone is in the local one.
func (m *Moment) Set(text string) error {
	if ago, err := ParseDuration(text); err == nil {
		*m = Moment{text: text, ago: ago}
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if at, err := time.ParseInLocation(layout, strings.TrimSpace(text), time.Local); err == nil {
			*m = Moment{text: text, at: at}
			return nil
		}
	}
	return errors.New("want a time such as 2026-03-01T09:30:00Z, a date such as 2026-03-01, or how long ago, such as 90m or 7d")
}

// String returns what was set.
func (m *Moment) String() string { return m.text }

// Type names the value in a command's help.
func (*Moment) Type() string { return "time" }

// Time returns the moment, given the present. It is zero if none was set.
func (m *Moment) Time(now time.Time) time.Time {
	if m.ago > 0 {
		return now.Add(-m.ago)
	}
	return m.at
}
