package relay

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/schema"
)

// A route's ttl and archive are saved in the database, which its subscription sees to. But a
// new client starts expiring messages at once, before it has any subscription. An operator who
// raises a ttl to save a backlog would lose it to the old one. So what is here saves them first.

// storedOptions has [pgoutbox.New] save the settings of the routes that name their topic.
func storedOptions(routes []route) (opts []pgoutbox.OutboxOpt) {
	for _, r := range routes {
		d := r.Delivery
		if r.IsPattern {
			continue
		}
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

// storeForPatterns saves the settings of the other routes, for their topics that have some already.
func (s *source) storeForPatterns(ctx context.Context, pool *pgxpool.Pool, routes []route) error {
	db := s.queriesOn(pool)
	for _, r := range routes {
		settings := r.stored()
		if !r.IsPattern || settings == (schema.TopicSettings{}) {
			continue
		}
		topics, err := db.SharedTopicsLike(ctx, r.Pattern().Like())
		if err == nil {
			err = settings.Store(ctx, db, slices.DeleteFunc(topics, func(topic string) bool { return r.leaves(topic, routes) }), true)
		}
		if err != nil {
			return fmt.Errorf("store the settings of pattern %q: %w", r.Topic, err)
		}
	}
	return nil
}

// storeAhead saves the settings of a subscription that has to wait for an earlier one's flush.
// A destination that hangs is just when a ttl gets raised.
func (s *source) storeAhead(sub *subscription) {
	settings := sub.stored()
	if settings == (schema.TopicSettings{}) {
		return
	}
	log := s.log.With().Str(sub.Field(), sub.Topic).Logger()
	// It fails only once the subscription is stopped, since there has been a reload.
	_ = s.relay.persist(sub.running, log, "cannot save the topic's settings yet", func() error {
		return settings.Store(sub.running, s.queriesOn(s.pool), []string{sub.Topic}, false)
	})
}

func (s *source) queriesOn(pool *pgxpool.Pool) *dbwrap.DB {
	name, _ := dbwrap.NewSchema(s.db.Schema) // It has been checked.
	return dbwrap.New(pool, name)
}

func (r route) stored() schema.TopicSettings {
	return schema.TopicSettings{TTL: r.Delivery.TTL, DeadOnExpiry: r.Delivery.DeadLetterOnExpiry, ArchiveFor: r.Delivery.Archive}
}

// leaves reports whether a topic that matches r's pattern belongs to another of the routes.
func (r route) leaves(topic string, routes []route) bool {
	matches := func(p pattern.Pattern) bool { return p.Match(topic) }
	return slices.ContainsFunc(r.except, matches) ||
		slices.ContainsFunc(routes, func(other route) bool { return !other.IsPattern && other.Topic == topic })
}
