package consume

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// A poll reads a little of every topic that has messages. So the wait after one is at
	// least discoveryRest times as long as it took.
	discoveryRest  = 4
	discoveryLimit = 5 * time.Minute
	// mostLookedBehind bounds what topics with overdue retries add to a poll.
	mostLookedBehind = 256
)

// keepDiscovering polls for a pattern, until the subscription ends. It is the [poller]'s work,
// for topics whose names are not known. It goes on while the workers are busy, or a
// backlog would hide every topic that is new.
func (s *subscription) keepDiscovering() {
	c, p := s.consumer, s.pattern
	for nextPoll := time.Now(); ; {
		started := time.Now()
		ready := !started.Before(nextPoll)
		err := s.discover(s.waiting, ready)
		if s.waiting.Err() != nil {
			return
		}
		failures, rest := p.polls.Record(err), discoveryRest*time.Since(started)
		if failures == 1 {
			c.Log.Warn().Err(err).Str("pattern", s.owner.Name).Msg("pgoutbox: polling failed")
		}
		if ready && err != nil {
			nextPoll = time.Now().Add(min(s.PollInterval, backoff.Standard(failures)))
		} else if ready {
			nextPoll = time.Now().Add(max(s.PollInterval, min(rest, time.Minute)))
		}

		wait := time.Until(nextPoll)
		if !c.WakeUps.Enabled() { // A short delay would otherwise last until the next poll.
			wait = min(wait, max(dueTolerance, rest))
		}
		select {
		case <-time.After(wait):
		case <-p.lookNow:
			nextPoll = time.Now()
		case <-s.waiting.Done():
			return
		}
	}
}

// foresight is how far ahead a poll looks for due times. A later poll finds those beyond.
func (s *subscription) foresight() time.Duration {
	return 2 * min(max(s.PollInterval, time.Minute), 24*365*time.Hour)
}

// discover has the topics that have work want a pass. It looks for ready messages only if ready is true.
func (s *subscription) discover(ctx context.Context, ready bool) error {
	ctx, cancel := context.WithTimeout(ctx, discoveryLimit)
	defer cancel()
	if err := s.consumer.EnsureSchema(ctx); err != nil {
		return err
	}
	// It may be long until the first pass, and operators must see the subscription meanwhile.
	s.pattern.registering.Do(func() { s.consumer.register(ctx, passOrder{PassOptions: s.Pass, owner: s.owner, policy: s.Policy}) })
	if err := s.saveForKnownTopics(ctx); err != nil {
		return err
	}
	depth := census.NoLane
	if ready {
		depth = census.AnyLane
	}
	heads, err := s.pattern.census.List(ctx, depth)
	var exclusive []string
	var hiding []*topic
	s.schedule(func(now time.Time) {
		for row := range heads.Work {
			switch {
			case row.DueIn > s.foresight():
			case row.Exclusive:
				if s.pattern.Match(row.Topic) && s.owns(row.Topic) {
					exclusive = append(exclusive, row.Topic)
				}
			case row.Ready:
				s.ask(row.Topic, readyWork, now, now)
			case row.DueIn > 0 || !s.hasRetriesInLine(row.Topic):
				s.ask(row.Topic, dueWork, now.Add(row.DueIn), now)
			default:
				hiding = append(hiding, s.feeds[row.Topic].topic)
			}
		}
		if now.Sub(s.pattern.sweptAt) >= sweepEvery {
			s.sweep(now)
		}
	})
	for _, name := range exclusive {
		s.logExclusive(name)
	}
	if err != nil || len(hiding) == 0 {
		return err
	}
	return s.lookBehindRetries(ctx, hiding)
}

// lookBehindRetries has those of the topics want a pass in which something is due that has never
// failed. A poll sees only each topic's earliest due time, so an overdue retry hides the rest.
//
// What it finds is only a hint, so it need not check the floors as a claim does.
func (s *subscription) lookBehindRetries(ctx context.Context, topics []*topic) error {
	topics = s.pattern.nextToLookBehind(topics)
	steps, found := make([]dbwrap.Step, len(topics)), make([]dbsqlc.SurveyUntriedRow, len(topics))
	for i, t := range topics {
		floors := t.Claims.Floors.View().UntriedDues()
		steps[i].Call = func(q *dbsqlc.Queries) (err error) {
			found[i], err = q.SurveyUntried(ctx, t.Name, floors)
			return err
		}
	}
	if err := s.consumer.DB.Together(ctx, steps...); err != nil {
		return err
	}
	s.schedule(func(now time.Time) {
		for i, t := range topics {
			// A slow key that is due is waiting for a place, and will be offered one.
			if slices.ContainsFunc(found[i].Dues[:floor.SlowHolds], func(at pgtype.Timestamptz) bool { return at.Valid }) {
				s.ask(t.Name, dueWork, now, now)
			}
		}
	})
	return nil
}

// nextToLookBehind picks up to mostLookedBehind of the topics, going round them by name from poll to poll.
func (p *patternState) nextToLookBehind(topics []*topic) []*topic {
	if len(topics) <= mostLookedBehind {
		return topics
	}
	slices.SortFunc(topics, func(a, b *topic) int { return strings.Compare(a.Name, b.Name) })
	first := max(slices.IndexFunc(topics, func(t *topic) bool { return t.Name > p.lookedBehind }), 0)
	topics = slices.Concat(topics[first:], topics[:first])[:mostLookedBehind]
	p.lookedBehind = topics[len(topics)-1].Name
	return topics
}

// hasRetriesInLine reports whether it is known that a topic's retries are overdue. To give each
// such topic a pass after every poll would keep the healthy ones' delayed messages waiting.
func (s *subscription) hasRetriesInLine(name string) bool {
	f := s.feeds[name]
	return f != nil && !f.wishes[retryWork].IsZero()
}

// discoveryErr returns the error of a pattern whose polls have failed threshold times in a row.
func (sc *scheduler) discoveryErr(threshold int) error {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	for _, s := range sc.patterns {
		if err := s.pattern.polls.Err(threshold); err != nil {
			return err
		}
	}
	return nil
}
