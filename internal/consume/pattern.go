package consume

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

// A pattern may match any number of topics, so its subscription forgets those that are idle.
// That is safe, since polls find a topic whether it is remembered or not. A sweep drops the
// topics that have had no pass since the sweep before.
const (
	sweepEveryTopics = 12_000
	sweepEvery       = 5 * time.Minute
	// exclusiveRest is how long wake-ups are ignored for a topic that has proved exclusive.
	exclusiveRest = 2 * time.Second
)

// patternState is what a pattern's subscription has, and a plain one has not.
type patternState struct {
	pattern.Pattern
	// census covers the names that begin as the pattern does.
	census *census.Census
	// lookNow asks for a poll ahead of time, and polls counts those that failed.
	lookNow     nudge.Nudge
	polls       health.Streak
	registering sync.Once
	// skipped has the names of the exclusive topics that have been logged.
	skipped sync.Map
	// savedForKnown says that the next poll need not look for topics that lack the subscription's settings.
	savedForKnown atomic.Bool
	// lookedBehind is the last topic whose retries a poll looked behind. Only polls use it.
	lookedBehind string

	// The scheduler's lock guards these.
	sweptAt    time.Time
	remembered int // how many topics have had their first pass since then
}

// SubscribePattern keeps the topics that match drained, until ctx ends or the client is closed.
func (c *Consumer) SubscribePattern(ctx context.Context, p pattern.Pattern, flusher delivery.Flusher, opts SubscribeOptions) error {
	if err := c.Life.Admit(); err != nil {
		return errs.Topic(p.String(), "subscribe", err)
	}
	defer c.Life.Leave()

	s := c.patternSubscription(p, flusher, opts)
	s.lines.mostTroubled = max(min(opts.Workers, permitsOf(c.DB.Pool))-1, 1)
	return s.run(ctx, s.servePattern)
}

func (c *Consumer) patternSubscription(p pattern.Pattern, flusher delivery.Flusher, opts SubscribeOptions) *subscription {
	return &subscription{
		SubscribeOptions: opts, consumer: c, owner: c.standIn(p, flusher), feeds: map[string]*feed{},
		pattern: &patternState{
			Pattern: p, census: c.Census.WithPrefix(p.Prefix()), lookNow: nudge.New(), sweptAt: time.Now(),
		},
	}
}

// standIn returns the topic that stands for a pattern in its mixed batches.
func (c *Consumer) standIn(p pattern.Pattern, flusher delivery.Flusher) *topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.patterns[p] == nil {
		c.patterns[p] = &presence{record: patternRecord{c.Session, p}}
	}
	t := &topic{presence: c.patterns[p]}
	t.Name, t.Claims = p.String(), claim.NewTopic(c.DB, c.Census.Horizon, p.String())
	// No message is judged by this policy. That it has one says that crashes must be counted.
	for name, policy := range c.TopicPolicies {
		if p.Match(name) {
			t.ownPolicy = policy
		}
	}
	t.flusher.Store(&flusher)
	return t
}

// servePattern is the life of a pattern's subscription.
func (s *subscription) servePattern() error {
	// A wake-up that comes before the subscription is open is dropped. The first poll finds its topic.
	stopListening, err := s.consumer.WakeUps.ListenToPattern(s.waiting, s.pattern.Pattern, s.PollInterval, func(name string) {
		if name == "" {
			s.pattern.lookNow.Send()
		} else {
			s.wake(name)
		}
	})
	if err != nil {
		return err
	}
	defer stopListening()
	defer s.countWorkersIn()()
	return s.whileOpen(s.keepDiscovering)
}

// logExclusive says that the pattern skips a topic, unless it has said so before.
func (s *subscription) logExclusive(name string) {
	if _, logged := s.pattern.skipped.LoadOrStore(name, true); !logged {
		s.consumer.Log.Warn().Str("pattern", s.owner.Name).Str("topic", name).Msg("pgoutbox: the topic is exclusive, so the pattern skips it")
	}
}

// The methods below need the scheduler's lock.

// feedOf returns the feed of a topic, or nil if the topic is not this subscription's.
func (s *subscription) feedOf(name string) *feed {
	f := s.feeds[name]
	if f == nil && s.pattern != nil && s.isOpen && s.pattern.Match(name) && s.owns(name) {
		f = &feed{name: name}
		s.feeds[name] = f
	}
	return f
}

// owns reports whether a topic that matches the pattern is left to it: it is no exception,
// has no flusher of its own on this client, and matches no longer pattern.
func (s *subscription) owns(name string) bool {
	beaten := slices.ContainsFunc(s.consumer.scheduler.patterns, func(other *subscription) bool {
		return other.pattern.Beats(s.pattern.Pattern) && other.pattern.Match(name)
	})
	excepted := s.excepts(name)
	return !beaten && !excepted && s.consumer.withFlusher(name) == nil
}

// remember gives a feed what its first pass needs.
func (s *subscription) remember(f *feed) {
	f.topic = s.consumer.newTopic(f.name)
	f.topic.presence.underPattern = true
	s.pattern.census.Seed(f.name, &f.topic.Claims.Floors)
	f.limit = newRateLimit(quota{s.PerSecond, s.Burst})
	if s.pattern.remembered++; s.pattern.remembered == sweepEveryTopics {
		s.sweep(time.Now())
	}
}

// sweep forgets the idle topics. One whose next message is due long from now counts as idle.
func (s *subscription) sweep(now time.Time) {
	s.pattern.sweptAt, s.pattern.remembered = now, 0
	farOff := now.Add(s.foresight())
	s.dropIf(func(f *feed) bool {
		used := f.used
		f.used = false
		return !used && f.passes == 0 && !f.awaitsPlace && !slices.ContainsFunc(f.wishes[:], func(at time.Time) bool { return hasCome(at, farOff) }) &&
			!f.pace.until.After(now) && (f.limit == nil || f.limit.isFull(now))
	})
}

// mayHaveGained has a pattern look now for topics that another subscription has let go of.
func (p *patternState) mayHaveGained() {
	p.savedForKnown.Store(false)
	p.lookNow.Send()
}

// flusherChanged takes a topic from the patterns or, if it no longer has a flusher, gives it back.
func (sc *scheduler) flusherChanged(name string, hasOne bool) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	for _, s := range sc.patterns {
		if hasOne {
			delete(s.saves, name)
		}
		if f := s.feeds[name]; f != nil && hasOne {
			s.drop(f)
		} else if !hasOne && s.pattern.Match(name) {
			s.pattern.mayHaveGained()
		}
	}
}
