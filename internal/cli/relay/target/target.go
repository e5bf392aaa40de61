// Package target reads a route's target, such as "events.{header.type}", and fills it in
// for each message.
//
// The operator writes the template, but keys and headers often hold what end users typed.
// So each value is escaped for the [Place] that it goes to, and two values never come out
// the same. Where the place has no way to escape a value, its message fails.
package target

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pgoutbox/pgoutbox"
)

// source is where the text of one part of a template comes from.
type source int

const (
	literal source = iota
	topic
	key
	header
)

type part struct {
	source source
	text   string // the literal text, or the header's name
}

// Template is a parsed target. It is safe for concurrent use.
type Template struct {
	place Place
	parts []part
}

// braces matches an escaped brace, a placeholder, or a brace that is neither.
var braces = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

// Like all of the config's errors, this does not quote the value: a webhook's path may be a secret.
var errPlaceholder = errors.New(`want {topic}, {key} or {header.NAME} between braces; write "{{" and "}}" for plain ones`)

// Parse reads a template for the place.
func Parse(text string, place Place) (*Template, error) {
	if text == "" {
		return nil, errors.New("has no value")
	}
	t, done := &Template{place: place}, 0
	for _, at := range braces.FindAllStringIndex(text, -1) {
		next, err := parseBraces(text[at[0]:at[1]])
		if err != nil {
			return nil, err
		}
		if at[0] > done {
			t.parts = append(t.parts, part{literal, text[done:at[0]]})
		}
		t.parts, done = append(t.parts, next), at[1]
	}
	if done < len(text) {
		t.parts = append(t.parts, part{literal, text[done:]})
	}
	return t, nil
}

func parseBraces(text string) (part, error) {
	if text == "{{" || text == "}}" {
		return part{literal, text[:1]}, nil
	}
	switch inside := strings.TrimSpace(strings.Trim(text, "{}")); inside {
	case "topic":
		return part{source: topic}, nil
	case "key":
		return part{source: key}, nil
	default:
		if name, ok := strings.CutPrefix(inside, "header."); ok && name != "" {
			return part{header, strings.TrimSpace(name)}, nil
		}
		return part{}, errPlaceholder
	}
}

// Fill returns the target of a message. Its error is [pgoutbox.Permanent], since a
// message never changes.
func (t *Template) Fill(msg *pgoutbox.Message) (string, error) {
	var out strings.Builder
	for i, p := range t.parts {
		value := p.of(msg)
		if value == "" {
			return "", pgoutbox.Permanent(fmt.Errorf("the route's target needs %s, and the message has none", p))
		}
		if p.source != literal {
			var err error
			// A topic's dots are the operator's own, like those of the template.
			if value, err = t.place.escape(value, p.source == topic || i == len(t.parts)-1); err != nil {
				return "", pgoutbox.Permanent(fmt.Errorf("the route's target cannot take %s: %w", p, err))
			}
		}
		out.WriteString(value)
	}
	return out.String(), nil
}

// Example returns the target with topicName for {topic}, and a harmless letter for each
// other placeholder. If a destination refuses that, it would refuse every message.
func (t *Template) Example(topicName string) string {
	var out strings.Builder
	for _, p := range t.parts {
		switch p.source {
		case literal:
			out.WriteString(p.text)
		case topic:
			escaped, err := t.place.escape(topicName, true)
			if err != nil {
				escaped = topicName
			}
			out.WriteString(escaped)
		case key, header:
			out.WriteString("x")
		}
	}
	return out.String()
}

// IsFixed reports whether the template has no placeholder.
func (t *Template) IsFixed() bool {
	for _, p := range t.parts {
		if p.source != literal {
			return false
		}
	}
	return true
}

func (p part) of(msg *pgoutbox.Message) string {
	switch p.source {
	case topic:
		return msg.Topic
	case key:
		return msg.Key
	case header:
		return msg.Headers[p.text]
	default:
		return p.text
	}
}

// String names a placeholder in an error.
func (p part) String() string {
	switch p.source {
	case key:
		return "a key"
	case header:
		return fmt.Sprintf("the header %q", p.text)
	default:
		return "the topic"
	}
}
