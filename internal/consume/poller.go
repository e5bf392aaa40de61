package consume

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

const (
	// dueTolerance is how late a subscription may learn of a message that is due.
	dueTolerance = 200 * time.Millisecond
	pollLimit    = 15 * time.Second
)

// poller finds the work that no wake-up told of. It asks about all of a client's
// idle plain subscriptions in one round trip, so that many idle topics cost little. Its
// goroutine runs while there are subscriptions.
type poller struct {
	census *census.Census
	log    zerolog.Logger
	// findsDelayed is set when the client has no wake-ups. A short delay would then
	// last until the next poll, so the poller also looks for due times in between.
	findsDelayed bool
	health       health.Streak

	mu       sync.Mutex
	nextPoll map[*subscription]time.Time
	changed  nudge.Nudge
	stop     func() // ends the goroutine, and waits for it
}

func (p *poller) add(s *subscription) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.nextPoll) == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		changed := nudge.New()
		running.Go(func() { p.run(ctx, changed) })
		p.nextPoll, p.changed, p.stop = map[*subscription]time.Time{}, changed, func() { cancel(); running.Wait() }
	}
	p.nextPoll[s] = time.Now().Add(s.PollInterval)
	p.changed.Send()
}

func (p *poller) remove(s *subscription) {
	p.mu.Lock()
	delete(p.nextPoll, s)
	last, stop := len(p.nextPoll) == 0, p.stop
	p.mu.Unlock()
	if last {
		stop()
		p.health.Record(nil) // No loop is left to be unhealthy.
	}
}

func (p *poller) run(ctx context.Context, changed nudge.Nudge) {
	for last := time.Now(); ctx.Err() == nil; {
		next := p.soonestPoll()
		if between := last.Add(dueTolerance); p.findsDelayed && between.Before(next) {
			next = between
		}
		select {
		case <-time.After(time.Until(next)):
		case <-changed:
			continue
		case <-ctx.Done():
			return
		}
		err := p.look(ctx)
		if last = time.Now(); ctx.Err() == nil && p.health.Record(err) == 1 {
			p.log.Warn().Err(err).Msg("pgoutbox: polling failed")
		}
	}
}

func (p *poller) soonestPoll() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	soonest := time.Now().Add(time.Hour)
	for _, at := range p.nextPoll {
		if at.Before(soonest) {
			soonest = at
		}
	}
	return soonest
}

// look has each idle subscription that has work want a pass, now or later.
func (p *poller) look(ctx context.Context) error {
	idle, depth := p.idle(), census.NoLane
	byTopic := map[string][]*subscription{}
	for s, poll := range idle {
		if byTopic[s.owner.Name] = append(byTopic[s.owner.Name], s); poll {
			depth = census.AnyLane
		}
	}

	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	heads, err := p.census.Read(ctx, slices.Collect(maps.Keys(byTopic)), depth)
	for work := range heads.Work {
		for _, s := range byTopic[work.Topic] {
			if idle[s] || !work.Ready {
				s.schedule(func(now time.Time) { s.ask(work.Topic, dueWork, now.Add(work.DueIn), now) })
			}
		}
	}
	return err
}

// idle returns the subscriptions to ask about: those with room for a worker. The
// value is true if it is time for one's poll, and false if only its due times are wanted.
//
// When any poll is due, those that are nearly due come early. So subscriptions
// that started at different times fall into step, and share a query.
func (p *poller) idle() map[*subscription]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, anyDue := time.Now(), false
	for _, at := range p.nextPoll {
		anyDue = anyDue || !at.After(now)
	}
	idle := map[*subscription]bool{}
	for s, at := range p.nextPoll {
		poll := anyDue && at.Sub(now) <= s.PollInterval/2
		if poll {
			p.nextPoll[s] = now.Add(s.PollInterval)
		}
		if (poll || p.findsDelayed) && s.hasRoom() {
			idle[s] = poll
		}
	}
	return idle
}

func (s *subscription) hasRoom() bool {
	s.consumer.scheduler.mu.Lock()
	defer s.consumer.scheduler.mu.Unlock()
	return s.workers < s.Workers
}
