// Package pattern is the way to name many topics at once, such as "tenant.*". A star
// matches any run of characters, also none. Nothing else is special, and there is no escape.
//
// Go and SQL both decide what a pattern covers, so [Pattern.Match] and [Pattern.Like]
// must always agree.
package pattern

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

const star = "*"

// Pattern is a checked pattern. It can be compared, and be a map's key. The zero
// value matches no topic.
type Pattern struct{ text string }

// Parse checks text as it would a topic's name. The error is an ErrInvalidTopic.
func Parse(text string) (Pattern, error) {
	if err := limits.CheckTopic(text); err != nil {
		return Pattern{}, err
	}
	return Pattern{text}, nil
}

// String returns the text that was parsed.
func (p Pattern) String() string { return p.text }

// Prefix returns the text before the first star, which every match begins with.
func (p Pattern) Prefix() string {
	prefix, _, _ := strings.Cut(p.text, star)
	return prefix
}

// Match reports whether the pattern covers the whole of topic.
func (p Pattern) Match(topic string) bool {
	prefix, rest, starred := strings.Cut(p.text, star)
	if !starred {
		return topic == p.text
	}
	topic, found := strings.CutPrefix(topic, prefix)
	for found {
		var part string
		if part, rest, starred = strings.Cut(rest, star); !starred {
			return strings.HasSuffix(topic, part)
		}
		// The earliest place for a part leaves the most for those after it, so no other is tried.
		_, topic, found = strings.Cut(topic, part)
	}
	return false
}

// Overlaps reports whether some topic matches both patterns.
func (p Pattern) Overlaps(other Pattern) bool {
	if !strings.Contains(p.text, star) || !strings.Contains(other.text, star) {
		return p.Match(other.text) || other.Match(p.text)
	}
	// Each one's stars can take in all that the other has in its middle, so only the ends count.
	suffix := func(p Pattern) string { return p.text[strings.LastIndex(p.text, star)+1:] }
	return (strings.HasPrefix(p.Prefix(), other.Prefix()) || strings.HasPrefix(other.Prefix(), p.Prefix())) &&
		(strings.HasSuffix(suffix(p), suffix(other)) || strings.HasSuffix(suffix(other), suffix(p)))
}

var toLike = strings.NewReplacer(star, `%`, `%`, `\%`, `_`, `\_`, `\`, `\\`)

// Like returns the pattern for SQL's LIKE, with its default escape character.
func (p Pattern) Like() string { return toLike.Replace(p.text) }

// Beats reports whether p gets a topic that both patterns match. The one with more
// characters does, then the one with fewer stars, and then the one that sorts first.
func (p Pattern) Beats(other Pattern) bool {
	return cmp.Or(
		cmp.Compare(utf8.RuneCountInString(other.text), utf8.RuneCountInString(p.text)),
		cmp.Compare(strings.Count(p.text, star), strings.Count(other.text, star)),
		cmp.Compare(p.text, other.text),
	) < 0
}
