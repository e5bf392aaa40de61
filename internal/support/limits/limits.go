// Package limits says how large the things that users give us may be, and
// checks them. Input is checked in Go, before any statement is sent, because a
// statement that PostgreSQL refuses would abort the user's transaction.
//
// The SQL function add_message applies the same limits, so they change together.
// The package has no state and no locks.
package limits

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// The limits, in bytes.
const (
	Topic = 255
	// Key is for ordering keys, dedup keys and replace keys alike.
	Key = 1024
	// Headers is for all of a message's names and values together.
	Headers = 64 << 10
	// DefaultPayload applies unless the user sets a limit, which may be up to LargestPayload.
	DefaultPayload = 64 << 20
	LargestPayload = 256 << 20
)

// CheckTopic returns an [errs.ErrInvalidTopic] for a name that cannot be stored.
func CheckTopic(topic string) error {
	if problem := TopicProblem(topic); problem != "" {
		return fmt.Errorf("pgoutbox: %w %.*q: %s", errs.ErrInvalidTopic, Topic, topic, problem)
	}
	return nil
}

// TopicProblem says why a topic's name cannot be stored, or returns "".
func TopicProblem(topic string) string {
	if topic == "" {
		return "the topic must not be empty"
	}
	return TextProblem("topic", topic, Topic)
}

// TextProblem says why PostgreSQL could not store and index text, or returns "".
func TextProblem(what, text string, limit int) string {
	switch {
	case len(text) > limit:
		return fmt.Sprintf("the %s is %d bytes, over the limit of %d", what, len(text), limit)
	case !utf8.ValidString(text):
		return fmt.Sprintf("the %s is not valid UTF-8", what)
	case strings.IndexByte(text, 0) >= 0:
		return fmt.Sprintf("the %s contains a NUL byte", what)
	}
	return ""
}

// AtLeast returns an [errs.ErrInvalidOption] if an option's value is below least.
func AtLeast[T cmp.Ordered](option string, value, least T) error {
	if value < least {
		return errs.Option(option, fmt.Sprintf("%v is below the minimum of %v", value, least))
	}
	return nil
}
