package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
)

const maxPageSize = 10_000

// page holds the flags of a command that lists messages.
type page struct {
	after int64
	limit int
	full  bool
}

func (p *page) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var((*idFlag)(&p.after), "after", "start after this message `id`")
	cmd.Flags().IntVarP(&p.limit, "limit", "n", 20, "list at most this `many`")
	cmd.Flags().BoolVar(&p.full, "full", false, "show every field and the payload, in place of the table")
	commandLineOnly(cmd, "after")
}

func (p *page) check() error {
	if p.limit < 1 || p.limit > maxPageSize {
		return fmt.Errorf("--limit must be 1 to %d", maxPageSize)
	}
	return nil
}

func (p *page) view(list report.List) report.List {
	if p.full {
		return list.InFull()
	}
	return list
}

func newPeekCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "peek TOPIC",
		Short: "List a topic's pending messages, without claiming them",
		Args:  namedArgs,
	})
	var p page
	p.addFlags(op.cmd)
	key := op.cmd.Flags().String("key", "", "only the messages of this `key`")
	commandLineOnly(op.cmd, "key")
	return op.runs(func(ctx context.Context, args []string) error {
		if err := p.check(); err != nil {
			return err
		}
		msgs, err := op.client.Peek(ctx, pgoutbox.PeekFilter{Topic: args[0], Key: *key, AfterID: p.after, Limit: p.limit + 1})
		if err != nil {
			return err
		}
		if len(msgs) == 0 {
			op.checkSpelling(ctx, args[0])
		}
		now, err := op.now(ctx)
		if err != nil {
			return err
		}
		return op.print(p.view(report.NewPendingList(now, msgs, p.limit)))
	})
}
