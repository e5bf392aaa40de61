package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/demo"
	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg/download"
)

func newDemoCommand(*globals) *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try the dashboard on a throwaway database with live traffic",
		Long: `Start a throwaway PostgreSQL, play a small shop on it, and serve the dashboard.
There is a flaky destination, one that goes down, a stuck key and some dead letters.
Delivered orders are archived: search for customer-42, or for an order's event id.

It uses the PostgreSQL that is installed, or else downloads one. It ignores
--database-url, and removes its database when it stops.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runDemo(cmd.Context(), listen, cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListen, "`host:port` to listen on")
	return cmd
}

func runDemo(ctx context.Context, listen string, out io.Writer) (err error) {
	const name = "demo"
	mon, err := monitor.Listen(monitor.Config{Listen: listen, Token: os.Getenv(monitor.TokenEnv)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mon.Close()) }()
	observer, err := mon.Observer(name)
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "Starting a throwaway PostgreSQL...")
	// A superuser can run programs, so other users of this machine must not get in.
	server, err := localpg.Start(ctx, localpg.Config{Password: rand.Text(), Download: download.Postgres})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	pool, err := pgxpool.New(ctx, server.URL()+"&pool_max_conns=12&client_encoding=UTF8")
	if err != nil {
		return err
	}
	client, err := pgoutbox.New(ctx, pool, append(demo.Options(), pgoutbox.WithObserver(observer))...)
	if err != nil {
		pool.Close()
		return err
	}
	defer (&connection{client: client, pool: pool}).close()
	if err := mon.Add(name, client); err != nil {
		return err
	}

	fmt.Fprintf(out, "\nDashboard: %s\n\nTo try the other commands on it, in another terminal:\n  export DATABASE_URL='%s'\n  pgoutbox stats --watch\n\nPress Ctrl-C to stop and remove the database.\n",
		mon.URL(), server.URL())
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return demo.Run(running, client, pool) })
	group.Go(func() error { return mon.Serve(running) })
	return group.Wait()
}
