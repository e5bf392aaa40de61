// Package headers packs a message's headers for storage: names and values in
// turn, each after its length as 4 bytes, big-endian. Any bytes survive it.
//
// Invariant: this is a stored format, which the SQL function add_message writes
// too, so it never changes. The package has no state and no locks.
package headers

import (
	"encoding/binary"
	"strings"
)

// Encode packs h. It returns nil for no headers.
func Encode(h map[string]string) []byte {
	if len(h) == 0 {
		return nil
	}
	packed := make([]byte, 0, Size(h)+8*len(h))
	for name, value := range h {
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(name))), name...)
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(value))), value...)
	}
	return packed
}

// Decode unpacks headers, or returns nil for none. It stops at a pair that is
// cut short, so that a row edited by hand cannot block its topic.
func Decode(packed []byte) map[string]string {
	var h map[string]string
	for rest := string(packed); ; {
		name, afterName, ok := field(rest)
		if !ok {
			return h
		}
		value, afterValue, ok := field(afterName)
		if !ok {
			return h
		}
		if h == nil {
			h = map[string]string{}
		}
		h[name], rest = value, afterValue
	}
}

// field cuts one name or value off the front of s.
func field(s string) (value, rest string, ok bool) {
	if len(s) < 4 {
		return "", "", false
	}
	n, s := binary.BigEndian.Uint32([]byte(s[:4])), s[4:]
	if uint64(n) > uint64(len(s)) {
		return "", "", false
	}
	return s[:n], s[n:], true
}

// Size is the total length of the names and values.
func Size(h map[string]string) int {
	size := 0
	for name, value := range h {
		size += len(name) + len(value)
	}
	return size
}

// LikePatterns returns a pattern for PostgreSQL's LIKE for each of the headers. Packed headers that
// have it match its pattern. So do those with the same bytes inside a value, which [Has] tells apart.
func LikePatterns(h map[string]string) [][]byte {
	patterns := make([][]byte, 0, len(h))
	for name, value := range h {
		pair := string(Encode(map[string]string{name: value}))
		patterns = append(patterns, []byte("%"+likeEscaper.Replace(pair)+"%"))
	}
	return patterns
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// Has reports whether the packed headers have each of the wanted ones, with exactly its value.
func Has(packed []byte, wanted map[string]string) bool {
	h := Decode(packed)
	for name, value := range wanted {
		if got, ok := h[name]; !ok || got != value {
			return false
		}
	}
	return true
}
