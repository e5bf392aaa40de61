package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
)

// commands lists the subcommands in the order that help shows them.
var commands = []func(*globals) *cobra.Command{
	// Delivering.
	newMigrateCommand,
	newRelayCommand,

	// Inspecting and repairing.
	newStatsCommand, newDoctorCommand, newFindCommand, newPeekCommand, newDeadCommand, newArchiveCommand, newReplayCommand,
	newPauseCommand, newResumeCommand, newRetryCommand, newDeadLetterCommand, newDeleteCommand,
	newPurgeCommand, newEraseCommand, newTTLCommand, newShareCommand, newImportCommand,

	// Watching.
	newServeCommand,
	newDemoCommand,

	// About the command itself.
	newVersionCommand,
}

// globals holds the flags that every subcommand takes.
type globals struct {
	databaseURL string
	schema      string
}

func newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	var g globals
	root := &cobra.Command{
		Use:   "pgoutbox",
		Short: "A transactional outbox for PostgreSQL",
		Long: `A transactional outbox for PostgreSQL.

A flag can also be set in the environment: --some-flag is PGOUTBOX_SOME_FLAG,
and --database-url is DATABASE_URL as well. The command line wins.`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyEnvironment(cmd.Flags()) },
	}
	root.SetVersionTemplate("pgoutbox {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nRun %q for usage", err, cmd.CommandPath()+" --help")
	})
	root.PersistentFlags().StringVar(&g.databaseURL, "database-url", "", "PostgreSQL connection `URL` (default $DATABASE_URL)")
	root.PersistentFlags().StringVar(&g.schema, "schema", "outbox", "`name` of the schema that holds the outbox")
	for _, newCommand := range commands {
		root.AddCommand(newCommand(&g))
	}
	return root
}

var errNoDatabase = errors.New("no database given: pass --database-url or set DATABASE_URL")

// openPool returns a pool on a database that has just answered. The caller closes it.
func (g *globals) openPool(ctx context.Context) (*pgxpool.Pool, error) {
	if g.databaseURL == "" {
		return nil, errNoDatabase
	}
	cfg, err := dburl.Parse(g.databaseURL)
	if err != nil {
		return nil, fmt.Errorf("database URL: %w", err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}
