package target

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

// Place is what a target names, which decides how values are escaped.
type Place int

const (
	// KafkaTopic has no escapes, so a value with any other character than Kafka's own is refused.
	KafkaTopic Place = iota
	// DottedName is a NATS subject or a RabbitMQ routing key: words between dots, which
	// subscribers match with wildcards.
	DottedName
	// Verbatim escapes nothing. A Redis key can hold any bytes.
	Verbatim
	// URLPath takes each value as one segment, or as part of one.
	URLPath
)

var kafkaCharacters = regexp.MustCompile(`^[A-Za-z0-9._-]*$`)

// escape makes a value safe for the place. mayAddWords is for a [DottedName].
func (p Place) escape(value string, mayAddWords bool) (string, error) {
	switch p {
	case KafkaTopic:
		if !kafkaCharacters.MatchString(value) {
			return "", fmt.Errorf(`%.80q has more than the letters, digits, ".", "_" and "-" of a Kafka topic`, value)
		}
		return value, nil
	case DottedName:
		return escapeWords(value, mayAddWords), nil
	case URLPath:
		return url.PathEscape(value), nil
	default:
		return value, nil
	}
}

// escapeWords percent-encodes wildcards, white space, and the "$" of a broker's own subjects.
//
// Event types such as "order.placed" should stay as they are, so a dot between two words is
// kept if mayAddWords is true. Anywhere but at the end of a target, an added word would shift
// those after it, and the message could reach another tenant's subscribers.
func escapeWords(value string, mayAddWords bool) string {
	var out strings.Builder
	for i, r := range value {
		plain := !strings.ContainsRune("%*>#$", r) && !unicode.IsSpace(r) && !unicode.IsControl(r)
		if r == '.' {
			plain = mayAddWords && i > 0 && i < len(value)-1 && value[i-1] != '.'
		}
		if plain {
			out.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}
