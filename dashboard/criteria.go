package dashboard

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// kind is a way to pick messages. It is also the name of its field in an address.
type kind string

const (
	byEvent  kind = "event"
	byKey    kind = "key"
	byHeader kind = "header"
	byError  kind = "error"
)

var kinds = []kind{byEvent, byKey, byHeader, byError}

// Label returns the kind as a page names it.
func (k kind) Label() string {
	return map[kind]string{byEvent: "Event id", byKey: "Key", byHeader: "Header", byError: "Error text"}[k]
}

// criteria pick messages, which must match each that is set.
type criteria struct {
	event uuid.UUID
	key   string
	// header is NAME=VALUE.
	header    string
	errorText string
}

// set reads one criterion.
func (c *criteria) set(k kind, text string) error {
	if err := checkText(text); err != nil {
		return err
	}
	switch k {
	case byEvent:
		id, err := uuid.Parse(strings.Trim(strings.Join(strings.Fields(text), ""), wrapping))
		if err != nil || id == uuid.Nil {
			return badRequest(fmt.Sprintf("%q is not an event id. One has 32 hex digits, as in 0198c2f4-7b1e-7c3a-9d52-4e8f6a1b2c3d.", excerpt(text)))
		}
		c.event = id
	case byKey:
		c.key = text
	case byHeader:
		if strings.Index(text, "=") < 1 {
			return badRequest(fmt.Sprintf("%q is not a header. Write it as NAME=VALUE.", excerpt(text)))
		}
		c.header = text
	case byError:
		// The library ignores space around it, so space alone would match every message.
		c.errorText = strings.TrimSpace(text)
	}
	return nil
}

// wrapping is what comes along when an id is copied from JSON, a log or a chat.
const wrapping = "\"'`“”‘’{}[]()<>,;."

// text returns one criterion as set reads it, or "" if it is not set.
func (c criteria) text(k kind) string {
	switch {
	case k == byKey:
		return c.key
	case k == byHeader:
		return c.header
	case k == byError:
		return c.errorText
	case c.event != uuid.Nil:
		return c.event.String()
	default:
		return ""
	}
}

func (c criteria) headers() map[string]string {
	if name, value, ok := strings.Cut(c.header, "="); ok {
		return map[string]string{name: value}
	}
	return nil
}

func (c criteria) canReplay() bool {
	return (c.event != uuid.Nil || c.key != "") && c.header == "" && c.errorText == ""
}

// canErase says that the criteria name whose messages they are. An error's text alone does not.
func (c criteria) canErase() bool { return c.event != uuid.Nil || c.key != "" || c.header != "" }

// term is one criterion, for showing.
type term struct {
	Kind kind
	Text string
}

func (c criteria) terms() (set []term) {
	for _, k := range kinds {
		if text := c.text(k); text != "" {
			set = append(set, term{k, text})
		}
	}
	return set
}

// meanings returns what the text in a search box may mean, the likeliest first. It can mean
// several things, since a key can look like anything, an event id included. With a kind,
// it returns only meanings of that kind. If it has none, the error says why.
func meanings(typed string, only kind) (all []criteria, err error) {
	const longestKey = 1024
	text := strings.TrimSpace(typed)
	add := func(k kind, text string) {
		var c criteria
		if only != "" && only != k || only == "" && k == byKey && len(text) > longestKey {
			return
		}
		if err = c.set(k, text); err == nil && c != (criteria{}) && !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	add(byEvent, text)
	name, value, _ := strings.Cut(text, "=")
	add(byHeader, text)
	if strings.Contains(text, "=") {
		add(byHeader, strings.TrimSpace(name)+"="+strings.TrimSpace(value))
	}
	add(byKey, text)
	add(byKey, strings.Trim(text, `"'`))
	add(byKey, typed) // The space around it may be part of the key.
	add(byError, text)
	if len(all) > 0 {
		return all, nil
	}
	return nil, err
}

// nearlyAnID matches what begins as an event id does, or is mostly made like one.
var nearlyAnID = regexp.MustCompile(`^(?i:[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-z-]{0,30}|[0-9a-z]{6,9}(-[0-9a-z]{3,5}){3}-[0-9a-z]{10,14}|[0-9a-f]{30,34})$`)

// checkIfMeantAsID returns an error if the text looks like an event id that was cut short or mistyped.
func checkIfMeantAsID(typed string) error {
	if text := strings.Trim(strings.TrimSpace(typed), wrapping); nearlyAnID.MatchString(text) {
		return new(criteria).set(byEvent, text)
	}
	return nil
}
