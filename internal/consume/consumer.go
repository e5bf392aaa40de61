package consume

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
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
	Census    *census.Census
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
	// SettingsSaved is called when a subscription has saved a topic's settings. It must not block.
	SettingsSaved func()
}

// Consumer does all the consuming of one client. It is safe for concurrent use.
type Consumer struct {
	Config

	scheduler scheduler
	poller    poller
	rescuer   rescuer
	// findStrays starts the loop of strays.go, the first time that it is called.
	findStrays func()
	gatherer   gatherer
	// saving has a value in it while a subscription saves settings. It is a lock that can be waited for with a context.
	saving chan struct{}

	mu     sync.RWMutex
	topics map[string]*topic
	// patterns has the presence that all subscriptions to one pattern share.
	patterns map[pattern.Pattern]*presence
	roster   roster
}

// New returns a consumer with no flushers. It starts nothing until it is used.
func New(config Config) *Consumer {
	c := &Consumer{
		Config: config, topics: map[string]*topic{}, patterns: map[pattern.Pattern]*presence{},
		roster:    newRoster(),
		saving:    make(chan struct{}, 1),
		scheduler: scheduler{plain: map[string][]*subscription{}},
		poller:    poller{census: config.Census, log: config.Log, findsDelayed: !config.WakeUps.Enabled()},
	}
	c.rescuer = rescuer{reaper: c.Reaper, log: c.Log, life: c.Life, subscribed: c.scheduler.hasSubscriptions}
	c.findStrays = sync.OnceFunc(func() { c.Life.InBackground((&strayFinder{Consumer: c}).run) })
	return c
}

// SetFlusher sets or, with nil, removes the topic's flusher. Passes that have begun keep the old one.
func (c *Consumer) SetFlusher(name string, flusher delivery.Flusher) {
	c.mu.Lock()
	if c.topics[name] == nil {
		c.topics[name] = c.newTopic(name)
	}
	if c.topics[name].flusher.Store(&flusher); flusher == nil {
		c.roster.stopRun(name)
	}
	c.roster.announce()
	c.mu.Unlock()
	c.scheduler.flusherChanged(name, flusher != nil)
}

// withFlusher returns the topic if it has a flusher, or nil.
func (c *Consumer) withFlusher(name string) *topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if t := c.topics[name]; t != nil && t.currentFlusher() != nil {
		return t
	}
	return nil
}

// allTopics lists every topic that the client has state for.
func (c *Consumer) allTopics() []*topic {
	c.mu.RLock()
	topics := slices.Collect(maps.Values(c.topics))
	c.mu.RUnlock()

	c.scheduler.mu.Lock()
	defer c.scheduler.mu.Unlock()
	for _, s := range c.scheduler.patterns {
		topics = append(topics, s.owner)
		for _, f := range s.feeds {
			if f.topic != nil {
				topics = append(topics, f.topic)
			}
		}
	}
	return topics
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
	t := c.withFlusher(name)
	if t == nil {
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
	result, _ := c.pass(ctx, t, passOrder{PassOptions: opts, owner: t, caller: rules.User})
	if result.refusedASlot {
		t.presence.noteCall(t.Claims.OpenClaims() + 1)
	}
	return result.Messages, result.Counts, result.err
}
