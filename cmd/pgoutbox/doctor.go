package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/doctor"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func newDoctorCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "doctor",
		Short: "Find what keeps the outbox from working well, and say what to do",
		Long: `Find what keeps the outbox from working well, and say what to do.

It changes nothing. Give it the URL that your consumers use, since it checks that
role and that route. It exits with status 1 if it finds a failure.`,
		Args: namedArgs,
	})
	var cfg doctor.Config
	flags := op.cmd.Flags()
	flags.Var(terminal.NewDurationFlag(&cfg.MaxAge, defaultMaxAge), "max-age",
		"how long a transaction may stay open, a message may wait, and a topic may go undelivered")
	flags.Int64Var(&cfg.MaxXIDLag, "max-xid-lag", 1_000_000, "how many `transactions` a standby or replication slot may be behind")
	flags.Int64Var(&cfg.MaxDeadRows, "max-dead-rows", 1_000_000, "how many deleted `rows` a table may hold for vacuum")
	strict := flags.Bool("strict", false, "exit with status 1 for a warning too")
	op.cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cfg.MaxXIDLag < 0 || cfg.MaxDeadRows < 0 {
			return errors.New("--max-xid-lag and --max-dead-rows must not be negative")
		}
		pool, err := g.openPool(cmd.Context())
		if err != nil {
			return err
		}
		pool.Close()
		cfg.Schema = g.schema
		report, err := doctor.Run(cmd.Context(), pool.Config(), cfg)
		if err != nil {
			return err
		}
		if err := op.print(report); err != nil {
			return err
		}
		if report.Failures > 0 || *strict && report.Warnings > 0 {
			return errors.New("found " + report.Tally())
		}
		return nil
	}
	return op.cmd
}
