package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
)

type migrateSQLFlags struct {
	after         int64
	noTransaction bool
	format        string
	indexes       bool
}

func newMigrateSQLCommand(g *globals) *cobra.Command {
	var f migrateSQLFlags
	cmd := &cobra.Command{
		Use:   "sql",
		Short: "Print the migrations as SQL, for psql or your own migration tool",
		Long: `Print the migrations as SQL, for psql or your own migration tool.

It needs no database. The script records its version, so the outbox knows that it ran.

Each version has its own BEGIN and COMMIT, which suits psql. For a tool that runs a
file in one transaction, such as golang-migrate, pass --no-transaction. For goose,
pass --format goose.

If the dead letters or the archive are large, an upgrade leaves out their indexes for
"pgoutbox find". --indexes prints the statements that build those, which must run
outside a transaction.`,
		Example: `  pgoutbox migrate sql | psql -v ON_ERROR_STOP=1 "$DATABASE_URL"
  pgoutbox migrate sql --no-transaction > migrations/000007_outbox.up.sql
  pgoutbox migrate sql --format goose --after 1 > migrations/00008_outbox.sql
  pgoutbox migrate sql --indexes | psql -v ON_ERROR_STOP=1 "$DATABASE_URL"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			script, err := f.script(g.schema)
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), script)
			return err
		},
	}
	cmd.Flags().Int64Var(&f.after, "after", 0, "print only the migrations after this `version`")
	cmd.Flags().BoolVar(&f.noTransaction, "no-transaction", false, "leave out BEGIN and COMMIT, for a tool that has its own")
	cmd.Flags().StringVar(&f.format, "format", "sql", "`format` of the script: sql, or goose, which implies --no-transaction")
	cmd.Flags().BoolVar(&f.indexes, "indexes", false, "print only the statements that build the indexes of large tables")
	commandLineOnly(cmd, "indexes")
	return cmd
}

func (f *migrateSQLFlags) script(schemaName string) (string, error) {
	if f.after < 0 {
		return "", errors.New("--after: want a version of 0 or more")
	}
	script, err := pgoutbox.MigrationSQL(f.after, pgoutbox.WithSchema(schemaName))
	if err != nil {
		return "", err
	}
	target, _ := dbwrap.NewSchema(schemaName) // MigrationSQL has checked the name.
	switch {
	case f.indexes && (f.noTransaction || f.format != "sql"):
		return "", errors.New("--indexes cannot run in a tool's transaction, so it takes neither --no-transaction nor --format")
	case f.indexes:
		var statements strings.Builder
		for _, index := range schema.Indexes(script) {
			statements.WriteString(strings.Join(index.Statements(), "\n") + "\n")
		}
		return statements.String(), nil
	case f.format == "goose":
		return schema.ForGoose(schema.WithoutTransactions(script, target, f.after)), nil
	case f.format != "sql":
		return "", fmt.Errorf("--format: want sql or goose, not %q", f.format)
	case f.noTransaction:
		return schema.WithoutTransactions(script, target, f.after), nil
	}
	return script, nil
}
