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
	topic, key string
	ids        []int64
	after      int64
	ttl        time.Duration
}

// needs names the parts of a target that a request must have. Without them
// most calls would reach more than the operator meant.
type needs int

const (
	needsTopic needs = 1 << iota
	needsIDs
	needsTTL
)

func parseTarget(form url.Values, needed needs) (target, error) {
	t := target{topic: form.Get("topic"), key: form.Get("key")}
	if text := t.topic + " " + t.key; !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return t, badRequest("A topic or key must be UTF-8, with no NUL.")
	}
	for _, text := range form["id"] {
		id, err := parseID(text)
		if err != nil {
			return t, err
		}
		t.ids = append(t.ids, id)
	}
	var err error
	if form.Has("after") {
		t.after, err = parseID(form.Get("after"))
	}
	switch {
	case err != nil:
	case needed&needsTopic != 0 && t.topic == "":
		err = badRequest("The request names no topic.")
	case needed&needsIDs != 0 && len(t.ids) == 0:
		err = badRequest("No message was selected.")
	case needed&needsTTL != 0:
		t.ttl, err = parseTTL(form.Get("ttl"))
	}
	return t, err
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id < 1 {
		return 0, badRequest(fmt.Sprintf("%q is not a message id.", text))
	}
	return id, nil
}

// parseTTL returns what SetExpiration takes: negative for never, 0 for the default.
func parseTTL(text string) (time.Duration, error) {
	switch text = strings.TrimSpace(text); text {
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

func (t target) deadFilter() pgoutbox.DeadFilter {
	return pgoutbox.DeadFilter{Topic: t.topic, Key: t.key, IDs: t.ids}
}
