package doctor

import (
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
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
	Fix     string `json:"fix,omitempty"`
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
	for _, f := range r.Findings {
		level := string(f.Level)
		if f.Level == Warning || f.Level == Failure {
			level = strings.ToUpper(level)
		}
		table.Row(level, f.Check, f.Summary)
		if f.Fix != "" {
			table.Row("", "", "Fix: "+f.Fix)
		}
	}
	return table.String()
}
