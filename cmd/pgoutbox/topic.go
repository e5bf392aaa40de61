package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

func newPauseCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{Use: "pause TOPIC", Short: "Stop delivering a topic, on every instance", Args: namedArgs})
	return op.runs(func(ctx context.Context, args []string) error {
		topic := args[0]
		before, known, err := op.lookUp(ctx, topic)
		if err != nil {
			return err
		}
		if before.Paused {
			return op.done(topic, nil, fmt.Sprintf("Nothing to do: topic %q is already paused.", topic))
		}
		if err := op.client.Pause(ctx, topic); err != nil {
			return err
		}
		summary := fmt.Sprintf("Paused topic %q. Producers can still add to it.", topic)
		if !known {
			summary += " To undo it: " + op.outbox().Command("resume", topic)
		}
		return op.done(topic, nil, summary)
	})
}

func newResumeCommand(g *globals) *cobra.Command {
	return newUndoCommand(g, &cobra.Command{Use: "resume TOPIC", Short: "Deliver a paused topic again"},
		"paused", func(s pgoutbox.TopicStats) bool { return s.Paused }, (*pgoutbox.Client).Resume)
}

func newShareCommand(g *globals) *cobra.Command {
	return newUndoCommand(g, &cobra.Command{
		Use:   "share TOPIC",
		Short: "Make an exclusive topic shared again",
		Long: `Make an exclusive topic shared again, so that any consumer may deliver it.

Only keys then keep their order. Stop the lease's holder first. A consumer that
asks for the lease makes the topic exclusive once more.`,
	}, "exclusive", func(s pgoutbox.TopicStats) bool { return s.Exclusive }, (*pgoutbox.Client).MakeShared)
}

// newUndoCommand returns a command that takes a topic out of a state.
func newUndoCommand(g *globals, cmd *cobra.Command, state string, is func(pgoutbox.TopicStats) bool,
	undo func(*pgoutbox.Client, context.Context, string) error,
) *cobra.Command {
	cmd.Args = namedArgs
	op := newOperator(g, cmd)
	return op.runs(func(ctx context.Context, args []string) error {
		topic := args[0]
		stats, _, err := op.lookUp(ctx, topic)
		if err != nil {
			return err
		}
		if !is(stats) {
			return op.done(topic, nil, fmt.Sprintf("Nothing to do: topic %q is not %s.", topic, state))
		}
		if err := undo(op.client, ctx, topic); err != nil {
			return err
		}
		return op.done(topic, nil, fmt.Sprintf("Topic %q is no longer %s.", topic, state)+op.obstacle(op.statsAfter(ctx, topic)))
	})
}

func newPurgeCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "purge TOPIC",
		Short: "Delete all of a topic's pending messages",
		Long:  "Delete a topic's ready, delayed, retrying and held-back messages. Its dead letters stay.",
		Args:  namedArgs,
	}).destructive()
	return op.runs(func(ctx context.Context, args []string) error {
		topic := args[0]
		return op.runBulk(ctx, bulk{
			verb: "Purge", past: "Purged", noun: "pending message", topic: topic, warning: "This cannot be undone.",
			count: func(ctx context.Context) (int64, error) { return op.client.CountPending(ctx, topic) },
			apply: func(ctx context.Context) (int64, error) { return op.client.Purge(ctx, topic) },
		})
	})
}

func newTTLCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "ttl TOPIC TTL",
		Short: "Set how long a topic's messages may wait before they expire",
		Long: `Set how long a topic's messages may wait before they expire.

TTL is a duration such as 90m or 7d, "never", or "default" for the outbox's
default. It applies to the messages already pending too.`,
		Args: namedArgs,
	}).destructive()
	return op.runs(func(ctx context.Context, args []string) error {
		topic := args[0]
		ttl, effect, err := parseTTL(args[1])
		if err != nil {
			return err
		}
		stats, known, err := op.lookUp(ctx, topic)
		if err != nil {
			return err
		}
		if longer := ttl < 0 || stats.TTL > 0 && ttl >= stats.TTL; !longer {
			if err := op.confirmExpiry(ctx, topic, effect); err != nil {
				return err
			}
		}
		if err := op.client.SetExpiration(ctx, topic, ttl); err != nil {
			return err
		}
		summary := fmt.Sprintf("Messages of topic %q now %s.", topic, effect)
		if !known && ttl != 0 {
			summary += " To undo it: " + op.outbox().Command("ttl", topic, "default")
		}
		return op.done(topic, nil, summary)
	})
}

func parseTTL(text string) (ttl time.Duration, effect string, err error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "never":
		return -1, "never expire", nil
	case "default":
		return 0, "follow the default ttl", nil
	}
	if ttl, err = terminal.ParseDuration(text); err != nil {
		return 0, "", fmt.Errorf(`TTL %q: %w, or "never" or "default"`, text, err)
	}
	return ttl, "expire after " + humantext.FormatDuration(ttl), nil
}

func (op *operator) confirmExpiry(ctx context.Context, topic, effect string) error {
	pending, err := op.client.CountPending(ctx, topic)
	if err != nil || pending == 0 {
		return err
	}
	return op.confirm(ctx, fmt.Sprintf("Let %s of topic %q %s? Older ones expire at once.",
		terminal.Plural(pending, "pending message"), topic, effect))
}
