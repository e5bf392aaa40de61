package consume

import (
	"context"
	"slices"
	"sync"

	"github.com/pgoutbox/pgoutbox/internal/schema"
)

// mostSavedAtOnce bounds the rows that one statement locks.
const mostSavedAtOnce = 1000

// settingsSaver saves a subscription's ttl and archive settings for each of its topics.
//
// A claim reads from the database whether to archive, so a topic's settings are saved before
// its first claim. They are saved only once in the subscription's life, or they would keep
// undoing what an operator sets for one topic. That is why the names are kept here, and not
// with the rest of a topic's state, which a pattern forgets.
//
// A nil settingsSaver has nothing to save.
type settingsSaver struct {
	consumer *Consumer
	settings schema.TopicSettings
	// sharedOnly is set for a pattern, which leaves exclusive topics alone.
	sharedOnly bool
	saved      sync.Map // The keys are topics' names.
}

func (s *subscription) newSettingsSaver() *settingsSaver {
	if s.Stored == (schema.TopicSettings{}) {
		return nil
	}
	return &settingsSaver{consumer: s.consumer, settings: s.Stored, sharedOnly: s.pattern != nil}
}

// ensure returns nil once all the topics have the settings.
func (v *settingsSaver) ensure(ctx context.Context, names ...string) error {
	if v == nil {
		return nil
	}
	var missing []string
	for _, name := range names {
		if _, saved := v.saved.Load(name); !saved {
			missing = append(missing, name)
		}
	}
	for some := range slices.Chunk(missing, mostSavedAtOnce) {
		limited, cancel := context.WithTimeout(ctx, claimLimit)
		err := v.settings.Store(limited, v.consumer.DB, some, v.sharedOnly)
		cancel()
		if err != nil {
			return err
		}
		for _, name := range some {
			v.saved.Store(name, true)
		}
		v.consumer.SettingsSaved()
	}
	return nil
}

// ensureAll is ensure for the topics of a turn.
func (v *settingsSaver) ensureAll(ctx context.Context, members []member) error {
	if v == nil {
		return nil
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.name
	}
	return v.ensure(ctx, names...)
}

// saveForKnownTopics gives a pattern's settings to its topics that have some stored already.
// One that is idle or paused gets no pass, and would go on expiring under an older ttl.
func (s *subscription) saveForKnownTopics(ctx context.Context) error {
	if s.settings == nil || s.pattern.savedForKnown {
		return nil
	}
	names, err := s.consumer.DB.SharedTopicsLike(ctx, s.pattern.Like())
	if err != nil {
		return err
	}
	sc := &s.consumer.scheduler
	names = slices.DeleteFunc(names, func(name string) bool {
		sc.mu.Lock()
		defer sc.mu.Unlock()
		return !s.owns(name)
	})
	err = s.settings.ensure(ctx, names...)
	s.pattern.savedForKnown = err == nil
	return err
}
