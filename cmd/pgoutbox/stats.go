package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// refreshTimeout keeps a silent database from freezing a watch on old figures.
const refreshTimeout = 30 * time.Second

func newStatsCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "stats [TOPIC...]",
		Short: "Show each topic's backlog, stuck keys and consumers",
		Long:  "Show each topic's backlog, stuck keys and consumers.\n\nA count that ends in + was capped: there are at least that many.",
		Args:  namedArgs,
	})
	watch := op.cmd.Flags().BoolP("watch", "w", false, "refresh until interrupted")
	interval := op.cmd.Flags().Duration("interval", 2*time.Second, "time between refreshes")
	commandLineOnly(op.cmd, "watch")
	return op.runs(func(ctx context.Context, topics []string) error {
		if *interval <= 0 {
			return errors.New("--interval must be positive")
		}
		stats, err := op.stats(ctx, topics)
		switch {
		case err != nil:
			return err
		case *watch:
			return op.watchStats(ctx, topics, stats, *interval)
		default:
			return op.print(stats)
		}
	})
}

func (op *operator) stats(ctx context.Context, topics []string) (report.Stats, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	stats, err := op.client.Stats(ctx, topics...)
	if err != nil {
		return report.Stats{}, err
	}
	now, err := op.now(ctx)
	return report.NewStats(now, stats), err
}

// watchStats outlasts a database that goes away, since that is when people watch.
func (op *operator) watchStats(ctx context.Context, topics []string, stats report.Stats, interval time.Duration) error {
	var failure error
	for ctx.Err() == nil {
		var err error
		switch {
		case failure != nil:
			op.note(fmt.Sprintf("%s  Refresh failed, still trying: %s", time.Now().Format(time.TimeOnly), redact.Error(failure)))
		case op.json:
			err = op.print(stats)
		default:
			err = terminal.Frame(op.cmd.OutOrStdout(), fmt.Sprintf("%s  Every %s\n\n%s", stats.At.Format(time.TimeOnly), interval, stats))
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			stats, failure = op.stats(ctx, topics)
		}
	}
	return nil
}
