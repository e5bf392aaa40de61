package pgoutbox

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/produce"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// The options that concern the client as a whole are here. Each of the others is
// in the file of its feature.

// OutboxOpt configures [New]. [Migrate], [MigrationStatus] and [MigrationSQL] take the
// same options, so that you can pass them one list. They use only [WithSchema], and
// Migrate also the logger.
//
// Most options concern one client. Some are saved in the database, and their comments say
// so. Such a value applies to every client of the outbox, unless its comment says
// otherwise. If clients give different values, the one that started last decides. A
// client that does not give the option leaves the saved value as it is.
type OutboxOpt func(*config) error

type config struct {
	schema      *dbwrap.Schema
	autoMigrate bool
	log         zerolog.Logger
	slog        *slog.Logger // where log leads, if WithSlog set it
	workerPool  *pgxpool.Pool
	pubSub      PubSub
	observer    Observer

	addHooks []produce.Hook

	middleware    []Middleware
	retry         *rules.Policy
	topicRetry    map[string]*rules.Policy
	leaseDuration time.Duration

	maintains           bool
	maintenanceInterval time.Duration
	defaultTTL          time.Duration
	healthThreshold     int
	behindAfter         time.Duration

	// stored is what the client saves in the database when it starts.
	stored schema.Settings
}

func newConfig(opts []OutboxOpt) (config, error) {
	c := config{
		autoMigrate: true, log: zerolog.Nop(),
		topicRetry: map[string]*rules.Policy{}, leaseDuration: 30 * time.Second,
		maintains: true, maintenanceInterval: 30 * time.Second, healthThreshold: 5, behindAfter: time.Minute,
	}
	c.schema, _ = dbwrap.NewSchema("outbox")
	err := apply(&c, opts)
	return c, err
}

// apply runs options of any kind, and reports every bad one. It skips a nil option.
func apply[C any, O ~func(*C) error](config *C, opts []O) error {
	var failures []error
	for _, opt := range opts {
		if opt != nil {
			if err := opt(config); err != nil {
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

// notNil refuses an option that was given nil.
func notNil(option string, ok bool) error {
	if !ok {
		return errs.Option(option, "the value is nil")
	}
	return nil
}

// validTopic refuses an option that was given a bad topic.
func validTopic(option, topic string) error { return errs.Option(option, limits.TopicProblem(topic)) }

// WithSchema sets the PostgreSQL schema that holds the outbox's tables. The
// default is "outbox". Change it if that name is taken, or to keep several
// independent outboxes in one database. Every client of an outbox needs the same name.
//
// A name is a letter or "_", then letters, digits or "_", 63 bytes at most. Its
// case is kept.
func WithSchema(name string) OutboxOpt {
	return func(c *config) error {
		schema, ok := dbwrap.NewSchema(name)
		if !ok {
			return errs.Option("WithSchema", fmt.Sprintf(`invalid schema name %.80q: want a letter or "_", then letters, digits or "_", 63 bytes at most`, name))
		}
		c.schema = schema
		return nil
	}
}

// WithWorkerPool gives the client a second pool, for delivery and all its other work.
// Only [Client.Begin] and adding then use the pool given to [New]. By default everything
// shares that one.
//
// A flush holds a connection for as long as it runs. So use this when slow or
// many flushes would leave your requests waiting for a connection. Both pools must
// lead to the same database.
func WithWorkerPool(pool *pgxpool.Pool) OutboxOpt {
	return func(c *config) error { c.workerPool = pool; return notNil("WithWorkerPool", pool != nil) }
}
