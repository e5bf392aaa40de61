package consume

import (
	"context"
	"maps"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/schema"
)

// A subscription can bring a ttl and an archive for its topics, which are saved in the database.
// A plain one saves them as it starts. A pattern's topics are not known by then, and a claim reads
// from the database whether to archive. So a pattern saves them before each topic's first claim.
//
// It does so once each time that a topic becomes its own. Any more often, and it would keep
// undoing what an operator sets for one topic.
//
// A topic can pass to another subscription at any moment, and the last to write wins. So every
// save holds Consumer.saving, and checks under it that the topic is still the subscription's.

// mostSavedAtOnce bounds the rows that one statement locks.
const mostSavedAtOnce = 1000

// saveState is how far a subscription has got with one topic's settings.
type saveState uint8

const (
	beingSaved saveState = iota + 1
	saved
)

func (s *subscription) hasSettings() bool { return s.Stored != schema.TopicSettings{} }

// saveSettings returns nil once those of the topics that are the subscription's have its settings.
func (s *subscription) saveSettings(ctx context.Context, names []string) error {
	if !s.hasSettings() {
		return nil
	}
	for some := range slices.Chunk(names, mostSavedAtOnce) {
		if err := s.saveSome(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

func (s *subscription) saveSome(ctx context.Context, names []string) error {
	c, sc := s.consumer, &s.consumer.scheduler
	if len(s.lackingSettings(names)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimLimit)
	defer cancel()
	select {
	case c.saving <- struct{}{}:
		defer func() { <-c.saving }()
	case <-ctx.Done():
		return ctx.Err()
	}

	sc.mu.Lock()
	names = s.lackingSettingsLocked(names)
	for _, name := range names {
		s.saves[name] = beingSaved
	}
	sc.mu.Unlock()
	if len(names) == 0 {
		return nil
	}
	if err := s.Stored.Store(ctx, c.DB, names, s.pattern != nil); err != nil {
		return err
	}
	sc.mu.Lock()
	for _, name := range names {
		if s.saves[name] == beingSaved { // Otherwise it has been another's meanwhile.
			s.saves[name] = saved
		}
	}
	sc.mu.Unlock()
	c.SettingsSaved()
	return nil
}

// lackingSettings returns those of the topics that the subscription has yet to save its settings for.
func (s *subscription) lackingSettings(names []string) []string {
	s.consumer.scheduler.mu.Lock()
	defer s.consumer.scheduler.mu.Unlock()
	return s.lackingSettingsLocked(names)
}

func (s *subscription) lackingSettingsLocked(names []string) (lacking []string) {
	if s.stoppedByUser() {
		return nil
	}
	for _, name := range names {
		if s.saves[name] != saved && (s.pattern == nil || s.owns(name)) {
			lacking = append(lacking, name)
		}
	}
	return lacking
}

// saveForTurn is saveSettings for the topics of a pass.
func (s *subscription) saveForTurn(ctx context.Context, t *turn) error {
	if !s.hasSettings() {
		return nil
	}
	names := make([]string, len(t.members))
	for i, m := range t.members {
		names[i] = m.name
	}
	return s.saveSettings(ctx, names)
}

// saveForKnownTopics gives a pattern's settings to its topics that have some stored already.
// One that is idle or paused gets no pass, and would go on expiring under an older ttl.
func (s *subscription) saveForKnownTopics(ctx context.Context) error {
	if !s.hasSettings() || s.pattern.savedForKnown.Swap(true) {
		return nil
	}
	names, err := s.consumer.DB.SharedTopicsLike(ctx, s.pattern.Like())
	if err == nil {
		err = s.saveSettings(ctx, names)
	}
	if err != nil {
		s.pattern.savedForKnown.Store(false)
	}
	return err
}

// forgetOthersSaves has a pattern save its settings again for the topics that are now
// another's, if they come back. It needs the scheduler's lock.
func (s *subscription) forgetOthersSaves() {
	maps.DeleteFunc(s.saves, func(name string, _ saveState) bool { return !s.owns(name) })
}
