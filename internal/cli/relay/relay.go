// Package relay delivers topics to destinations, as a [config.Config] says. It is
// an ordinary user of the library: claims, retries and order are the client's work.
//
// [Run] opens each route's destination once (destinations.go). It then gives each
// database a pool, a client, and a subscription for each route (source.go). The
// databases share the destinations, and one that is down holds up no other.
//
// An outage is waited out, however long it lasts. A mistake that only a person
// can fix, such as a database's refusal of the login at start, ends the relay with
// an error.
//
// Stopping has two steps, and each has a context. When "running" ends, the relay
// claims nothing more, and the flushes under way may finish. When "work" ends, at
// the shutdown timeout, they are cancelled. They are separate because a cancelled
// flush may already have reached its destination, and would then be repeated.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// Options holds what concerns the process rather than a route.
type Options struct {
	Logger zerolog.Logger
	// Stdout receives the stdout routes' messages. It must be safe for concurrent use.
	Stdout io.Writer
	// Migrate installs or upgrades the schema. Without it the relay waits for someone else to.
	Migrate         bool
	LeaseDuration   time.Duration
	ShutdownTimeout time.Duration
	// Monitor, if not nil, is served for as long as the relay runs.
	Monitor *monitor.Monitor
}

// route is a configured route with its destination open. Databases share it.
type route struct {
	config.Route
	// flusher is nil for a fan-out, which belongs to each database's client.
	flusher pgoutbox.Flusher
}

// cancelGrace is how long cancelled flushes get to record what they delivered.
const cancelGrace = 4 * time.Second

var errStuck = errors.New("gave up on a database or destination that does not answer; undelivered messages are kept")

// Run relays until ctx ends, then finishes the flushes under way and returns nil.
// It waits out any outage, and gives up only on a fault that waiting cannot cure.
func Run(ctx context.Context, cfg *config.Config, opts Options) error {
	goredis.SetLogger(redisLogger{opts.Logger})
	routes := make([]route, len(cfg.Routes))
	for i, r := range cfg.Routes {
		flusher, closeDestination, err := openDestination(r, opts)
		if closeDestination != nil {
			defer closeDestination()
		}
		if err != nil {
			return fmt.Errorf("route of topic %q: %w", r.Topic, err)
		}
		routes[i] = route{Route: r, flusher: flusher}
	}

	// Flushes run under work, which outlives ctx: cancelling one would make duplicates.
	work, cancelWork := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelWork()
	group, running := errgroup.WithContext(ctx)
	for _, db := range cfg.Databases {
		s := newSource(db, routes, opts)
		group.Go(func() error {
			if err := s.run(running, work); err != nil {
				return fmt.Errorf("database %q: %w", db.Name, err)
			}
			return nil
		})
	}
	if opts.Monitor != nil {
		opts.Logger.Info().Str("url", opts.Monitor.URL()).Msg("serving the dashboard, /metrics, /healthz and /readyz")
		group.Go(func() error { return opts.Monitor.Serve(running) })
	}
	finished := make(chan error, 1)
	go func() { finished <- group.Wait() }()

	<-running.Done()
	if ctx.Err() != nil {
		opts.Logger.Info().Msg("stopping once the flushes under way have finished")
	}
	defer time.AfterFunc(opts.ShutdownTimeout, func() {
		opts.Logger.Warn().Msg("the shutdown timeout cuts off the flushes under way; their messages are kept, and may arrive twice")
		cancelWork()
	}).Stop()
	select {
	case err := <-finished:
		if err == nil {
			opts.Logger.Info().Msg("stopped")
		}
		return err
	case <-time.After(opts.ShutdownTimeout + cancelGrace):
		return errStuck
	}
}
