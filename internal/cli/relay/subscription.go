package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
)

// route is a configured route as it applies to one database.
type route struct {
	config.Route
	outlet *outlet
	// except has the longer patterns that take some of this one's topics.
	except []pattern.Pattern
}

// routeID is what makes a route the same one after a reload, changed or not.
type routeID struct {
	topic     string
	isPattern bool
}

func (r route) id() routeID { return routeID{r.Topic, r.IsPattern} }

// sameAs relies on a route getting another outlet whenever anything that it says has changed.
func (r route) sameAs(other route) bool {
	return r.outlet == other.outlet && slices.Equal(r.except, other.except)
}

// subscription is one route at work on one database.
type subscription struct {
	route
	running context.Context
	stop    context.CancelFunc
	// exclusive says that it is, or that one of the route's earlier subscriptions was.
	exclusive bool
	// finished is closed once its flushes have ended, and those of the route's earlier subscriptions.
	finished chan struct{}
}

// setRoutes says which routes the database has from now on.
func (s *source) setRoutes(routes []route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.routes = routes; s.client != nil && s.running.Err() == nil {
		s.matchRoutes()
	}
}

// matchRoutes stops and starts subscriptions until they match the routes. It needs the lock.
//
// A pattern takes any topic that has no flusher of its own. So that none goes the wrong way
// in between, all that must stop does so first, then the flushers change, and then the rest starts.
func (s *source) matchRoutes() {
	var stopped, missing []route
	for _, sub := range s.latest {
		if sub.running.Err() == nil && !slices.ContainsFunc(s.routes, sub.sameAs) {
			sub.stop()
			stopped = append(stopped, sub.route)
		}
	}
	for _, r := range s.routes {
		if sub := s.latest[r.id()]; sub == nil || sub.running.Err() != nil {
			missing = append(missing, r)
		}
	}

	for _, r := range missing {
		if !r.IsPattern {
			s.client.AddFlusher(r.Topic, s.flusherOf(r))
		}
	}
	for _, r := range stopped {
		if slices.ContainsFunc(missing, func(next route) bool { return next.id() == r.id() }) {
			continue
		}
		s.log.Info().Str(r.Field(), r.Topic).Msg("the route is removed, and ends once its flushes have finished")
		if !r.IsPattern {
			s.client.AddFlusher(r.Topic, nil)
		}
	}
	for _, r := range missing {
		s.start(r)
	}
}

func (s *source) flusherOf(r route) pgoutbox.Flusher {
	if r.Destination.Kind != config.FanOut {
		return r.outlet
	}
	return s.client.FanOutFunc(func(msg *pgoutbox.Message) (topics []string) {
		for _, c := range r.Destination.Copies {
			if c.Takes(msg.Headers) {
				topics = append(topics, c.Topic)
			}
		}
		return topics
	})
}

// start runs a route in a goroutine. It needs the lock.
func (s *source) start(r route) {
	sub, earlier := &subscription{route: r, finished: make(chan struct{})}, s.latest[r.id()]
	sub.exclusive = r.Delivery.Exclusive || earlier != nil && earlier.exclusive
	sub.running, sub.stop = context.WithCancel(s.running)
	s.latest[r.id()] = sub
	r.outlet.subscriptions.Add(1)
	s.subscriptions.Go(func() {
		// On a shared topic the two can work side by side, as two relays do, so a slow flush
		// of the earlier one holds up only its own keys. An exclusive topic has one order for all.
		if earlier != nil && sub.exclusive {
			s.storeAhead(sub)
			<-earlier.finished
		}
		if err := s.subscribe(sub); err != nil && sub.running.Err() == nil {
			s.stopRunning(fatal{fmt.Errorf("%s %q: %w", r.Field(), r.Topic, err)})
		}
		r.outlet.subscriptions.Done()
		if earlier != nil {
			<-earlier.finished
		}
		close(sub.finished)

		s.mu.Lock()
		defer s.mu.Unlock()
		if s.latest[r.id()] == sub {
			delete(s.latest, r.id())
		}
	})
}

// subscribe delivers one route until it is stopped.
func (s *source) subscribe(sub *subscription) error {
	if sub.running.Err() != nil {
		return nil
	}
	s.budget.grow(sub.Delivery.Concurrency)
	defer s.budget.shrink(s.running, sub.Delivery.Concurrency, s.pool)
	log := s.log.With().Str(sub.Field(), sub.Topic).Logger()
	log.Info().Stringer("to", sub.Destination).Bool("exclusive", sub.Delivery.Exclusive).Msg("relaying")
	opts := append(subscribeOptions(sub.Delivery), pgoutbox.WithStop(sub.running.Done()))
	for _, p := range sub.except {
		opts = append(opts, pgoutbox.WithExcept(p.String()))
	}
	subscribe := func() error {
		if sub.IsPattern {
			return s.client.SubscribePattern(s.work, sub.Topic, s.flusherOf(sub.route), opts...)
		}
		return s.client.Subscribe(s.work, sub.Topic, opts...)
	}
	return s.relay.persist(sub.running, log, "cannot subscribe yet", func() error {
		if err := subscribe(); !errors.Is(err, pgoutbox.ErrClosed) {
			return err
		}
		return nil // The client is closed only once the source has been stopped.
	})
}

func subscribeOptions(d config.Delivery) []pgoutbox.SubscribeOpt {
	process := []pgoutbox.ProcessOpt{pgoutbox.WithBatchSize(d.BatchSize), pgoutbox.WithFlushTimeout(d.FlushTimeout)}
	if d.FairKeys {
		process = append(process, pgoutbox.WithFairKeys())
	}
	opts := []pgoutbox.SubscribeOpt{
		pgoutbox.WithConcurrency(d.Concurrency),
		pgoutbox.WithPollInterval(d.PollInterval),
		pgoutbox.WithProcessOpts(process...),
		pgoutbox.WithTopicSettings(pgoutbox.TopicSettings{Retry: &d.Retry, TTL: d.TTL, DeadLetterOnExpiry: d.DeadLetterOnExpiry, Archive: d.Archive}),
	}
	if d.RateLimit > 0 {
		opts = append(opts, pgoutbox.WithRateLimit(d.RateLimit, d.RateBurst))
	}
	if d.Exclusive {
		opts = append(opts, pgoutbox.WithExclusive())
	}
	return opts
}
