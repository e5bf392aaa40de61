// Package humantext handles text that a person reads or types, so that the
// command and the dashboard treat it alike.
//
// Topics, keys, payloads and errors can hold any bytes, and some bytes would
// move a terminal's cursor or reverse the text around them. What [Line] and
// [Block] return is always valid UTF-8 with such bytes spelled out. They do not
// escape HTML, which is the template's job. Nor do they escape a backslash, so
// their result is for showing, and cannot be turned back into the original.
//
// [ParseDuration] reads a duration from a flag, a config file or a form.
package humantext

import (
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one harmless line. Control codes, invisible formatting
// characters and invalid UTF-8 become escapes such as \n, \x1b and \u202e.
func Line(s string) string { return escape(s, "") }

// Block is [Line] for text of several lines: it keeps newlines and tabs.
func Block(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// ParseDuration is [time.ParseDuration] for a positive duration, which may start with days, as in 7d or 1d12h.
func ParseDuration(s string) (time.Duration, error) {
	if days, rest, ok := strings.Cut(s, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 32)
		if err != nil {
			return 0, errDuration
		}
		s = strconv.FormatUint(24*n, 10) + "h" + rest
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, errDuration
	}
	return d, nil
}

var errDuration = errors.New("want a positive duration, such as 90s, 12h or 7d")

// FormatDuration returns a setting as a person would type it, such as 7d, 1d12h or 1m30s.
// [ParseDuration] reads it back exactly.
func FormatDuration(d time.Duration) string {
	var text string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			text, d = text+strconv.FormatInt(int64(d/unit.size), 10)+unit.name, d%unit.size
		}
	}
	if d != 0 || text == "" {
		text += d.String()
	}
	return text
}
