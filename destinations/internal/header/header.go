// Package header maps a message's headers to a broker's, so that none is lost
// and none can pass for a header of the transport.
package header

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// The library's own headers. The outbox refuses their prefix in a user's header.
const (
	EventID = prefix + "event-id"
	Topic   = prefix + "topic"
	Key     = prefix + "key"
	// CopyID tells the copies of one event apart, such as those of a fan-out or a replay.
	CopyID = prefix + "copy-id"

	prefix        = "pgoutbox-"
	escapedPrefix = prefix + "header-"
)

// Rules describes what a transport can carry.
type Rules struct {
	// Text limits names to tokens and values to printable ASCII, as in HTTP.
	Text bool
	// Reserved lists the transport's own names, in lower case. One that ends in
	// a hyphen is a prefix.
	Reserved []string
	// Marker, which ends in a hyphen, may appear nowhere in a name or a value.
	Marker string
}

// Encode yields the headers in the order of their names. One that the
// transport reserves or cannot carry is escaped: its name and value are
// percent-encoded, and the name gets the prefix "pgoutbox-header-".
func (r Rules) Encode(headers map[string]string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		if len(headers) == 0 {
			return
		}
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			value := headers[name]
			if !r.carries(name, value) {
				name, value = escapedPrefix+r.escape(name, isNameByte), r.Escape(value)
			}
			if !yield(name, value) {
				return
			}
		}
	}
}

// Escape percent-encodes a value: spaces, quotes, percent signs, and whatever
// is not printable ASCII.
func (r Rules) Escape(value string) string {
	return r.escape(value, func(c byte) bool { return c > ' ' && c <= '~' && c != '%' && c != '"' })
}

// Reserves reports whether name belongs to the transport or to the library.
func (r Rules) Reserves(name string) bool {
	name = Fold(name)
	return strings.HasPrefix(name, prefix) || slices.ContainsFunc(r.Reserved, func(reserved string) bool {
		return name == reserved || strings.HasSuffix(reserved, "-") && strings.HasPrefix(name, reserved)
	})
}

// Fold returns the form in which names are compared. Gateways in the style of
// CGI see no difference between a hyphen, an underscore and a dot.
func Fold(name string) string { return separators.Replace(strings.ToLower(name)) }

var separators = strings.NewReplacer("_", "-", ".", "-")

func (r Rules) carries(name, value string) bool {
	switch {
	case r.Reserves(name):
		return false
	case r.Marker != "" && (strings.Contains(name, r.Marker) || strings.Contains(value, r.Marker)):
		return false
	default:
		return !r.Text || IsText(name, value)
	}
}

// IsText reports whether a line-based protocol carries the header unchanged.
func IsText(name, value string) bool {
	for i := range len(name) {
		if c := name[i]; !isNameByte(c) && (c < 'A' || c > 'Z') && c != '_' && c != '.' {
			return false
		}
	}
	for i := range len(value) {
		if value[i] < ' ' || value[i] > '~' {
			return false
		}
	}
	return name != "" && strings.TrimSpace(value) == value
}

// isNameByte leaves out capitals, so that an escaped name survives a transport
// that changes letter case.
func isNameByte(c byte) bool { return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' }

func (r Rules) escape(s string, plain func(byte) bool) string {
	const hex = "0123456789ABCDEF"
	var out strings.Builder
	out.Grow(len(s))
	for i := range len(s) {
		c := s[i]
		if plain(c) {
			out.WriteByte(c)
		} else {
			out.Write([]byte{'%', hex[c>>4], hex[c&15]})
		}
	}
	if r.Marker == "" || !strings.Contains(out.String(), r.Marker) {
		return out.String()
	}
	return strings.ReplaceAll(out.String(), r.Marker, strings.TrimSuffix(r.Marker, "-")+"%2D")
}
