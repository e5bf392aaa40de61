package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/installed"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func newMigrateCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Install or upgrade the outbox's schema",
		Long: `Install or upgrade the outbox's schema.

It is safe to repeat, and to run from several places at once. If the dead letters or
the archive are large, it then builds their indexes, while producers and consumers go on.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return g.migrate(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.AddCommand(newMigrateStatusCommand(g), newMigrateSQLCommand(g))
	return cmd
}

func (g *globals) migrate(ctx context.Context, out, notes io.Writer) error {
	pool, err := g.openPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	before, err := installed.Read(ctx, pool, g.schema)
	if err != nil {
		return err
	}
	log := zerolog.New(zerolog.ConsoleWriter{Out: notes, NoColor: true, PartsOrder: []string{zerolog.MessageFieldName}})
	if err := pgoutbox.Migrate(ctx, pool, pgoutbox.WithSchema(g.schema), pgoutbox.WithLogger(log)); err != nil {
		return err
	}
	switch {
	case before.Current == 0:
		_, err = fmt.Fprintf(out, "Installed schema %q at version %d.\n", g.schema, before.Latest)
	case before.RowsMissing:
		_, err = fmt.Fprintf(out, "Restored the rows of schema %q, which is at version %d.\n", g.schema, max(before.Current, before.Latest))
	case before.Current < before.Latest:
		_, err = fmt.Fprintf(out, "Upgraded schema %q from version %d to %d.\n", g.schema, before.Current, before.Latest)
	default:
		_, err = fmt.Fprintln(out, describeSchema(g.schema, before))
	}
	return err
}

func describeSchema(schema string, status installed.Status) string {
	switch {
	case status.Current == 0:
		return fmt.Sprintf("Schema %q is not installed. The latest version is %d.", schema, status.Latest)
	case status.RowsMissing:
		return fmt.Sprintf("Schema %q is at version %d, but lacks the rows that its migrations wrote.", schema, status.Current)
	case status.Current < status.Latest:
		return fmt.Sprintf("Schema %q is at version %d. The latest is %d.", schema, status.Current, status.Latest)
	case status.Current > status.Latest:
		return fmt.Sprintf("Schema %q is at version %d, and this command knows only %d.", schema, status.Current, status.Latest)
	}
	return fmt.Sprintf("Schema %q is up to date at version %d.", schema, status.Current)
}

func newMigrateStatusCommand(g *globals) *cobra.Command {
	var asJSON, check bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the schema's version, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pool, err := g.openPool(cmd.Context())
			if err != nil {
				return err
			}
			defer pool.Close()
			status, err := installed.Read(cmd.Context(), pool, g.schema)
			if err != nil {
				return err
			}
			if asJSON {
				err = terminal.JSON(cmd.OutOrStdout(), struct {
					Schema      string `json:"schema"`
					Current     int64  `json:"current"`
					Latest      int64  `json:"latest"`
					RowsMissing bool   `json:"rows_missing,omitempty"`
				}{g.schema, status.Current, status.Latest, status.RowsMissing})
			} else {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), describeSchema(g.schema, status))
			}
			switch {
			case err != nil || !check:
				return err
			case status.Current != status.Latest:
				return errors.New("the schema is not at this command's version")
			case status.RowsMissing:
				return errors.New(`the schema needs "pgoutbox migrate"`)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&check, "check", false, "exit 1 unless the schema is up to date")
	return cmd
}
