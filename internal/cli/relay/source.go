package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// source relays the routes of one database. One that is down holds up no other.
type source struct {
	relay *relay
	// db is the database as it was at the source's start. A reload that changes more than
	// its secrets makes a new source.
	db     config.Database
	log    zerolog.Logger
	logins *logins
	budget *budget

	// running and work are the relay's two steps of stopping, for this database alone.
	// The cause of running's end is the error that ends the relay, if there is one.
	running, work context.Context
	stopRunning   context.CancelCauseFunc
	subscriptions sync.WaitGroup

	// mu is never held across a statement or a flush.
	mu sync.Mutex
	// pool and client are nil until the database has been reached, and then never change.
	pool   *pgxpool.Pool
	client *pgoutbox.Client
	routes []route
	// latest has the last subscription of each route, for as long as it runs or is finishing.
	latest map[routeID]*subscription
}

// fatal is the cause of a source's end when that must end the relay.
type fatal struct{ error }

func (r *relay) startSource(db config.Database, routes []route) *source {
	log := r.Logger.With().Str("database", db.Name).Logger()
	s := &source{
		relay: r, db: db, log: log, logins: &logins{log: log, db: db, good: db}, budget: newBudget(),
		routes: routes, latest: map[routeID]*subscription{},
	}
	s.running, s.stopRunning = context.WithCancelCause(r.running)
	if r.Monitor != nil {
		r.Monitor.Expect(db.Name)
	}
	var cancelWork context.CancelFunc
	s.work, cancelWork = context.WithCancel(r.work)
	r.tasks.Go(func() error {
		defer cancelWork()
		if err := s.run(cancelWork); err != nil {
			return fmt.Errorf("database %q: %w", db.Name, err)
		}
		return nil
	})
	return s
}

// stop has the source start nothing more. It does not wait for the flushes under way.
func (s *source) stop() {
	if s.running.Err() == nil {
		s.log.Info().Msg("leaving the database once its flushes have finished")
	}
	s.stopRunning(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.relay.Monitor != nil {
		s.relay.Monitor.Remove(s.db.Name)
	}
}

// run relays until the source is stopped, and then lets the flushes finish, unless work ends first.
func (s *source) run(cancelWork context.CancelFunc) error {
	cfg := s.logins.poolConfig(func(db config.Database) *pgxpool.Config { return db.Pool })
	s.budget.govern(cfg)
	pool, err := pgxpool.NewWithConfig(s.work, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()
	wakeUps, closeWakeUps, err := s.openWakeUps(s.work, pool)
	if err != nil {
		return err
	}
	defer closeWakeUps()
	defer cancelWork()

	// Until the client is up there is no flush to spare, so stopping cancels everything.
	keepWork := context.AfterFunc(s.running, cancelWork)
	client, err := s.waitForClient(s.work, pool, wakeUps)
	keepWork()
	if err != nil {
		if s.running.Err() != nil {
			return nil // Stopping interrupted the wait, which is no failure.
		}
		return err
	}
	if err := s.begin(pool, client); err != nil {
		s.stopRunning(fatal{err})
	}

	<-s.running.Done()
	s.setRoutes(nil) // Once this has had the lock, no subscription starts.
	// Close waits for the flushes and their detached calls. The end of work cancels them, and Run bounds the rest.
	if err := client.Close(context.WithoutCancel(s.work)); err != nil {
		s.log.Warn().Err(err).Msg("the client did not close cleanly")
	}
	cancelWork()
	s.subscriptions.Wait()
	cause, _ := errors.AsType[fatal](context.Cause(s.running))
	return cause.error
}

// begin shows the client in the monitor and starts the routes, unless the source has been stopped.
func (s *source) begin(pool *pgxpool.Pool, client *pgoutbox.Client) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.Err() != nil {
		return nil
	}
	conn := s.db.Pool.ConnConfig
	s.log.Info().Str("host", conn.Host).Uint16("port", conn.Port).Str("dbname", conn.Database).Str("schema", s.db.Schema).Msg("connected")
	if s.relay.Monitor != nil {
		if err := s.relay.Monitor.Add(s.db.Name, client); err != nil {
			return err
		}
	}
	s.pool, s.client = pool, client
	s.matchRoutes()
	return nil
}

func (s *source) waitForClient(ctx context.Context, pool *pgxpool.Pool, wakeUps pgoutbox.PubSub) (client *pgoutbox.Client, err error) {
	opts := []pgoutbox.OutboxOpt{
		pgoutbox.WithSchema(s.db.Schema),
		pgoutbox.WithAutoMigrate(s.relay.started.Migrate),
		pgoutbox.WithLeaseDuration(s.relay.started.LeaseDuration),
		pgoutbox.WithBehindAfter(s.relay.started.MaxAge),
		pgoutbox.WithLogger(s.log),
	}
	if s.relay.Monitor != nil {
		observer, err := s.relay.Monitor.Observer(s.db.Name)
		if err != nil {
			return nil, err
		}
		opts = append(opts, pgoutbox.WithObserver(observer))
	}
	if wakeUps != nil {
		opts = append(opts, pgoutbox.WithPubSub(wakeUps))
	}
	err = s.relay.persist(ctx, s.log, "waiting for the database", func() error {
		installed, err := s.checkSchema(ctx, pool)
		s.mu.Lock()
		routes := s.routes
		s.mu.Unlock()
		if err == nil && installed {
			err = s.storeForPatterns(ctx, pool, routes)
		}
		if err == nil {
			client, err = pgoutbox.New(ctx, pool, slices.Concat(opts, storedOptions(routes))...)
		}
		return err
	})
	return client, err
}

func (s *source) checkSchema(ctx context.Context, pool *pgxpool.Pool) (installed bool, err error) {
	status, err := pgoutbox.MigrationStatus(ctx, pool, pgoutbox.WithSchema(s.db.Schema))
	if err == nil && !s.relay.started.Migrate && status.Current < status.Latest {
		return false, fmt.Errorf(`schema %q is at version %d of %d: run "pgoutbox migrate"`, s.db.Schema, status.Current, status.Latest)
	}
	return status.Current > 0, err
}
