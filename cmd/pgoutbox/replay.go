package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func newReplayCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "replay TOPIC",
		Short: "Deliver a topic's archived messages again",
		Long: `Deliver a topic's archived messages again, with their event ids.

A topic has an archive only if it was given one, with WithTopicArchive.`,
		Example: "  pgoutbox replay orders --from 2h --to 90m\n  pgoutbox replay orders --key order-17",
		Args:    namedArgs,
	}).destructive()
	var from, to terminal.Moment
	op.cmd.Flags().Var(&from, "from", "only those delivered since this time, date or duration ago")
	op.cmd.Flags().Var(&to, "to", "only those delivered before this time, date or duration ago")
	commandLineOnly(op.cmd, "from", "to")
	content := pickByContent(op.cmd, "key", "event-id")
	return op.runs(func(ctx context.Context, args []string) error {
		now, err := op.now(ctx)
		if err != nil {
			return err
		}
		picked, err := content.filter()
		if err != nil {
			return err
		}
		filter := pgoutbox.ReplayFilter{Topic: args[0], Key: picked.Key, EventID: picked.EventID}
		if filter.From, filter.To, err = period(now, &from, &to); err != nil {
			return err
		}
		return op.runBulk(ctx, bulk{
			verb: "Replay", past: "Replayed", noun: "archived message", topic: filter.Topic, warning: "Consumers will get them again.",
			count: func(ctx context.Context) (int64, error) { return op.client.CountArchived(ctx, filter) },
			apply: func(ctx context.Context) (int64, error) { return op.client.Replay(ctx, filter) },
		})
	})
}

// period resolves two flags to a span of time that ends no later than now.
func period(now time.Time, from, to *terminal.Moment) (start, end time.Time, err error) {
	start, end = from.Time(now), to.Time(now)
	if to.String() == "" || end.After(now) {
		end = now
	}
	if !start.Before(end) {
		err = fmt.Errorf("the period is empty: it starts at %s and ends at %s", start.Format(time.RFC3339), end.Format(time.RFC3339))
	}
	return start, end, err
}
