package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// source relays the routes of one database. One that is down holds up no other.
type source struct {
	db     config.Database
	routes []route
	opts   Options
	log    zerolog.Logger
}

func newSource(db config.Database, routes []route, opts Options) *source {
	return &source{
		db:     db,
		routes: slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return !r.RunsOn(db.Name) }),
		opts:   opts,
		log:    opts.Logger.With().Str("database", db.Name).Logger(),
	}
}

// run relays until running ends, and then lets the flushes finish, unless work ends first.
func (s *source) run(running, work context.Context) error {
	pool, err := pgxpool.NewWithConfig(work, s.poolConfig())
	if err != nil {
		return err
	}
	defer pool.Close()
	work, cancelWork := context.WithCancel(work)
	defer cancelWork()
	wakeUps, closeWakeUps, err := s.openWakeUps(work, pool)
	if err != nil {
		return err
	}
	defer closeWakeUps()

	// Until the client is up there is no flush to spare, so stopping cancels everything.
	keepWork := context.AfterFunc(running, cancelWork)
	client, err := s.waitForClient(work, pool, wakeUps)
	keepWork()
	if err != nil {
		if running.Err() != nil {
			return nil // Stopping interrupted the wait, which is no failure.
		}
		return err
	}

	running, fail := context.WithCancelCause(running)
	defer fail(nil)
	var subscriptions sync.WaitGroup
	errs := make([]error, len(s.routes))
	for i, r := range s.routes {
		subscriptions.Go(func() {
			if errs[i] = s.subscribe(running, work, client, r); errs[i] != nil {
				fail(errs[i])
			}
		})
	}
	<-running.Done()
	// Close waits for the flushes and their detached calls. The end of work cancels them, and Run bounds the rest.
	if err := client.Close(context.WithoutCancel(work)); err != nil {
		s.log.Warn().Err(err).Msg("the client did not close cleanly")
	}
	cancelWork()
	subscriptions.Wait()
	return errors.Join(errs...)
}

// poolConfig makes room for every flush at once, unless the URL sets a size.
func (s *source) poolConfig() *pgxpool.Config {
	cfg := s.db.Pool.Copy()
	if !strings.Contains(cfg.ConnString(), "pool_max_conns") {
		size := 3 // for maintenance, wake-ups and the dashboard
		for _, r := range s.routes {
			size += r.Delivery.Concurrency
		}
		cfg.MaxConns = int32(min(size, math.MaxInt32))
	}
	return cfg
}

func (s *source) waitForClient(ctx context.Context, pool *pgxpool.Pool, wakeUps pgoutbox.PubSub) (*pgoutbox.Client, error) {
	opts := s.clientOptions()
	if s.opts.Monitor != nil {
		observer, err := s.opts.Monitor.Observer(s.db.Name)
		if err != nil {
			return nil, err
		}
		opts = append(opts, pgoutbox.WithObserver(observer))
	}
	if wakeUps != nil {
		opts = append(opts, pgoutbox.WithPubSub(wakeUps))
	}

	var client *pgoutbox.Client
	if err := persist(ctx, s.log, "waiting for the database", func() (err error) {
		if err := s.checkSchema(ctx, pool); err != nil {
			return err
		}
		client, err = pgoutbox.New(ctx, pool, opts...)
		return err
	}); err != nil {
		return nil, err
	}
	conn := s.db.Pool.ConnConfig
	s.log.Info().Str("host", conn.Host).Uint16("port", conn.Port).Str("dbname", conn.Database).Str("schema", s.db.Schema).Msg("connected")
	if s.opts.Monitor != nil {
		if err := s.opts.Monitor.Add(s.db.Name, client); err != nil {
			return nil, errors.Join(err, client.Close(ctx))
		}
	}
	return client, nil
}

func (s *source) checkSchema(ctx context.Context, pool *pgxpool.Pool) error {
	status, err := pgoutbox.MigrationStatus(ctx, pool, pgoutbox.WithSchema(s.db.Schema))
	if err == nil && !s.opts.Migrate && status.Current < status.Latest {
		return fmt.Errorf(`schema %q is at version %d of %d: run "pgoutbox migrate"`, s.db.Schema, status.Current, status.Latest)
	}
	return err
}

