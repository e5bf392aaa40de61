package chaos

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// cluster is a primary and its synchronous standby.
type cluster struct {
	primary, standby *localpg.Server
}

func startCluster(t *testing.T, durable bool) *cluster {
	t.Helper()
	long.Test(t, "it runs two servers and six processes through every kind of fault")
	c := &cluster{primary: pgtest.Server(t, localpg.Config{Durable: durable, Settings: map[string]string{
		"max_connections": "300",
		// A promoted standby inherits this, and so commits nothing until it has a standby of its own.
		"synchronous_standby_names":   "standby",
		"wal_retrieve_retry_interval": "50ms",
		"wal_keep_size":               "1GB",
		"autovacuum_naptime":          "5s",
	}})}
	t.Cleanup(func() {
		for _, server := range []*localpg.Server{c.standby, c.primary} {
			if server != nil {
				if err := server.Stop(); err != nil {
					t.Error(err)
				}
			}
		}
	})
	if err := c.addStandby(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *cluster) addStandby(ctx context.Context) (err error) {
	if c.standby, err = c.primary.StartStandby(ctx, "standby"); err != nil {
		return err
	}
	return c.awaitSync(ctx)
}

func (c *cluster) awaitSync(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, c.primary.URL())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	const inSync = "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming')"
	for {
		var ready bool
		if err := conn.QueryRow(ctx, inSync).Scan(&ready); err != nil || ready {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *cluster) crashAndRestart(ctx context.Context) error {
	if err := c.primary.Crash(ctx); err != nil {
		return err
	}
	if err := c.primary.Restart(ctx); err != nil {
		return err
	}
	return c.awaitSync(ctx)
}

// failOver crashes the primary for good, and promotes the standby.
func (c *cluster) failOver(ctx context.Context, redirect func(hostPort string) error) error {
	if err := c.primary.Crash(ctx); err != nil {
		return err
	}
	lost := c.primary
	c.primary, c.standby = c.standby, nil
	// Clients are sent over first, so they also meet the server while it is read-only.
	if err := errors.Join(redirect(localproc.Addr(c.primary.Port())), c.primary.Promote(ctx), lost.Stop()); err != nil {
		return err
	}
	return c.addStandby(ctx)
}

// version is the server's version, such as 15.4.
func (c *cluster) version(ctx context.Context) (version string, err error) {
	conn, err := pgx.Connect(ctx, c.primary.URL())
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	err = conn.QueryRow(ctx, "SELECT split_part(current_setting('server_version'), ' ', 1)").Scan(&version)
	return version, err
}
