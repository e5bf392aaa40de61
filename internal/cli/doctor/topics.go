package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/remedy"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

const errorWidth = 120

// topics reports the problems in the library's diagnosis, the worst first.
func (e *exam) topics(ctx context.Context) ([]Finding, error) {
	if !e.schemaUsable {
		return []Finding{skipped("The schema cannot be read.", "")}, nil
	}
	var stats []pgoutbox.TopicStats
	err := e.withClient(ctx, func(client *pgoutbox.Client) (err error) {
		stats, err = client.Stats(ctx)
		return err
	})
	if denied(err) {
		return []Finding{skipped("This role may not read the topics.", "")}, nil
	}

	type problem struct {
		found   pgoutbox.Finding
		finding Finding
	}
	var problems []problem
	for _, s := range triage.WorstFirst(stats, triage.Filter{Problems: true}) {
		for _, found := range s.Findings {
			if found.Severity > pgoutbox.SeverityOK {
				problems = append(problems, problem{found, e.ofTopic(s, found)})
			}
		}
	}
	// A topic's lesser problems go among the others of their kind.
	slices.SortStableFunc(problems, func(a, b problem) int {
		// "failure" sorts before "warning".
		return cmp.Or(cmp.Compare(a.finding.Level, b.finding.Level), triage.CompareFindings(a.found, b.found))
	})
	findings := make([]Finding, len(problems))
	for i, p := range problems {
		findings[i] = p.finding
	}
	return findings, err
}

// ofTopic puts one of the library's findings in the doctor's form.
func (e *exam) ofTopic(s pgoutbox.TopicStats, found pgoutbox.Finding) Finding {
	f := Finding{
		Level: Warning, Topic: s.Topic, State: found.State, Since: found.Since, Fix: found.Advice,
		Summary: fmt.Sprintf("Topic %q: %s. %s", s.Topic, report.StateAndAge(found, s.At), found.Summary),
		listAll: e.command("stats --state " + string(found.State)),
	}
	// Trouble that is younger than the limit may only be a deploy under way.
	if found.Severity >= pgoutbox.SeverityCritical && !found.Since.IsZero() && s.At.Sub(found.Since) > e.MaxAge {
		f.Level = Failure
	}
	if found.Cause != "" {
		f.Summary += " Cause: " + terminal.Excerpt(found.Cause, errorWidth)
	}
	for _, step := range (remedy.Outbox{Schema: e.Schema}).Steps(s, found.State) {
		f.Fix += "\n" + step.String()
	}
	return f
}
