package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

const errorWidth = 120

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

	var findings []Finding
	for _, s := range stats {
		if finding, found := e.backlog(s); found {
			findings = append(findings, finding)
		}
		if len(s.StuckKeys) > 0 {
			findings = append(findings, e.stuckKey(s.Topic, s.StuckKeys[0]))
		}
		if s.Dead.N > 0 {
			findings = append(findings, warning(fmt.Sprintf("Topic %q has dead letters: %s.", s.Topic, s.Dead),
				"Read their errors, then redrive or delete them: "+e.command("dead list", s.Topic)))
		}
	}
	return findings, err
}

// backlog gives the likeliest reason that a topic is not draining.
func (e *exam) backlog(s pgoutbox.TopicStats) (_ Finding, found bool) {
	backlog := fmt.Sprintf("%s ready, the oldest for %s", s.Ready, terminal.Duration(s.OldestReadyAge))
	if s.Ready.N == 0 {
		backlog = fmt.Sprintf("%s retrying", s.Retrying)
	}
	overdue := s.Ready.N > 0 && s.OldestReadyAge > e.MaxAge
	waiting := s.Ready.N > 0 || s.Retrying.N > 0
	// A backlog younger than the limit may only be waiting for a deploy to finish.
	stranded := warning
	if overdue {
		stranded = failure
	}
	failing := slices.IndexFunc(s.Consumers, func(c pgoutbox.Consumer) bool { return !c.FailingSince.IsZero() })

	switch {
	case s.Paused:
		return warning(fmt.Sprintf("Topic %q is paused, with %s ready.", s.Topic, s.Ready),
			"When it should flow again, run: "+e.command("resume", s.Topic)), true
	case waiting && s.Exclusive && s.Holder == nil:
		return stranded(fmt.Sprintf("Topic %q is exclusive and nobody holds its lease (%s).", s.Topic, backlog),
			"Start a relay with --exclusive or a consumer with WithExclusive, or let any consumer take the topic: "+e.command("share", s.Topic)), true
	case waiting && len(s.Consumers) == 0:
		return stranded(fmt.Sprintf("Topic %q has a backlog and no consumer (%s).", s.Topic, backlog),
			"Start its consumer or relay, and check that it spells the topic the same. If the topic is retired, run: "+e.command("purge", s.Topic)), true
	case failing >= 0 && s.Ready.N+s.Retrying.N > int64(len(s.StuckKeys)): // A stuck key has its own finding.
		c := s.Consumers[failing]
		return stranded(fmt.Sprintf("Every flush of topic %q fails on %s pid %d (%s): %s", s.Topic, c.Host, c.PID, backlog, terminal.Excerpt(c.LastError, errorWidth)),
			"Repair the destination or the flusher. The backlog then drains by itself."), true
	case overdue:
		return warning(fmt.Sprintf("Topic %q has consumers, but they are behind (%s).", s.Topic, backlog),
			"Add consumers or concurrency, or look for a flush that hangs. To follow it: "+e.command("stats --watch", s.Topic)), true
	}
	return Finding{}, false
}

func (e *exam) stuckKey(topic string, k pgoutbox.StuckKey) Finding {
	key := fmt.Sprintf("Key %q", k.Key)
	if k.Key == "" {
		key = "The unkeyed order"
	}
	return warning(
		fmt.Sprintf("%s of topic %q is stuck behind message %d after %s: %s",
			key, topic, k.MessageID, terminal.Plural(int64(k.Attempts), "attempt"), terminal.Excerpt(k.LastError, errorWidth)),
		fmt.Sprintf("Remove the cause and wait for the retry, or give up on the message: %s %d", e.command("dead-letter", topic), k.MessageID))
}
