package consume

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// A poll reads a little of every topic that has messages. So the wait after one is at
	// least discoveryRest times as long as it took.
	discoveryRest  = 4
	discoveryLimit = 5 * time.Minute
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
	depth := census.NoLane
	if ready {
		depth = census.AnyLane
	}
	heads, err := s.pattern.census.List(ctx, depth)
	var exclusive []string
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
			}
		}
		if now.Sub(s.pattern.sweptAt) >= sweepEvery {
			s.sweep(now)
		}
	})
	for _, name := range exclusive {
		s.logExclusive(name)
	}
	return err
}

// hasRetriesInLine reports whether it is known that a topic's retries are overdue. To look at each
// such topic again after every poll would keep the healthy ones' delayed messages waiting.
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
