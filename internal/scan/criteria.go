package scan

import (
	"cmp"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// State is the root package's MessageState. The query Scan returns these strings.
type State = string

// The states of messages that are no longer pending.
const (
	Dead     State = "dead"
	Archived State = "archived"
)

// States lists every state.
var States = []State{"ready", "delayed", "retrying", "held back", Dead, Archived}

// Criteria pick messages, which must match every field that is set.
type Criteria struct {
	Topic   string
	EventID uuid.UUID
	Key     string
	Headers map[string]string
	// Error is a part of the last error's text, in any case. Space around it is ignored.
	Error string
	// States, if not nil, leaves out all others.
	States []State
	// IDs, if not nil, leaves out all other dead letters.
	IDs []int64
	// Since and Before bound the time of death or of delivery. A zero time is no bound.
	Since, Before time.Time
}

// Check refuses what no message can have. filter is the name of the user's type.
func (c Criteria) Check(filter string) error {
	var topicErr, headersErr error
	if c.Topic != "" {
		topicErr = limits.CheckTopic(c.Topic)
	}
	if _, ok := c.Headers[""]; ok {
		headersErr = errs.Option(filter+".Headers", "a header has an empty name")
	}
	return cmp.Or(topicErr, errs.Option(filter+".Key", limits.TextProblem("key", c.Key, limits.Key)), headersErr)
}

// ByContent reports whether the criteria ask for something that a message has in it,
// and not only for where it is.
func (c Criteria) ByContent() bool {
	return c.EventID != uuid.Nil || c.Key != "" || len(c.Headers) > 0 || c.errorText() != ""
}

func (c Criteria) errorText() string { return strings.TrimSpace(c.Error) }

// foldCase returns text in lower case. For its letters beyond ASCII, it also returns
// their other cases, and in the same order what each of those is in the result.
func foldCase(text string) (lower, otherCases, ownCases string) {
	lower = strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
	for _, r := range text + lower {
		if r <= unicode.MaxASCII {
			continue
		}
		own := unicode.ToLower(unicode.ToUpper(r))
		for _, other := range []rune{r, unicode.SimpleFold(r), unicode.SimpleFold(unicode.SimpleFold(r))} {
			if other != own && !strings.ContainsRune(otherCases, other) {
				otherCases, ownCases = otherCases+string(other), ownCases+string(own)
			}
		}
	}
	return lower, otherCases, ownCases
}
