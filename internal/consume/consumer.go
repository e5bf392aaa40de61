package consume

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Config is what a [Consumer] uses.
type Config struct {
	DB        *dbwrap.DB
	Session   *session.Session
	Reaper    session.Reaper
	Leases    *lease.Manager
	WakeUps   *notify.Router
	Deliverer *delivery.Deliverer
	Life      *lifecycle.Life
	Log       zerolog.Logger
	// EnsureSchema returns nil once the tables can be used.
	EnsureSchema func(context.Context) error
	// Policy is for the topics that have none in TopicPolicies. It may be nil.
	Policy        *rules.Policy
	TopicPolicies map[string]*rules.Policy
	// MaintenanceInterval is how often to look for strays, if that is under a minute.
	MaintenanceInterval time.Duration
}

// Consumer does all the consuming of one client. It is safe for concurrent use.
type Consumer struct {
	Config

	horizon floor.Horizon
	poller  poller
	rescuer rescuer
	// findStrays starts the loop of strays.go, the first time that it is called.
	findStrays func()
	// claiming counts the claims that are waiting for the database, over all topics.
	claiming atomic.Int32

	mu     sync.RWMutex
	topics map[string]*topic
}

// New returns a consumer with no flushers. It starts nothing until it is used.
func New(config Config) *Consumer {
	c := &Consumer{
		Config: config, topics: map[string]*topic{},
		poller: poller{db: config.DB, log: config.Log, findsDelayed: !config.WakeUps.Enabled()},
	}
	c.rescuer = rescuer{reaper: c.Reaper, log: c.Log, life: c.Life, subscribed: c.poller.hasSubscriptions}
	c.findStrays = sync.OnceFunc(func() { c.Life.InBackground((&strayFinder{Consumer: c}).run) })
	return c
}

// SetFlusher sets or, with nil, removes the topic's flusher. Passes that have begun keep the old one.
func (c *Consumer) SetFlusher(name string, flusher delivery.Flusher) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[name] == nil {
		c.topics[name] = &topic{
			Topic:    delivery.Topic{Name: name, Policy: cmp.Or(c.TopicPolicies[name], c.Policy)},
			claims:   claim.NewTopic(c.DB, &c.horizon, name),
			presence: presence{session: c.Session, topic: name},
		}
	}
	c.topics[name].flusher.Store(&flusher)
}

// admit lets in a call of Process or Subscribe, which Close then waits for. The
// caller must end it with c.Life.Leave.
func (c *Consumer) admit(name string) (*topic, error) {
	if err := limits.CheckTopic(name); err != nil {
		return nil, err
	}
	if err := c.Life.Admit(); err != nil {
		return nil, errs.Topic(name, "consume", err)
	}
	c.mu.RLock()
	t := c.topics[name]
	c.mu.RUnlock()
	if t == nil || t.currentFlusher() == nil {
		c.Life.Leave()
		return nil, errs.Topic(name, "consume", errs.ErrNoFlusher)
	}
	return t, nil
}

// Process makes one pass, and returns the messages that it delivered. It can
// return some beside an error.
func (c *Consumer) Process(ctx context.Context, name string, opts PassOptions) ([]*sqlc.Message, delivery.Counts, error) {
	t, err := c.admit(name)
	if err != nil {
		return nil, delivery.Counts{}, err
	}
	defer c.Life.Leave()

	t.presence.noteCall(0)
	result, err := c.pass(ctx, t, passOrder{PassOptions: opts, caller: rules.User})
	if result.refusedASlot {
		t.presence.noteCall(t.claims.OpenClaims() + 1)
	}
	return result.Messages, result.Counts, err
}

// Health returns the errors that have come threshold times in a row: one of the
// database, if there is any, and that of each topic's destination. A flush that is
// running long counts as one of those.
func (c *Consumer) Health(threshold int) (destinations map[string]error, database error) {
	database = c.poller.health.Err(threshold)
	c.mu.RLock()
	defer c.mu.RUnlock()
	for name, t := range c.topics {
		if err := t.database.Err(threshold); err != nil {
			database = fmt.Errorf("topic %q: %w", name, err)
		}
		if err := cmp.Or(t.LongFlush(), t.Destination.Err(threshold)); err != nil {
			if destinations == nil {
				destinations = map[string]error{}
			}
			destinations[name] = err
		}
	}
	return destinations, database
}
