package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/operate"
)

func newEraseCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "erase [EVENT_ID]",
		Short: "Delete for good what find would find, or dedup keys",
		Long: `Delete for good what "pgoutbox find" would find, as when a customer asks to be forgotten.

It waits for a flush that has a match, and erases what that leaves too. Dedup keys are kept
apart from their messages: erase them with --dedup-key or --dedup-prefix.

It cannot reach what was delivered, backups, logs, the write-ahead log, transactions
that are still open, or deleted rows that vacuum has not yet cleared.`,
		Example: `  pgoutbox erase --header customer=42
  pgoutbox erase --topic tenant.42 --state all
  pgoutbox erase --dedup-prefix customer-42/`,
		Args: namedArgs,
	}).destructive()
	s := newSearch(op)
	var dedup pgoutbox.DedupFilter
	op.cmd.Flags().StringVar(&dedup.Key, "dedup-key", "", "erase this dedup `key`, and no message")
	op.cmd.Flags().StringVar(&dedup.Prefix, "dedup-prefix", "", "erase the dedup keys that start with this `text`, and no message")
	commandLineOnly(op.cmd, "dedup-key", "dedup-prefix")
	onlyOnce(op.cmd, "dedup-key", "dedup-prefix")
	return op.runs(func(ctx context.Context, args []string) error {
		filter, err := s.filter(args)
		if err := errors.Join(err, refuseEmpty(op.cmd, map[string]string{"dedup-key": dedup.Key, "dedup-prefix": dedup.Prefix})); err != nil {
			return err
		}
		switch byDedup := dedup.Key != "" || dedup.Prefix != ""; {
		case dedup.Key != "" && dedup.Prefix != "":
			return errors.New("pass --dedup-key or --dedup-prefix, not both")
		case byDedup && (s.byContent(args) || filter.States != nil):
			return errors.New("a dedup key is not linked to its message, so only --topic can narrow it: erase each in a command of its own")
		case byDedup:
			dedup.Topic = filter.Topic
			return op.eraseDedupKeys(ctx, dedup)
		case !s.byContent(args) && (filter.Topic == "" || filter.States == nil):
			return errors.New("say what to erase: give an event id, or pass --key, --header or --error, or both --topic and --state")
		}
		return op.eraseMessages(ctx, filter)
	})
}

func (op *operator) eraseMessages(ctx context.Context, filter pgoutbox.FindFilter) error {
	return op.runBulk(ctx, bulk{
		verb: "Erase", past: "Erased", noun: "message", topic: filter.Topic, warning: "Pending ones will not be delivered. This cannot be undone.",
		count: func(ctx context.Context) (int64, error) {
			meter := terminal.NewCounter(op.cmd.ErrOrStderr(), "Searched")
			defer meter.Done()
			counting := filter
			counting.Progress = func(scanned int64, _ string) { meter.Report(scanned) }
			// One count can miss a message that is redriven or copied under it, and 0 would end the command.
			if n, err := op.client.CountErasable(ctx, counting); n > 0 || err != nil {
				return n, err
			}
			return op.client.CountErasable(ctx, counting)
		},
		apply: func(ctx context.Context) (int64, error) { return op.client.Erase(ctx, filter) },
	})
}

func (op *operator) eraseDedupKeys(ctx context.Context, filter pgoutbox.DedupFilter) error {
	return op.runBulk(ctx, bulk{
		verb: "Erase", past: "Erased", noun: "dedup key", topic: filter.Topic, warning: "A repeat of such a message will then be added.",
		count: func(ctx context.Context) (int64, error) {
			schema, _ := dbwrap.NewSchema(op.globals.schema) // The client has checked the name.
			return operate.CountDedupKeys(ctx, dbwrap.New(op.pool, schema), operate.DedupFilter(filter))
		},
		apply: func(ctx context.Context) (int64, error) { return op.client.EraseDedupKeys(ctx, filter) },
	})
}