func (s *source) clientOptions() []pgoutbox.OutboxOpt {
	opts := []pgoutbox.OutboxOpt{
		pgoutbox.WithSchema(s.db.Schema),
		pgoutbox.WithAutoMigrate(s.opts.Migrate),
		pgoutbox.WithLeaseDuration(s.opts.LeaseDuration),
		pgoutbox.WithLogger(s.log),
	}
	for _, r := range s.routes {
		d := r.Delivery
		opts = append(opts, pgoutbox.WithTopicRetry(r.Topic, d.Retry))
		if d.TTL != nil {
			opts = append(opts, pgoutbox.WithTopicExpiration(r.Topic, *d.TTL))
		}
		if d.DeadLetterOnExpiry != nil {
			opts = append(opts, pgoutbox.WithDeadLetterOnExpiry(r.Topic, *d.DeadLetterOnExpiry))
		}
		if d.Archive != nil {
			opts = append(opts, pgoutbox.WithTopicArchive(r.Topic, *d.Archive))
		}
	}
	return opts
}

// subscribe delivers one route until the client is closed.
func (s *source) subscribe(running, work context.Context, client *pgoutbox.Client, r route) error {
	flusher := r.flusher
	if r.Destination.Kind == config.FanOut {
		flusher = client.FanOut(r.Destination.Topics...)
	}
	client.AddFlusher(r.Topic, flusher)

	d := r.Delivery
	process := []pgoutbox.ProcessOpt{pgoutbox.WithBatchSize(d.BatchSize), pgoutbox.WithFlushTimeout(d.FlushTimeout)}
	if d.FairKeys {
		process = append(process, pgoutbox.WithFairKeys())
	}
	opts := []pgoutbox.SubscribeOpt{
		pgoutbox.WithConcurrency(d.Concurrency),
		pgoutbox.WithPollInterval(d.PollInterval),
		pgoutbox.WithProcessOpts(process...),
	}
	if d.RateLimit > 0 {
		opts = append(opts, pgoutbox.WithRateLimit(d.RateLimit, d.RateBurst))
	}
	if d.Exclusive {
		opts = append(opts, pgoutbox.WithExclusive())
	}
	log := s.log.With().Str("topic", r.Topic).Logger()
	log.Info().Stringer("to", r.Destination).Bool("exclusive", d.Exclusive).Msg("relaying")
	err := persist(running, log, "cannot subscribe yet", func() error { return client.Subscribe(work, r.Topic, opts...) })
	if err != nil && running.Err() == nil {
		return fmt.Errorf("topic %q: %w", r.Topic, err)
	}
	return nil
}

// persist repeats try until it succeeds, fails for good, or ctx ends.
func persist(ctx context.Context, log zerolog.Logger, waiting string, try func() error) error {
	const firstPause, longestPause = 100 * time.Millisecond, 3 * time.Second
	for failures := 1; ; failures++ {
		err := try()
		if err == nil || ctx.Err() != nil || incurable(err) {
			return err
		}
		log.Warn().Err(err).Msg(waiting)
		if !backoff.Sleep(ctx, backoff.Delay(failures, firstPause, longestPause)) {
			return ctx.Err()
		}
	}
}

// incurable tells a mistake, which a person has to fix, from an outage.
func incurable(err error) bool {
	if code := dbwrap.Code(err); code != "" {
		// A bad setting, a pooler that loses statements, a refused login, no such database, a missing privilege.
		return slices.ContainsFunc([]string{"22", "26", "28", "3D", "42"}, func(class string) bool { return strings.HasPrefix(code, class) })
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || slices.ContainsFunc([]error{
		pgoutbox.ErrInvalidOption, pgoutbox.ErrInvalidTopic, pgoutbox.ErrForeignSchema, pgoutbox.ErrSchemaTooNew, pgoutbox.ErrClosed,
	}, func(target error) bool { return errors.Is(err, target) })
}
