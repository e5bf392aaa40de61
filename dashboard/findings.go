package dashboard

import (
	"slices"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// tone is a style's name as well.
type tone string

const (
	toneBad  tone = "bad"
	toneWarn tone = "warn"
	toneGood tone = "good"
	toneIdle tone = "idle"
)

func toneOf(f pgoutbox.Finding) tone {
	switch {
	case f.Severity >= pgoutbox.SeverityCritical:
		return toneBad
	case f.Severity == pgoutbox.SeverityWarning:
		return toneWarn
	case f.State == pgoutbox.TopicHealthy:
		return toneGood
	default:
		return toneIdle
	}
}

// finding is one of the library's findings, ready to show.
type finding struct {
	pgoutbox.Finding
	Topic, Label string
	Tone         tone
	Began        moment
	// Link leads to where it can be mended.
	Link string
}

func (f frame) finding(topic string, found pgoutbox.Finding) finding {
	page := "topic"
	if found.State == pgoutbox.TopicDeadLetters {
		page = "dead"
	}
	return finding{found, topic, triage.Label(found.State), toneOf(found), f.At(found.Since), link(page, "topic", topic)}
}

// findingIn returns the topic's worst finding of any of the states.
func findingIn(t pgoutbox.TopicStats, states ...pgoutbox.TopicState) (pgoutbox.Finding, bool) {
	for _, found := range t.Findings {
		if slices.Contains(states, found.State) {
			return found, true
		}
	}
	return pgoutbox.Finding{}, false
}

// group is the problems of one state and severity, across topics.
type group struct {
	// Shown has the first of them, and More counts the others.
	Shown []finding
	More  int64
	// All leads to the topics with this state.
	All string
}

// groupProblems must be given the worst topics first. It returns the worst kind of problem
// first. With more than a screenful it shows one of each kind, so that no kind buries another.
func (f frame) groupProblems(topics []pgoutbox.TopicStats) []group {
	const screenful = 5
	var groups []group
	var problems int
	for _, t := range topics {
		for _, found := range t.Findings {
			if found.Severity == pgoutbox.SeverityOK {
				continue
			}
			problems++
			at, known := slices.BinarySearchFunc(groups, found, func(g group, found pgoutbox.Finding) int {
				return triage.CompareFindings(g.Shown[0].Finding, found)
			})
			if !known {
				groups = slices.Insert(groups, at, group{All: link("", "state", string(found.State))})
			}
			if g := &groups[at]; !known || problems <= screenful {
				g.Shown = append(g.Shown, f.finding(t.Topic, found))
			} else {
				g.More++
			}
		}
	}
	if problems > screenful {
		for i, g := range groups {
			groups[i].Shown, groups[i].More = g.Shown[:1], g.More+int64(len(g.Shown)-1)
		}
	}
	return groups
}
