package dashboard

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// target is what a request is about.
type target struct {
	topic string
	criteria
	ids   []int64
	after int64
	ttl   time.Duration
	// until leaves out what died or was delivered later. A confirmation sets it, so that
	// the action takes no more than was counted.
	until time.Time
}

// needs names the parts of a target that a request must have. Without them
// most calls would reach more than the operator meant.
type needs int

const (
	needsTopic needs = 1 << iota
	needsIDs
	needsTTL
	needsFilter     // a topic, or any of the criteria
	needsKeyOrEvent // and no other criterion, which the action could not honor
	needsSubject    // an event id, a key or a header
)

var errNoTopic = badRequest("The request names no topic.")

func parseTarget(form url.Values, needed needs) (t target, err error) {
	if t, err = parseFilter(form); err != nil {
		return t, err
	}
	for _, text := range form["id"] {
		id, err := parseID(text)
		if err != nil {
			return t, err
		}
		t.ids = append(t.ids, id)
	}
	if form.Has("after") {
		if t.after, err = parseID(form.Get("after")); err != nil {
			return t, err
		}
	}
	if form.Has("until") {
		if t.until, err = time.Parse(time.RFC3339Nano, form.Get("until")); err != nil {
			return t, badRequest(fmt.Sprintf("%q is not a time.", form.Get("until")))
		}
	}
	switch {
	case needed&needsTopic != 0 && t.topic == "", needed&needsFilter != 0 && t.topic == "" && t.criteria == criteria{}:
		err = errNoTopic
	case needed&needsIDs != 0 && len(t.ids) == 0:
		err = badRequest("No message was selected.")
	case needed&needsKeyOrEvent != 0 && !t.canReplay():
		err = badRequest("A replay takes a key or an event id, and no header or error text.")
	case needed&needsSubject != 0 && !t.canErase():
		err = badRequest("The request names no event id, key or header.")
	case needed&needsTTL != 0:
		t.ttl, err = parseTTL(form.Get("ttl"))
	}
	return t, err
}

// parseFilter reads only the topic and the criteria.
func parseFilter(form url.Values) (t target, err error) {
	t.topic = form.Get("topic")
	if err = checkText(t.topic); err != nil {
		return t, err
	}
	for _, k := range kinds {
		if text := form.Get(string(k)); text != "" && err == nil {
			err = t.set(k, text)
		}
	}
	return t, err
}

func checkText(text string) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return badRequest("A topic, a key or a search must be UTF-8, with no NUL.")
	}
	return nil
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(text), "#"), 10, 64)
	if err != nil || id < 1 {
		return 0, badRequest(fmt.Sprintf("%q is not a message id.", text))
	}
	return id, nil
}

// parseTTL returns what SetExpiration takes: negative for never, 0 for the default.
func parseTTL(text string) (time.Duration, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "never":
		return -1, nil
	case "default":
		return 0, nil
	}
	ttl, err := humantext.ParseDuration(text)
	if err != nil {
		return 0, badRequest(fmt.Sprintf("%q is not a ttl. Give a duration such as 90m or 7d, or never, or default.", text))
	}
	return ttl, nil
}

// pairs returns the topic and the criteria as parseFilter reads them, for a link.
func (t target) pairs() []string {
	pairs := []string{"topic", t.topic}
	for _, k := range kinds {
		pairs = append(pairs, string(k), t.text(k))
	}
	return pairs
}

func (t target) deadFilter() pgoutbox.DeadFilter {
	return pgoutbox.DeadFilter{Topic: t.topic, Key: t.key, EventID: t.event, Headers: t.headers(), Error: t.errorText, IDs: t.ids, Before: t.until}
}

func (t target) findFilter() pgoutbox.FindFilter {
	return pgoutbox.FindFilter{Topic: t.topic, Key: t.key, EventID: t.event, Headers: t.headers(), Error: t.errorText}
}

func (t target) replayFilter() pgoutbox.ReplayFilter {
	return pgoutbox.ReplayFilter{Topic: t.topic, Key: t.key, EventID: t.event, To: t.until}
}
