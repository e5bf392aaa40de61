package pgoutbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Outbox is the core of [Client], for code that fakes it. It never gains a method.
type Outbox interface {
	AddFlusher(topic string, flusher Flusher)
	AddMessages(ctx context.Context, tx pgx.Tx, topic string, msgs []MessageOpts, opts ...AddOpt) error
	ProcessMessages(ctx context.Context, topic string, opts ...ProcessOpt) ([]*sqlc.Message, error)
	Subscribe(ctx context.Context, topic string, opts ...SubscribeOpt) error
	AcquireTopic(ctx context.Context, topic string) error
	ReleaseTopic(ctx context.Context, topic string) error
}

// Client is an outbox in one schema. It is safe for concurrent use.
type Client struct {
	config
	db       *dbwrap.DB // on the worker pool
	addDB    *dbwrap.DB // on the pool that producers use
	wakeLock int64
	horizon  floor.Horizon
	session  *session.Session
	leases   *lease.Manager
	watcher  watcher
	setup    setup
	reaper   reaper
	claiming atomic.Int32 // claims on their way, over all topics

	maintenanceHealth health.Streak
	maintenanceNudge  chan struct{}

	// background ends with New's context, or once Close has seen the flushes out.
	background     context.Context
	stopBackground context.CancelFunc
	stopped        chan struct{}
	stopErr        error // read after stopped

	// closing ends when Close is called, and aborted when Close runs out of time.
	closing, aborted  context.Context
	beginClose, abort context.CancelFunc
	closed            atomic.Bool
	consuming         sync.WaitGroup // calls of ProcessMessages and Subscribe

	mu     sync.RWMutex
	topics map[string]*topic
}

// New migrates the schema, and returns a client whose background work runs
// until ctx ends or [Client.Close] is called.
//
// Besides the pool, a client that consumes or expires messages opens one
// connection of its own, so that a full pool cannot cost it a lease.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) (*Client, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, errNilPool
	}
	c := &Client{
		config: config, addDB: dbwrap.New(pool, config.schema), wakeLock: config.schema.LockKey("wake", ""),
		topics: map[string]*topic{}, stopped: make(chan struct{}), maintenanceNudge: make(chan struct{}, 1),
	}
	c.db = c.addDB
	if config.workerPool != nil {
		c.db = dbwrap.New(config.workerPool, config.schema)
	}
	if err := c.start(ctx); err != nil {
		return nil, err
	}

	c.session = session.New(session.Config{
		DB: c.db, Log: c.log, Lease: c.leaseDuration, Maintains: c.maintains, DefaultTTL: c.defaultTTL,
		AfterBeat: func(ctx context.Context, term *session.Term) error { return c.leases.Verify(ctx, term) },
	})
	c.leases = lease.NewManager(c.db, c.session, c.log, c.leaseChanged)
	c.closing, c.beginClose = context.WithCancel(context.Background())
	c.aborted, c.abort = context.WithCancel(context.Background())
	c.background, c.stopBackground = context.WithCancel(ctx)
	go c.run()
	return c, nil
}

// NewOutbox is [New], returning the interface.
func NewOutbox(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) (Outbox, error) {
	c, err := New(ctx, pool, opts...)
	if err != nil {
		return nil, err
	}
	return c, nil
}

var errNilPool = errors.New("pgoutbox: the pool is nil")

// run is the client's background life.
func (c *Client) run() {
	defer close(c.stopped)
	c.keepMaintaining(c.background)
	<-c.background.Done()

	c.leases.Close()
	ctx, cancel := dbwrap.Detach(c.background, 10*time.Second)
	defer cancel()
	c.stopErr = c.session.Close(ctx)
}

// Close ends subscriptions, waits for the flushes under way, gives up leases,
// sends pending wake-ups, and stops the background work. It leaves the pool
// open, and may be called again.
//
// If ctx ends first, the flushes are cancelled, the rest goes on unwatched, and
// Close returns ctx's error. A flusher must not wait for Close.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	c.beginClose()
	c.mu.Unlock()

	if c.closed.Load() {
		return nil
	}
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		c.consuming.Wait()
		c.stopBackground()
		<-c.stopped
	}()
	select {
	case <-finished:
		defer c.closed.Store(true)
	case <-ctx.Done():
		c.abort()
		return fmt.Errorf("pgoutbox: close: %w", ctx.Err())
	}

	// Neither failure loses anything: subscribers poll, and the session lapses.
	if c.pgPubSub != nil {
		if err := c.pgPubSub.followUp.Flush(ctx); err != nil {
			c.log.Warn().Err(err).Msg("pgoutbox: could not send the last wake-ups")
		}
	}
	if c.stopErr != nil {
		c.log.Warn().Err(c.stopErr).Msg("pgoutbox: could not end the session")
	}
	return nil
}
