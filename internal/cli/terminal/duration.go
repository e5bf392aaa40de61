package terminal

import (
	"errors"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// lowerUnits leaves M as it is, to be refused: whoever types 1M may mean a month, and would get a minute.
var lowerUnits = strings.NewReplacer("D", "d", "H", "h", "S", "s")

// ParseDuration is [humantext.ParseDuration] for what was typed or pasted, such as " 7D".
func ParseDuration(text string) (time.Duration, error) {
	return humantext.ParseDuration(lowerUnits.Replace(strings.TrimSpace(text)))
}

// DurationFlag is a flag that holds a duration of zero or more. It reads days, and shows them, as in 7d.
type DurationFlag time.Duration

// NewDurationFlag returns a flag that sets target, which starts as initial.
func NewDurationFlag(target *time.Duration, initial time.Duration) *DurationFlag {
	*target = initial
	return (*DurationFlag)(target)
}

// Set parses text.
func (f *DurationFlag) Set(text string) error {
	d, err := ParseDuration(text)
	if err != nil { // It refuses zero, which some flags allow.
		if d, err = time.ParseDuration(strings.TrimSpace(text)); err != nil {
			return errors.New("want a duration, such as 90s, 12h or 7d")
		}
	}
	if d < 0 {
		return errors.New("the duration must not be negative")
	}
	*f = DurationFlag(d)
	return nil
}

// String returns the duration as a person would type it.
func (f *DurationFlag) String() string { return humantext.FormatDuration(time.Duration(*f)) }

// Type names the value in a command's help.
func (*DurationFlag) Type() string { return "duration" }
