package triage_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

var (
	failing     = pgoutbox.Finding{State: pgoutbox.TopicFailing, Severity: pgoutbox.SeverityCritical}
	paused      = pgoutbox.Finding{State: pgoutbox.TopicPaused, Severity: pgoutbox.SeverityWarning}
	dead        = pgoutbox.Finding{State: pgoutbox.TopicDeadLetters, Severity: pgoutbox.SeverityWarning}
	briefSnooze = pgoutbox.Finding{State: pgoutbox.TopicSnoozed}
	healthy     = pgoutbox.Finding{State: pgoutbox.TopicHealthy}
)

func topic(name string, ready, dead int64, findings ...pgoutbox.Finding) pgoutbox.TopicStats {
	return pgoutbox.TopicStats{Topic: name, Ready: pgoutbox.Count{N: ready}, Dead: pgoutbox.Count{N: dead}, Findings: findings}
}

func names(topics []pgoutbox.TopicStats) string {
	var all []string
	for _, t := range topics {
		all = append(all, t.Topic)
	}
	return strings.Join(all, " ")
}

func TestWorstFirstSortsAndFilters(t *testing.T) {
	topics := []pgoutbox.TopicStats{
		topic("a.quiet", 0, 0, healthy), topic("b.busy", 999, 0, healthy), topic("c.Snoozed", 0, 0, briefSnooze),
		topic("d.dead", 999, 1, dead), topic("e.deader", 0, 2, dead),
		topic("f.paused", 1, 0, paused), topic("g.paused", 900, 0, paused), topic("h.down", 0, 3, failing, dead),
	}
	before := names(topics)
	for want, filter := range map[string]triage.Filter{
		"h.down g.paused f.paused e.deader d.dead c.Snoozed a.quiet b.busy": {},

		"h.down g.paused f.paused e.deader d.dead": {Problems: true},
		"h.down e.deader d.dead":                   {States: []pgoutbox.TopicState{pgoutbox.TopicDeadLetters}},
		"h.down c.Snoozed":                         {States: []pgoutbox.TopicState{pgoutbox.TopicSnoozed, pgoutbox.TopicFailing}},
		"c.Snoozed":                                {Name: " sNOO "},
		"e.deader":                                 {Name: "de*er"},
		"g.paused f.paused":                        {Name: "us", Problems: true},
		"":                                         {Name: "er*de"},
	} {
		if got := names(triage.WorstFirst(topics, filter)); got != want {
			t.Errorf("%+v picks %q, want %q", filter, got, want)
		}
	}
	if got := names(topics); got != before {
		t.Errorf("the caller's list became %q", got)
	}
}

func TestAStateIsReadFromItsNameOrItsLabel(t *testing.T) {
	for _, state := range triage.States() {
		for _, text := range []string{string(state), triage.Label(state), " " + strings.ToUpper(strings.ReplaceAll(string(state), "_", "-")) + " "} {
			if got, err := triage.ParseState(text); got != state || err != nil {
				t.Errorf("%q was read as %q, %v", text, got, err)
			}
		}
	}
	if !slices.Contains(triage.States(), pgoutbox.TopicNoConsumer) || triage.Label(pgoutbox.TopicNoConsumer) != "No consumer" {
		t.Errorf("the states are %q", triage.States())
	}
	for _, text := range []string{"", "broken"} {
		if _, err := triage.ParseState(text); err == nil || !strings.Contains(err.Error(), "no_consumer") {
			t.Errorf("%q: got %v, want an error that lists the states", text, err)
		}
	}
}
