package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay"
)

const defaultListen = "127.0.0.1:8080"

func newServeCommand(g *globals) *cobra.Command {
	var cfg monitor.Config
	var logFormat string
	var maxAge time.Duration
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the dashboard, metrics and health probes",
		Long: `Serve the dashboard at /, Prometheus metrics at /metrics, and /healthz and /readyz.
It delivers nothing, and neither migrates nor runs maintenance.

Any address but a loopback one needs a token of at least 16 characters in
` + monitor.TokenEnv + `. Browsers give it as the password, with any user name, and
scrapers as a bearer token. The probes need none.`,
		Example: `  pgoutbox serve --database-url postgres://localhost/shop
  ` + monitor.TokenEnv + `=$(cat token) pgoutbox serve --listen :8080 --read-only`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := checkMetricsGroups(cfg.Groups); err != nil {
				return err
			}
			cfg.Token = os.Getenv(monitor.TokenEnv)
			if cfg.Logger, err = relay.NewLogger(cmd.ErrOrStderr(), logFormat, "info"); err != nil {
				return err
			}
			mon, err := monitor.Listen(cfg)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, mon.Close()) }()
			observer, err := mon.Observer(g.schema)
			if err != nil {
				return err
			}
			conn, err := g.connect(cmd.Context(), pgoutbox.WithObserver(observer), pgoutbox.WithBehindAfter(maxAge))
			if err != nil {
				return err
			}
			defer conn.close()
			if err := mon.Add(g.schema, conn.client); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Dashboard: %s\n", mon.URL())
			return mon.Serve(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&cfg.Listen, "listen", defaultListen, "`host:port` to listen on")
	cmd.Flags().BoolVar(&cfg.ReadOnly, "read-only", false, "refuse every change through the dashboard")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "`format` of the log: text or json")
	addMetricsGroupFlag(cmd, &cfg.Groups)
	addMaxAgeFlag(cmd, &maxAge)
	return cmd
}
