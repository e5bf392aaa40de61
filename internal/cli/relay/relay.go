// Package relay delivers topics to destinations, as a [config.Config] says. It is
// an ordinary user of the library: claims, retries and order are the client's work.
//
//	relay.go         the start and the stop
//	reload.go        putting a config in force, at the start and on each reload
//	outlet.go        a route's open destination, which the databases share
//	destinations.go  opening the client of each kind of destination
//	source.go        one database, with its pool and client; one that is down holds up no other
//	subscription.go  one route on one database
//	stored.go        saving the routes' ttl and archive before anything can expire
//	logins.go        reading a database's password and certificates for each connection
//	budget.go        a pool's size, which follows its routes
//	persist.go       which errors are waited out, and which end the relay
//
// Stopping has two steps, and each has a context. When "running" ends, the relay
// claims nothing more, and the flushes under way may finish. When "work" ends, at
// the shutdown timeout, they are cancelled. They are separate because a cancelled
// flush may already have reached its destination, and would then be repeated. A
// database or a route that a reload removes takes only the first step.
package relay

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// Options holds what a relay is given besides its config.
type Options struct {
	Logger zerolog.Logger
	// Stdout receives the stdout routes' messages. It must be safe for concurrent use.
	Stdout io.Writer
	// Monitor, if not nil, is served for as long as the relay runs.
	Monitor *monitor.Monitor
	// Each value from Reloads has the relay call Load, and put what it returns in force.
	Reloads <-chan os.Signal
	Load    func() (*config.Config, error)
}

// relay is one call of Run.
type relay struct {
	Options
	// started has the settings that the relay was started with.
	started       config.Process
	running, work context.Context
	// tasks are all the relay's goroutines. An error from one ends running.
	tasks *errgroup.Group

	// reloaded says that the config in force is no longer the first.
	reloaded        atomic.Bool
	shutdownTimeout atomic.Int64 // a time.Duration

	// These are for the config in force. Only the goroutine that reloads uses them.
	sources  map[string]*source
	outlets  []*outlet
	fromFile bool
}

// cancelGrace is how long cancelled flushes get to record what they delivered.
const cancelGrace = 4 * time.Second

var errStuck = errors.New("gave up on a database or destination that does not answer; undelivered messages are kept")

// Run relays until ctx ends, then finishes the flushes under way and returns nil.
// It waits out any outage, and gives up only on a fault that waiting cannot cure.
func Run(ctx context.Context, cfg *config.Config, opts Options) error {
	goredis.SetLogger(redisLogger{opts.Logger})
	// Flushes run under work, which outlives ctx: cancelling one would make duplicates.
	work, cancelWork := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelWork()
	r := &relay{Options: opts, started: cfg.Process, work: work, sources: map[string]*source{}}
	r.shutdownTimeout.Store(int64(cfg.Process.ShutdownTimeout))
	r.tasks, r.running = errgroup.WithContext(ctx)
	r.tasks.Go(func() error { return r.keepInForce(cfg) })
	if m := opts.Monitor; m != nil {
		if m.URL() != "" {
			r.Logger.Info().Str("url", m.URL()).Msg("serving the dashboard, /metrics, /healthz and /readyz")
		}
		if m.MetricsURL() != "" {
			r.Logger.Info().Str("url", m.MetricsURL()).Msg("serving /metrics, /healthz and /readyz")
		}
		r.tasks.Go(func() error { return m.Serve(r.running) })
	}
	finished := make(chan error, 1)
	go func() { finished <- r.tasks.Wait() }()

	<-r.running.Done()
	if ctx.Err() != nil {
		r.Logger.Info().Msg("stopping once the flushes under way have finished")
	}
	timeout := time.Duration(r.shutdownTimeout.Load())
	defer time.AfterFunc(timeout, func() {
		r.Logger.Warn().Msg("the shutdown timeout cuts off the flushes under way; their messages are kept, and may arrive twice")
		cancelWork()
	}).Stop()
	select {
	case err := <-finished:
		if err == nil {
			r.Logger.Info().Msg("stopped")
		}
		return err
	case <-time.After(timeout + cancelGrace):
		return errStuck
	}
}
