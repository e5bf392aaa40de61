package schema

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// ErrNotMigrated says that the client may not migrate, and nobody else has yet.
var ErrNotMigrated = errors.New(`its tables are missing or out of date: run Migrate, or "pgoutbox migrate"`)

// Settings are the options that a client saves in the database, where they
// apply to every client. A zero or nil field leaves what is stored as it is.
type Settings struct {
	DedupWindow, DeadRetention, InboxRetention time.Duration
	MaxPayload                                 int32

	topics map[string]*TopicSettings
}

// TopicSettings are the [Settings] of one topic.
type TopicSettings struct {
	TTL, ArchiveFor *time.Duration
	DeadOnExpiry    *bool
}

// Topic returns the settings of a topic, for the caller to fill in.
func (s *Settings) Topic(name string) *TopicSettings {
	if s.topics == nil {
		s.topics = map[string]*TopicSettings{}
	}
	if s.topics[name] == nil {
		s.topics[name] = &TopicSettings{}
	}
	return s.topics[name]
}

func (s *Settings) store(ctx context.Context, db *dbwrap.DB) error {
	all := dbsqlc.SetSettingsParams{
		DedupWindow: s.DedupWindow, DeadRetention: s.DeadRetention, InboxRetention: s.InboxRetention, MaxPayload: s.MaxPayload,
	}
	// A client with nothing to store must work under a role that may not write here.
	if all != (dbsqlc.SetSettingsParams{}) {
		if err := db.SetSettings(ctx, all); err != nil {
			return fmt.Errorf("store settings: %w", err)
		}
	}
	for name, topic := range s.topics {
		if err := topic.Store(ctx, db, []string{name}, false); err != nil {
			return fmt.Errorf("store the settings of topic %q: %w", name, err)
		}
	}
	return nil
}

// Store saves the settings for each of the topics. It leaves out those that are exclusive
// if sharedOnly is true.
func (t *TopicSettings) Store(ctx context.Context, db *dbwrap.DB, topics []string, sharedOnly bool) error {
	params := dbsqlc.SetTopicsParams{Topics: topics, SharedOnly: sharedOnly}
	if t.TTL != nil {
		params.Ttl = dbwrap.Interval(*t.TTL)
	}
	if t.ArchiveFor != nil {
		params.ArchiveFor = dbwrap.Interval(*t.ArchiveFor)
	}
	if t.DeadOnExpiry != nil {
		params.DeadOnExpiry = dbwrap.Bool(*t.DeadOnExpiry)
	}
	return db.SetTopics(ctx, params)
}

// Setup takes one client from its constructor to a schema that it can use. A
// client that may not migrate can be made before its tables exist, so whatever
// needs them calls [Setup.Ensure] first.
type Setup struct {
	db         *dbwrap.DB
	migrations *Migrations
	settings   Settings
	// lacksIndexes says that the client may migrate, and had indexes to build when it started.
	lacksIndexes bool

	turn chan struct{} // a lock that can be waited for with a context
	done atomic.Bool
}

// Start begins a client's setup. If it may migrate, it finishes the setup or
// fails. If not, it tries once, and fails only for a schema that can never work.
func Start(ctx context.Context, db *dbwrap.DB, migrations *Migrations, settings Settings, mayMigrate bool) (*Setup, error) {
	s := &Setup{db: db, migrations: migrations, settings: settings, turn: make(chan struct{}, 1)}
	if mayMigrate {
		if err := migrations.Apply(ctx, db); err != nil {
			return nil, errs.Schema(db.Schema.Name(), err)
		}
		missing, err := migrations.indexesToBuild(ctx, db)
		s.lacksIndexes = err != nil || len(missing) > 0 // The client works without them, so an error can wait.
	}
	err := s.Ensure(ctx)
	if err != nil && (mayMigrate || errors.Is(err, errs.ErrForeignSchema) || errors.Is(err, errs.ErrSchemaTooNew)) {
		return nil, err
	}
	return s, nil
}

// BuildIndexes is the part of the setup that nothing waits for. A failure is logged, and
// left for the next client that starts.
func (s *Setup) BuildIndexes(ctx context.Context) {
	if !s.lacksIndexes {
		return
	}
	if err := s.migrations.BuildIndexes(ctx, s.db); err != nil && ctx.Err() == nil {
		s.db.Log.Warn().Err(errs.Schema(s.db.Schema.Name(), err)).Msg(`pgoutbox: could not build an index; run "pgoutbox migrate"`)
	}
}

// Done reports whether Ensure has succeeded.
func (s *Setup) Done() bool { return s.done.Load() }

// Ensure checks the schema's version and stores the client's settings. Once
// that has succeeded, it costs nothing.
func (s *Setup) Ensure(ctx context.Context) error {
	if s.Done() {
		return nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.Done() {
		return nil
	}
	err := s.checkAndStore(ctx)
	s.done.Store(err == nil)
	return errs.Schema(s.db.Schema.Name(), err)
}

// Repeat does the setup again, for a client whose tables were emptied while it ran.
func (s *Setup) Repeat(ctx context.Context) error {
	return errs.Schema(s.db.Schema.Name(), s.checkAndStore(ctx))
}

func (s *Setup) checkAndStore(ctx context.Context) error {
	state, err := s.migrations.inspectAndRestore(ctx, s.db)
	switch {
	case err != nil:
		return err
	case state.Refusal != nil:
		return state.Refusal
	case state.Version < s.migrations.Latest():
		return ErrNotMigrated
	}
	return s.settings.store(ctx, s.db)
}
