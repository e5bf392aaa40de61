package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// lookUp reads a topic before a change. Topics need no declaration, so one that nothing is
// known of is no error. But it may well be a typing mistake, so the person is warned.
func (op *operator) lookUp(ctx context.Context, topic string) (_ pgoutbox.TopicStats, known bool, err error) {
	stats, err := op.client.Stats(ctx, topic)
	if err != nil {
		return pgoutbox.TopicStats{}, false, err
	}
	unknown, err := op.warnOfUnknown(ctx, stats)
	return stats[0], unknown == 0, err
}

// warnOfUnknown warns of each of the topics that nothing is known of, and counts them.
func (op *operator) warnOfUnknown(ctx context.Context, topics []pgoutbox.TopicStats) (unknown int, err error) {
	// Reading every topic takes far longer than reading one, so it is done only when in doubt.
	if !slices.ContainsFunc(topics, func(t pgoutbox.TopicStats) bool { return triage.IsUnknown(t, nil) }) {
		return 0, nil
	}
	all, err := op.client.Stats(ctx)
	if err != nil {
		return 0, err
	}
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.Topic
	}
	for _, t := range topics {
		if triage.IsUnknown(t, all) {
			op.note(describeUnknown(t, names))
			unknown++
		}
	}
	return unknown, nil
}

func describeUnknown(t pgoutbox.TopicStats, known []string) string {
	warning := fmt.Sprintf("Topic %q has no messages, consumers or settings. Check the spelling.", t.Topic)
	if len(t.Consumers) > 0 {
		warning = fmt.Sprintf("Topic %q has no messages or settings, though a subscription's pattern matches it. Check the spelling.", t.Topic)
	}
	if strings.Contains(t.Topic, "*") {
		return warning + " This command takes a topic's name, and not a pattern."
	}
	if near := terminal.Nearest(t.Topic, known); near != "" {
		return warning + fmt.Sprintf(" Did you mean %q?", near)
	}
	return warning
}

// checkSpelling is for a command that found nothing in a topic, or in all topics if that is "".
// The warning is a courtesy, so an error in reading does not fail the command. It can take a
// reading of every topic, so a script that polls an empty one with --json is spared it.
func (op *operator) checkSpelling(ctx context.Context, topic string) {
	if topic != "" && !op.json {
		_, _, _ = op.lookUp(ctx, topic)
	}
}

// statsAfter reads a topic after a change. The change has been made and must be
// reported, so after an error it returns empty statistics.
func (op *operator) statsAfter(ctx context.Context, topic string) pgoutbox.TopicStats {
	stats, err := op.client.Stats(ctx, topic)
	if err != nil {
		return pgoutbox.TopicStats{}
	}
	return stats[0]
}

// obstacle returns sentences to add to the report of a change that was meant to get a topic
// moving, if nobody is going to deliver it. Otherwise it returns "".
func (op *operator) obstacle(t pgoutbox.TopicStats) string {
	for _, f := range t.Findings {
		switch f.State {
		case pgoutbox.TopicPaused:
			return " The topic is paused, so nothing is delivered until you run: " + op.outbox().Command("resume", t.Topic)
		case pgoutbox.TopicNoConsumer, pgoutbox.TopicNoHolder:
			return " " + f.Summary + " " + f.Advice
		}
	}
	return ""
}
