package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// These keep the text of many topics to a screenful.
const (
	// mostExplained is how many problems are spelled out under one page of several.
	mostExplained = 3
	// mostKeysEach is how many stuck keys a topic lists when it is not the only one.
	mostKeysEach = 3
	causeWidth   = 160
)

const standbyNote = "This server is a standby. The figures are as old as its lag, and a consumer that has crashed counts as live until its session lapses.\n"

// String returns a table of the topics, and explains their problems. If there are no
// other pages, tables of their stuck keys and consumers follow.
func (s Stats) String() string {
	var note string
	if s.Standby {
		note = standbyNote
	}
	switch {
	case s.Total == 0:
		return "No topics.\n"
	case s.Matched == 0:
		return paragraphs(note, fmt.Sprintf("No topic matches, of %d.\n", s.Total))
	case len(s.Topics) == 0:
		return paragraphs(note, fmt.Sprintf("There is no page %d: the last is %d.\n", s.view.Page, (s.Matched-1)/s.view.Limit+1))
	case len(s.Topics) < s.Matched:
		return paragraphs(note, s.topicTable(), s.problems(mostExplained), s.leftOut())
	default:
		return paragraphs(note, s.topicTable(), s.problems(-1), s.stuckKeyTable(), s.consumerTable(), s.leftOut())
	}
}

func (s Stats) topicTable() string {
	table := terminal.NewTable("TOPIC", "READY", "OLDEST", "DELAYED", "RETRYING", "HELD BACK", "DEAD", "EXPIRED", "TTL", "CONSUMERS", "STATE")
	for _, topic := range s.Topics {
		t, ttl := topic.source, "-"
		if t.TTL > 0 {
			ttl = humantext.FormatDuration(t.TTL)
		}
		table.Row(t.Topic, t.Ready.String(), durationOrDash(t.OldestReadyAge), t.Delayed.String(), t.Retrying.String(),
			t.HeldBack.String(), t.Dead.String(), number(t.Expired), ttl, strconv.Itoa(len(t.Consumers)), s.states(t))
	}
	return table.String()
}

// states names all of a topic's states, the worst with its age, and then says who has its lease.
func (s Stats) states(t pgoutbox.TopicStats) string {
	words := convert(t.Findings, func(f pgoutbox.Finding) string { return stateName(f.State) })
	words[0] = StateAndAge(t.Findings[0], s.At)
	text := strings.Join(words, ", ")
	switch {
	case t.Holder != nil:
		return fmt.Sprintf("%s; held by %s pid %d", text, t.Holder.Host, t.Holder.PID)
	case t.Exclusive && t.Findings[0].State != pgoutbox.TopicNoHolder:
		return text + "; exclusive, no holder"
	default:
		return text
	}
}

func stateName(state pgoutbox.TopicState) string { return strings.ToLower(triage.Label(state)) }

// StateAndAge returns a finding in a few words, such as "no consumer for 4m10s".
func StateAndAge(f pgoutbox.Finding, now time.Time) string {
	if f.Since.IsZero() {
		return stateName(f.State)
	}
	return stateName(f.State) + " for " + age(now, f.Since)
}

// problems spells out the page's warnings and worse, the worst first: up to most of them, or all if that is negative.
func (s Stats) problems(most int) string {
	type problem struct {
		topic pgoutbox.TopicStats
		pgoutbox.Finding
	}
	var all []problem
	for _, t := range s.Topics {
		for _, f := range t.source.Findings {
			if f.Severity > pgoutbox.SeverityOK {
				all = append(all, problem{t.source, f})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b problem) int { return triage.CompareFindings(a.Finding, b.Finding) })
	var table terminal.Table
	for i, p := range all {
		if i == most {
			table.Row("", fmt.Sprintf("And %s on this page. To see a topic in full: %s TOPIC",
				terminal.Plural(int64(len(all)-i), "more problem"), s.view.Outbox.Command("stats")))
			break
		}
		table.Row(strings.ToUpper(p.Severity.String()), fmt.Sprintf("%s: %s. %s", p.topic.Topic, StateAndAge(p.Finding, s.At), p.Summary))
		if p.Cause != "" {
			table.Row("", "Cause: "+terminal.Excerpt(p.Cause, causeWidth))
		}
		table.Row("", p.Advice)
		for _, step := range s.view.Outbox.Steps(p.topic, p.State) {
			table.Row("", step.String())
		}
	}
	return table.String()
}

func (s Stats) stuckKeyTable() string {
	table := newStuckTable()
	var notes terminal.Table
	for _, t := range s.Topics {
		keys := t.StuckKeys
		if len(s.Topics) > 1 {
			keys = keys[:min(len(keys), mostKeysEach)]
		}
		for _, k := range keys {
			k.addTo(table, t.Topic, s.At)
		}
		if len(keys) > 0 && t.Stuck+t.Snoozed > int64(len(keys)) {
			notes.Row(fmt.Sprintf("Listed: %s of topic %q, which has %s stuck and %s snoozed. To list them all: %s",
				terminal.Plural(int64(len(keys)), "key"), t.Topic, t.source.Stuck, t.source.Snoozed, s.view.Outbox.Command("stats --stuck-keys", t.Topic)))
		}
	}
	return table.String() + notes.String()
}

func (s Stats) consumerTable() string {
	table := terminal.NewTable("TOPIC", "CONSUMER", "PID", "UP FOR", "LAST SEEN", "FAILING FOR", "LAST ERROR")
	for _, t := range s.Topics {
		for _, c := range t.Consumers {
			table.Row(t.Topic, c.Host, strconv.Itoa(c.PID), age(s.At, c.StartedAt), age(s.At, c.SeenAt)+" ago",
				age(s.At, c.FailingSince), excerpt(c.LastError, errorWidth))
		}
	}
	return table.String()
}

// leftOut says what the filter and the page leave out, and how to see it.
func (s Stats) leftOut() string {
	var text string
	if s.Matched < s.Total {
		text = fmt.Sprintf("The filter picks %d of %d topics.\n", s.Matched, s.Total)
	}
	if len(s.Topics) == s.Matched {
		return text
	}
	var counts []string
	for _, state := range triage.States() {
		if n := s.States[state]; n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, stateName(state)))
		}
	}
	text += fmt.Sprintf("Topics %d to %d of %d, the worst first. By state: %s.\n", s.skipped()+1, s.skipped()+len(s.Topics), s.Matched, strings.Join(counts, ", "))
	if s.NextPage > 0 {
		text += fmt.Sprintf("For more, add --page %d or --limit 0. For fewer, add --problems, --state or --name.\n", s.NextPage)
	}
	return text
}
