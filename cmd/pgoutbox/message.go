package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func newRetryCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "retry TOPIC",
		Short: "Retry a stuck key now, or all of them, without waiting for the backoff",
		Args:  namedArgs,
	})
	key := op.cmd.Flags().String("key", "", "the stuck `key` (default: the messages with no key)")
	all := op.cmd.Flags().Bool("all", false, "every stuck or snoozed key, and the messages with no key")
	commandLineOnly(op.cmd, "key", "all")
	return op.runs(func(ctx context.Context, args []string) (err error) {
		topic, which := args[0], " with no key"
		var n int64
		switch {
		case *all && op.cmd.Flags().Changed("key"):
			return errors.New("pass --key or --all, not both")
		case *all:
			which = ""
			if n, err = op.client.RetryAll(ctx, topic); err != nil && n > 0 {
				return fmt.Errorf("stopped after %s: %w", terminal.Plural(n, "message"), err)
			}
		case *key != "":
			which = fmt.Sprintf(" with key %q", *key)
			fallthrough
		default:
			n, err = op.client.RetryNow(ctx, topic, *key)
		}
		if err != nil {
			return err
		}
		after := op.statsAfter(ctx, topic)
		summary := fmt.Sprintf("Made %s of topic %q%s due now.", terminal.Plural(n, "message"), topic, which)
		if n == 0 {
			op.checkSpelling(ctx, topic)
			summary = fmt.Sprintf("Nothing to do: no message of topic %q%s is waiting for its next attempt.", topic, which)
			if !*all && after.Retrying.N > 0 {
				summary += " Others are: name their --key, or pass --all."
			}
			// An unavailable destination backs off the consumer, and puts no message on a timer.
			if len(after.Findings) > 0 && after.Findings[0].State == pgoutbox.TopicFailing {
				summary += " " + after.Findings[0].Summary + " " + after.Findings[0].Advice
			}
		}
		return op.done(topic, &n, summary+op.obstacle(after))
	})
}

func newDeadLetterCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "dead-letter TOPIC ID",
		Short: "Move one pending message to the dead letters, releasing its key",
		Args:  namedArgs,
	}).destructive()
	reason := op.cmd.Flags().String("reason", "dead-lettered by an operator", "`text` to store before the message's own error")
	return op.changesMessage("Dead-letter", "Dead-lettered", func(ctx context.Context, topic string, id int64) error {
		return op.client.DeadLetter(ctx, topic, id, *reason)
	})
}

func newDeleteCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "delete TOPIC ID",
		Short: "Delete one pending message for good, releasing its key",
		Args:  namedArgs,
	}).destructive()
	return op.changesMessage("Delete", "Deleted", func(ctx context.Context, topic string, id int64) error {
		return op.client.DeleteMessage(ctx, topic, id)
	})
}

// changesMessage returns the command, set to show the message that it names, ask, and call change.
func (op *operator) changesMessage(verb, past string, change func(ctx context.Context, topic string, id int64) error) *cobra.Command {
	return op.runs(func(ctx context.Context, args []string) error {
		topic := args[0]
		id, err := parseID(args[1])
		if err != nil {
			return err
		}
		found, err := op.client.Peek(ctx, pgoutbox.PeekFilter{Topic: topic, AfterID: id - 1, Limit: 1})
		if err != nil {
			return err
		}
		if len(found) == 0 || found[0].ID != id {
			op.checkSpelling(ctx, topic)
			return fmt.Errorf("topic %q has no pending message with id %d", topic, id)
		}
		if !op.yes {
			op.note(report.NewPending(found[0]).String())
		}
		if err := op.confirm(ctx, verb+" this 1 message?"); err != nil {
			return err
		}
		if err := change(ctx, topic, id); err != nil {
			return err
		}
		return op.done(topic, new(int64(1)), fmt.Sprintf("%s message %d of topic %q.", past, id, topic))
	})
}
