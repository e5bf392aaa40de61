package doctor

import (
	"fmt"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// Level says how much a finding matters.
type Level string

// The levels of a finding.
const (
	OK Level = "ok"
	// Skipped is a check that could not see all it needs.
	Skipped Level = "skipped"
	// Warning is something that slows the outbox, or that a person should look at.
	Warning Level = "warning"
	// Failure is something that stops delivery.
	Failure Level = "failure"
)

// Finding is one thing that a check found.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	// Fix may have several lines.
	Fix string `json:"fix,omitempty"`
	// These are set if it is about one topic.
	Topic string              `json:"topic,omitempty"`
	State pgoutbox.TopicState `json:"state,omitempty"`
	Since time.Time           `json:"since,omitzero"`

	// listAll is the command that lists every topic in that state.
	listAll string
}

func warning(summary, fix string) Finding { return Finding{Level: Warning, Summary: summary, Fix: fix} }
func failure(summary, fix string) Finding { return Finding{Level: Failure, Summary: summary, Fix: fix} }
func skipped(summary, fix string) Finding { return Finding{Level: Skipped, Summary: summary, Fix: fix} }

// Report holds at least one finding for each check.
type Report struct {
	Findings []Finding `json:"findings"`
	Failures int64     `json:"failures"`
	Warnings int64     `json:"warnings"`
}

func (r *Report) add(check string, findings []Finding) {
	for _, f := range findings {
		f.Check = check
		r.Findings = append(r.Findings, f)
		switch f.Level {
		case Failure:
			r.Failures++
		case Warning:
			r.Warnings++
		}
	}
}

// Tally counts the failures and warnings, in words.
func (r Report) Tally() string {
	return terminal.Plural(r.Failures, "failure") + " and " + terminal.Plural(r.Warnings, "warning")
}

// String returns a line for each finding, with its fix below it.
func (r Report) String() string {
	var table terminal.Table
	for _, f := range folded(r.Findings) {
		level := string(f.Level)
		if f.Level == Warning || f.Level == Failure {
			level = strings.ToUpper(level)
		}
		table.Row(level, f.Check, f.Summary)
		if f.Fix != "" {
			for line := range strings.SplitSeq("Fix: "+strings.ReplaceAll(f.Fix, "\n", "\n     "), "\n") {
				table.Row("", "", line)
			}
		}
	}
	return table.String()
}

// mostAlike is how many topics with the same problem are spelled out for a person. The JSON has them all.
const mostAlike = 3

// folded replaces the end of each long run of topics that have the same problem with a count.
func folded(findings []Finding) (shown []Finding) {
	for len(findings) > 0 {
		first, alike := findings[0], 1
		for first.State != "" && alike < len(findings) && findings[alike].State == first.State && findings[alike].Level == first.Level {
			alike++
		}
		shown = append(shown, findings[:min(alike, mostAlike)]...)
		if alike > mostAlike {
			shown = append(shown, Finding{
				Check: first.Check, Level: first.Level, Fix: "To list them: " + first.listAll,
				Summary: fmt.Sprintf("And %s: %s.", terminal.Plural(int64(alike-mostAlike), "more topic"), strings.ToLower(triage.Label(first.State))),
			})
		}
		findings = findings[alike:]
	}
	return shown
}
