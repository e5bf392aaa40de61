package pgoutbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/consume"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/maintain"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/operate"
	"github.com/pgoutbox/pgoutbox/internal/produce"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Outbox has the core methods of [Client], as an interface for code that wants to put a
// fake in its place. It never gains a method, so a fake keeps compiling. Newer features,
// such as [Client.Run] and [Client.Begin], are on Client only.
type Outbox interface {
	AddFlusher(topic string, flusher Flusher)
	AddMessages(ctx context.Context, tx pgx.Tx, topic string, msgs []MessageOpts, opts ...AddOpt) error
	ProcessMessages(ctx context.Context, topic string, opts ...ProcessOpt) ([]*sqlc.Message, error)
	Subscribe(ctx context.Context, topic string, opts ...SubscribeOpt) error
	AcquireTopic(ctx context.Context, topic string) error
	ReleaseTopic(ctx context.Context, topic string) error
}

// Client adds, delivers and manages the messages of one outbox, which is a
// schema in a PostgreSQL database. Any number of clients, in any number of
// processes, can work on the same outbox. They coordinate through the database alone.
//
// A client is safe for concurrent use. Make one when your service starts, and
// close it when the service stops.
type Client struct {
	config config
	life   *lifecycle.Life

	wakeUps    *notify.Router
	session    *session.Session
	leases     *lease.Manager
	producer   *produce.Producer
	consumer   *consume.Consumer
	maintainer *maintain.Maintainer
	operator   *operate.Operator

	// sessionErr is why the session did not end cleanly. Close reads it once the
	// background work is over.
	sessionErr error
}

var errNilPool = errors.New("pgoutbox: the pool is nil")

// New returns a client of the outbox in the pool's database. It first creates or upgrades
// the outbox's tables, unless [WithAutoMigrate] says not to. It reports every bad option
// at once, as [ErrInvalidOption]. A service that delivers messages usually wants the
// options [WithRetry], [WithSlog] and [WithPubSub].
//
// The client works in the background, to remove old messages and to show other clients
// that it is alive. That goes on until ctx ends or [Client.Close] is called. So pass a
// context that lasts as long as your service, not one with a timeout for starting up.
// While [Client.Run] is running, the work goes on even after ctx has ended.
//
// A client that delivers or expires messages opens one connection of its own, besides the
// pool. It shows there that it is alive, so a full pool cannot make it look dead to the
// others.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) (*Client, error) {
	config, migrations, err := configureOn(pool, opts)
	if err != nil {
		return nil, err
	}
	producerDB := dbwrap.New(pool, config.schema)
	db := producerDB
	if config.workerPool != nil {
		db = dbwrap.New(config.workerPool, config.schema)
	}
	db.Log, producerDB.Log = config.log, config.log
	setup, err := schema.Start(ctx, db, migrations, config.stored, config.autoMigrate)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, life: lifecycle.New(ctx)}
	c.assemble(producerDB, db, setup)
	c.life.InBackground(c.runBackground)
	c.life.InBackground(setup.BuildIndexes)
	return c, nil
}

// assemble makes the parts of the engine, and gives each what it uses. Adds run
// on producerDB, and everything else on db.
func (c *Client) assemble(producerDB, db *dbwrap.DB, setup *schema.Setup) {
	config, log, observer := &c.config, c.config.log, engineObserver{c.config.observer}

	if pubSub, ok := config.pubSub.(*pgPubSub); ok {
		pubSub.clientLog.SetTarget(config.slog)
	}
	c.wakeUps = notify.NewRouter(db, log, transportOf(config.pubSub))
	c.session = session.New(session.Config{
		DB: db, Log: log, Lifetime: config.leaseDuration, Maintains: config.maintains, DefaultTTL: config.defaultTTL,
		HasCalls:  c.life.Pinned,
		AfterBeat: func(ctx context.Context, term *session.Term) error { return c.leases.Verify(ctx, term) },
	})
	c.leases = lease.NewManager(lease.Config{
		DB: db, Session: c.session, Life: c.life, Log: log, EnsureSchema: setup.Ensure,
		Observer: observer, WakeLocal: c.wakeUps.WakeLocal,
	})
	c.producer = &produce.Producer{
		DB: producerDB, WakeUps: c.wakeUps, Observer: observer, Hooks: config.addHooks,
		MaxPayload: cmp.Or(int(config.stored.MaxPayload), limits.DefaultPayload),
	}
	topics := census.New(db)
	reaper := session.Reaper{DB: db, Log: log, Announce: c.wakeUps.Announce}
	c.consumer = consume.New(consume.Config{
		DB: db, Census: topics, Session: c.session, Reaper: reaper, Leases: c.leases, WakeUps: c.wakeUps, Life: c.life, Log: log, EnsureSchema: setup.Ensure,
		Deliverer: &delivery.Deliverer{DB: db, Session: c.session, Life: c.life, Observer: observer, Log: log},
		Policy:    config.retry, TopicPolicies: config.topicRetry, MaintenanceInterval: config.maintenanceInterval,
		SettingsSaved: func() { c.maintainer.Nudge() },
	})
	c.maintainer = maintain.New(maintain.Config{
		DB: db, Census: topics, Setup: setup, Session: c.session, Reaper: reaper, Observer: observer, Log: log, Announce: c.wakeUps.Announce,
		Enabled: config.maintains, Interval: config.maintenanceInterval, DefaultTTL: config.defaultTTL,
	})
	c.operator = &operate.Operator{DB: db, Census: topics, Observer: observer, Announce: c.wakeUps.Announce, DefaultTTL: config.defaultTTL}
}

// runBackground maintains until ctx ends. Then it gives up the leases, and last
// the session that they and the detached calls refer to.
func (c *Client) runBackground(ctx context.Context) {
	c.maintainer.Run(ctx)
	<-ctx.Done()

	c.leases.Close()
	c.life.AwaitPins()
	ctx, cancel := dbwrap.Uninterrupted(ctx, 10*time.Second)
	defer cancel()
	c.sessionErr = c.session.Close(ctx)
}

// NewOutbox is [New] for code that wants the [Outbox] interface. That has no
// Close, so end ctx to stop the client's background work.
func NewOutbox(ctx context.Context, pool *pgxpool.Pool, opts ...OutboxOpt) (Outbox, error) {
	c, err := New(ctx, pool, opts...)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close shuts the client down without repeating any message. It ends the subscriptions,
// and waits for the flushes under way. It then gives up the client's exclusive topics, so
// that another client takes them over at once, and sends any wake-ups that have not gone
// out yet. It leaves the pool open, and may be called again.
//
// If ctx ends first, Close cancels the flushes and returns ctx's error. What was not
// delivered stays in its topic, and the exclusive topics are given up once the flushes
// have returned. So do not pass the context that told your service to stop, which has
// ended already.
//
// A flusher must not wait for Close, since Close waits for it.
func (c *Client) Close(ctx context.Context) error {
	return c.life.Close(ctx, func(ctx context.Context) {
		if err := c.wakeUps.SendPending(ctx); err != nil { // Nothing is lost: subscribers poll.
			c.config.log.Warn().Err(err).Msg("pgoutbox: could not send the last wake-ups")
		}
		if c.sessionErr != nil { // Nor here: the session lapses by itself.
			c.config.log.Warn().Err(c.sessionErr).Msg("pgoutbox: could not end the session")
		}
	})
}
