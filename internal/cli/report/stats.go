// Package report shapes what the operator commands print. Each type is both
// the JSON that scripts read and, through String, the text that people read, so
// the two cannot drift apart.
//
// Scripts depend on the JSON, so a field may be added but not renamed or removed.
// The text may shorten a payload or an error to fit a screen, and the JSON does
// not. Nothing here reads the database: the command fetches, and this package lays out.
package report

import (
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/remedy"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// The columns that long text may take in a table.
const (
	keyWidth     = 40
	errorWidth   = 60
	payloadWidth = 48
)

// Stats is the state of some topics at one time.
type Stats struct {
	At     time.Time    `json:"at"`
	Topics []topicStats `json:"topics"`
	// Total counts the topics that were read, and Matched those that the filter picked, on all pages.
	Total   int `json:"total"`
	Matched int `json:"matched"`
	// States counts the matched topics by their worst state.
	States map[pgoutbox.TopicState]int `json:"states"`
	// NextPage is 0 on the last page.
	NextPage int  `json:"next_page,omitempty"`
	Standby  bool `json:"standby"`

	view StatsView
}

// StatsView says which topics a report shows, and in what order.
type StatsView struct {
	Outbox remedy.Outbox
	Filter triage.Filter
	// ByName shows every topic in order of name, whatever the other fields say. Otherwise the worst are first.
	ByName bool
	// Limit is the size of a page, or 0 for no limit. Page counts from 1.
	Limit, Page int
}

type topicStats struct {
	Topic              string     `json:"topic"`
	Ready              int64      `json:"ready"`
	Delayed            int64      `json:"delayed"`
	Retrying           int64      `json:"retrying"`
	HeldBack           int64      `json:"held_back"`
	Dead               int64      `json:"dead"`
	Capped             []string   `json:"capped"`
	Expired            int64      `json:"expired"`
	OldestReadySeconds float64    `json:"oldest_ready_seconds"`
	TTLSeconds         float64    `json:"ttl_seconds"`
	Paused             bool       `json:"paused"`
	Exclusive          bool       `json:"exclusive"`
	Holder             *consumer  `json:"holder"`
	Consumers          []consumer `json:"consumers"`
	StuckKeys          []stuckKey `json:"stuck_keys"`

	// State and Severity are those of the first finding.
	State    pgoutbox.TopicState `json:"state"`
	Severity string              `json:"severity"`
	Findings []finding           `json:"findings"`
	Stuck    int64               `json:"stuck"`
	Snoozed  int64               `json:"snoozed"`
	Detached int64               `json:"detached"`

	source pgoutbox.TopicStats
}

type finding struct {
	State    pgoutbox.TopicState `json:"state"`
	Severity string              `json:"severity"`
	Since    time.Time           `json:"since,omitzero"`
	Summary  string              `json:"summary"`
	Cause    string              `json:"cause,omitempty"`
	Advice   string              `json:"advice,omitempty"`
	Steps    []remedy.Step       `json:"steps,omitempty"`
}

type consumer struct {
	Host         string    `json:"host"`
	PID          int       `json:"pid"`
	StartedAt    time.Time `json:"started_at"`
	SeenAt       time.Time `json:"seen_at"`
	LastError    string    `json:"last_error,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
}

// NewStats returns the report of stats. Ages count back from now, the database's time.
func NewStats(now time.Time, stats []pgoutbox.TopicStats, view StatsView) Stats {
	s := Stats{At: now, Total: len(stats), States: map[pgoutbox.TopicState]int{}, Standby: len(stats) > 0 && stats[0].Standby, view: view}
	if !view.ByName {
		stats = triage.WorstFirst(stats, view.Filter)
	}
	s.Matched = len(stats)
	for _, t := range stats {
		s.States[t.Findings[0].State]++
	}
	if view.Limit > 0 && !view.ByName {
		if stats = stats[s.skipped():]; len(stats) > view.Limit {
			stats, s.NextPage = stats[:view.Limit], view.Page+1
		}
	}
	s.Topics = convert(stats, s.newTopicStats)
	return s
}

// skipped counts the topics on earlier pages. The factors are bounded first, so that a huge one cannot overflow.
func (s Stats) skipped() int {
	return min(min(s.view.Page-1, s.Matched)*min(s.view.Limit, s.Matched), s.Matched)
}

func (s Stats) newTopicStats(from pgoutbox.TopicStats) topicStats {
	t := newCounts(from)
	t.Findings = convert(from.Findings, func(f pgoutbox.Finding) finding {
		return finding{f.State, f.Severity.String(), f.Since, f.Summary, f.Cause, f.Advice, s.view.Outbox.Steps(from, f.State)}
	})
	t.State, t.Severity = t.Findings[0].State, t.Findings[0].Severity
	return t
}

// newCounts returns all of a topic's report but its diagnosis.
func newCounts(s pgoutbox.TopicStats) topicStats {
	t := topicStats{
		Topic: s.Topic, Capped: []string{}, Expired: s.Expired, Paused: s.Paused, Exclusive: s.Exclusive,
		OldestReadySeconds: s.OldestReadyAge.Seconds(), TTLSeconds: s.TTL.Seconds(),
		Consumers: convert(s.Consumers, func(c pgoutbox.Consumer) consumer { return consumer(c) }),
		StuckKeys: convert(s.StuckKeys, newStuckKey),
		Holder:    (*consumer)(s.Holder),
		source:    s,
	}
	count := func(name string, c pgoutbox.Count) int64 {
		if c.Capped {
			t.Capped = append(t.Capped, name)
		}
		return c.N
	}
	t.Ready, t.Delayed, t.Retrying = count("ready", s.Ready), count("delayed", s.Delayed), count("retrying", s.Retrying)
	t.HeldBack, t.Dead = count("held_back", s.HeldBack), count("dead", s.Dead)
	t.Stuck, t.Snoozed, t.Detached = count("stuck", s.Stuck), count("snoozed", s.Snoozed), s.Detached
	return t
}
