package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func newDeadCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, show, redrive or delete dead letters",
		// Without these, cobra answers a mistyped subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newDeadListCommand(g),
		newDeadShowCommand(g),
		newDeadChangeCommand(g, "redrive", "Put dead letters back at the end of their topics", (*pgoutbox.Client).RedriveDead,
			bulk{verb: "Redrive", past: "Redrove", warning: "Consumers will get them again."}),
		newDeadChangeCommand(g, "delete", "Delete dead letters for good", (*pgoutbox.Client).DeleteDead,
			bulk{verb: "Delete", past: "Deleted", warning: "This cannot be undone."}),
	)
	return cmd
}

// deadSelection holds the flags that choose dead letters.
type deadSelection struct {
	cmd           *cobra.Command
	ids           []string
	content       *contentFlags
	since, before terminal.Moment
}

func selectDead(cmd *cobra.Command) *deadSelection {
	s := &deadSelection{cmd: cmd, content: pickByContent(cmd, "key", "event-id", "header", "error")}
	cmd.Flags().StringSliceVar(&s.ids, "id", nil, "only these message `ids`, separated by commas")
	cmd.Flags().Var(&s.since, "since", "only those that died since this time, date or duration ago")
	cmd.Flags().Var(&s.before, "before", "only those that died before this time, date or duration ago")
	commandLineOnly(cmd, "id", "since", "before")
	return s
}

// filter leaves out what dies after now, so that a change reaches only what was counted.
func (s *deadSelection) filter(now time.Time, args []string) (pgoutbox.DeadFilter, error) {
	picked, err := s.content.filter()
	f := pgoutbox.DeadFilter{Key: picked.Key, EventID: picked.EventID, Headers: picked.Headers, Error: picked.Error}
	if err := errors.Join(err, refuseEmpty(s.cmd, map[string]string{"id": strings.Join(s.ids, "")})); err != nil {
		return f, err
	}
	if len(args) > 0 {
		f.Topic = args[0]
	}
	for _, text := range s.ids {
		id, err := parseID(text)
		if err != nil {
			return f, err
		}
		f.IDs = append(f.IDs, id)
	}
	f.Since, f.Before, err = period(now, &s.since, &s.before)
	return f, err
}

func newDeadListCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{Use: "list [TOPIC]", Short: "List dead letters, by id", Args: namedArgs})
	selection := selectDead(op.cmd)
	var p page
	p.addFlags(op.cmd)
	newest := op.cmd.Flags().Bool("newest", false, "start from the highest id")
	return op.runs(func(ctx context.Context, args []string) error {
		now, err := op.now(ctx)
		if err != nil {
			return err
		}
		filter, err := selection.filter(now, args)
		if err := errors.Join(err, p.check()); err != nil {
			return err
		}
		filter.AfterID, filter.Limit, filter.NewestFirst = p.after, p.limit+1, *newest
		dead, err := op.client.ListDead(ctx, filter)
		if err != nil {
			return err
		}
		return op.print(p.view(report.NewDeadList(now, dead, p.limit)))
	})
}

func newDeadShowCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{Use: "show ID", Short: "Show one dead letter, with its error and payload", Args: namedArgs})
	raw := op.cmd.Flags().Bool("raw", false, "write only the payload, byte for byte, to a file or pipe")
	commandLineOnly(op.cmd, "raw")
	return op.runs(func(ctx context.Context, args []string) error {
		id, err := parseID(args[0])
		if err != nil {
			return err
		}
		dead, err := op.client.ListDead(ctx, pgoutbox.DeadFilter{IDs: []int64{id}})
		switch {
		case err != nil:
			return err
		case len(dead) == 0:
			return fmt.Errorf("no dead letter has id %d", id)
		case *raw:
			return terminal.Raw(op.cmd.OutOrStdout(), dead[0].Payload)
		default:
			return op.print(report.NewDead(dead[0]))
		}
	})
}

type deadChange func(*pgoutbox.Client, context.Context, pgoutbox.DeadFilter) (int64, error)

func newDeadChangeCommand(g *globals, name, short string, change deadChange, b bulk) *cobra.Command {
	op := newOperator(g, &cobra.Command{Use: name + " [TOPIC]", Short: short, Args: namedArgs}).destructive()
	selection := selectDead(op.cmd)
	all := op.cmd.Flags().Bool("all", false, "look in every topic")
	commandLineOnly(op.cmd, "all")
	return op.runs(func(ctx context.Context, args []string) error {
		if len(args) == 0 && !op.cmd.Flags().Changed("id") && !op.cmd.Flags().Changed("event-id") && !*all {
			return errors.New("say which dead letters: name a topic, or pass --id, --event-id or --all")
		}
		if len(args) > 0 && *all {
			return errors.New("name a topic or pass --all, not both")
		}
		now, err := op.now(ctx)
		if err != nil {
			return err
		}
		filter, err := selection.filter(now, args)
		if err != nil {
			return err
		}
		b.noun, b.topic = "dead letter", filter.Topic
		b.count = func(ctx context.Context) (int64, error) { return op.client.CountDead(ctx, filter) }
		b.apply = func(ctx context.Context) (int64, error) { return change(op.client, ctx, filter) }
		return op.runBulk(ctx, b)
	})
}
