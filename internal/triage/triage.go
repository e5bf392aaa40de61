// Package triage puts many topics in the order that an operator should look at them, and
// picks some by name or state. The command and the dashboard share it, so that their lists
// agree. It goes only by the findings that the library has made. It has no state and no locks.
package triage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
)

// States lists every state, the worst first.
func States() []pgoutbox.TopicState {
	states := make([]pgoutbox.TopicState, len(diagnosis.States))
	for i, state := range diagnosis.States {
		states[i] = pgoutbox.TopicState(state)
	}
	return states
}

// Label returns a state as a person would write it, such as "No consumer".
func Label(state pgoutbox.TopicState) string {
	words := strings.ReplaceAll(string(state), "_", " ")
	return strings.ToUpper(words[:1]) + words[1:]
}

// ParseState reads a state or its label, in any case, with spaces or hyphens for underscores.
func ParseState(text string) (pgoutbox.TopicState, error) {
	state := diagnosis.State(strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(strings.TrimSpace(text))))
	if !slices.Contains(diagnosis.States, state) {
		return "", fmt.Errorf("%q is not a state: the states are %s", text, strings.Trim(fmt.Sprint(diagnosis.States), "[]"))
	}
	return pgoutbox.TopicState(state), nil
}

// CompareFindings orders findings, the worst first.
func CompareFindings(a, b pgoutbox.Finding) int {
	return diagnosis.Compare(
		diagnosis.Finding{State: diagnosis.State(a.State), Severity: diagnosis.Severity(a.Severity)},
		diagnosis.Finding{State: diagnosis.State(b.State), Severity: diagnosis.Severity(b.Severity)})
}

// Filter picks topics. They must match every field that is set.
type Filter struct {
	// Name is a part of the name, in any case. A "*" in it stands for any run of characters.
	Name string
	// States picks the topics that have a finding of any of these, even if it is not their worst.
	States []pgoutbox.TopicState
	// Problems picks the topics with a warning, or worse.
	Problems bool
}

// Matches reports whether the filter picks t.
func (f Filter) Matches(t pgoutbox.TopicStats) bool {
	rest := strings.ToLower(t.Topic)
	for part := range strings.SplitSeq(strings.ToLower(strings.TrimSpace(f.Name)), "*") {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			return false
		}
	}
	hasState := func(found pgoutbox.Finding) bool { return slices.Contains(f.States, found.State) }
	return (len(f.States) == 0 || slices.ContainsFunc(t.Findings, hasState)) && (!f.Problems || t.Findings[0].Severity > pgoutbox.SeverityOK)
}

// WorstFirst returns a new list of the topics that the filter picks. Among problems of one
// kind, the topic with more messages held up comes first. The others are in order of name.
func WorstFirst(topics []pgoutbox.TopicStats, f Filter) []pgoutbox.TopicStats {
	picked := slices.DeleteFunc(slices.Clone(topics), func(t pgoutbox.TopicStats) bool { return !f.Matches(t) })
	slices.SortFunc(picked, func(a, b pgoutbox.TopicStats) int {
		return cmp.Or(CompareFindings(a.Findings[0], b.Findings[0]), cmp.Compare(heldUp(b), heldUp(a)), cmp.Compare(a.Topic, b.Topic))
	})
	return picked
}

// heldUp counts the messages that a topic's problems keep from their destination. For a topic with
// none it is 0, so that healthy topics do not change places with every reading.
func heldUp(t pgoutbox.TopicStats) int64 {
	switch worst := t.Findings[0]; {
	case worst.Severity == pgoutbox.SeverityOK:
		return 0
	case worst.State == pgoutbox.TopicDeadLetters:
		return t.Dead.N
	default:
		return t.Ready.N + t.Retrying.N + t.HeldBack.N + t.Dead.N
	}
}

// IsUnknown reports whether a topic has no message, setting or consumer of its own, as when its name is
// mistyped. A topic needs no declaration, so every name has statistics, but only a known one is in the
// list of all. That list may be some seconds old, so the topic's own counts are asked too.
//
// Reading every topic takes far longer than reading one. With a nil list it says whether that is needed.
func IsUnknown(t pgoutbox.TopicStats, all []pgoutbox.TopicStats) bool {
	return t.Ready.N+t.Delayed.N+t.Retrying.N+t.HeldBack.N+t.Dead.N == 0 && !t.Paused && !t.Exclusive &&
		!slices.ContainsFunc(all, func(listed pgoutbox.TopicStats) bool { return listed.Topic == t.Topic })
}
