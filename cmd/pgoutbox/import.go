package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/importer"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

func newImportCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "import",
		Short: "Move pending messages and ttls from a hatchet-dev/pgoutbox schema",
		Long: `Move pending messages and ttls from a hatchet-dev/pgoutbox schema in the same
database. Each topic keeps its order. It is safe to interrupt and to run again.

Both libraries call their schema "outbox" by default, and they cannot share one.
Rename the old schema, or give the new outbox another with --schema.`,
		Example: `  psql "$DATABASE_URL" -c 'ALTER SCHEMA outbox RENAME TO outbox_old'
  pgoutbox migrate
  pgoutbox import --from-schema outbox_old`,
		Args: namedArgs,
	}).destructive()
	var im importer.Importer
	op.cmd.Flags().StringVar(&im.From, "from-schema", "", "`name` of the old schema (required)")
	op.cmd.Flags().IntVar(&im.BatchSize, "batch-size", 1000, "messages to move in one transaction")
	dryRun := op.cmd.Flags().Bool("dry-run", false, "show what would move, and change nothing")
	op.cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case im.From == "":
			return errors.New("name the old schema with --from-schema")
		case im.From == g.schema:
			return fmt.Errorf("--from-schema and --schema are both %q: rename the old schema, or give the new outbox another", im.From)
		case im.BatchSize < 1:
			return errors.New("--batch-size must be at least 1")
		}
		return nil
	}
	return op.runs(func(ctx context.Context, _ []string) error {
		im.Pool, im.To = op.pool, g.schema
		plan, err := im.Plan(ctx)
		if err != nil {
			return err
		}
		if *dryRun || len(plan.Topics) == 0 {
			return op.print(plan)
		}
		return op.runImport(ctx, &im, plan)
	})
}

func (op *operator) runImport(ctx context.Context, im *importer.Importer, plan *importer.Plan) error {
	err := op.confirm(ctx, fmt.Sprintf("Move %s of %s from schema %q to schema %q?",
		terminal.Plural(plan.Messages, "message"), terminal.Plural(int64(len(plan.Topics)), "topic"), im.From, im.To))
	if err != nil {
		return err
	}
	meter := terminal.NewProgress(op.cmd.ErrOrStderr(), "Moved", plan.Messages)
	err = im.Run(progress.With(ctx, meter.Report), plan)
	meter.Done()
	if err != nil {
		return fmt.Errorf("moved %d of %s; a new run takes up the rest: %w", plan.Moved, terminal.Plural(plan.Messages, "message"), err)
	}
	if plan.Left > 0 {
		op.note(fmt.Sprintf("Schema %q gained %s meanwhile. Stop its producers, and run the import again.", im.From, terminal.Plural(plan.Left, "message")))
	}
	return op.print(plan)
}
