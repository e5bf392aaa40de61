package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

// SubscribeOptions are the root package's SubscribeOpts, which document them.
type SubscribeOptions struct {
	PollInterval time.Duration
	Exclusive    bool
	// Workers is how many passes may run at once.
	Workers int
	// PerSecond and Burst limit the rate of messages. With a Burst of 0 there is no limit.
	PerSecond float64
	Burst     int
	Pass      PassOptions
	// Stop, if not nil, ends the subscription once it is closed, and lets its passes finish.
	Stop <-chan struct{}
	// Except has the topics that a pattern or Run leaves alone.
	Except []pattern.Pattern
	// Policy, if not nil, is for the topics that have no retry policy of their own.
	Policy *rules.Policy
	// Stored is saved in the database for each of the subscription's topics.
	Stored schema.TopicSettings
}

func (o *SubscribeOptions) excepts(name string) bool {
	return slices.ContainsFunc(o.Except, func(p pattern.Pattern) bool { return p.Match(name) })
}

// subscription is one call of Subscribe or SubscribePattern.
type subscription struct {
	SubscribeOptions
	consumer *Consumer
	// owner is the topic, or one that stands for the pattern. It has the flusher.
	owner   *topic
	pattern *patternState // nil for a plain subscription
	lease   *lease.Want   // nil unless exclusive
	calls   delivery.Calls

	// Close ends a worker's waits, but must let its pass finish. So there are two
	// contexts: waiting, which Close and stop end, and ctx for the passes.
	ctx, waiting context.Context
	stop         context.CancelCauseFunc
	running      sync.WaitGroup // the workers

	// The scheduler's lock guards these.
	isOpen  bool
	feeds   map[string]*feed
	lines   lines
	workers int // how many are running
	places  places
	// saves outlasts the feeds, which a pattern forgets. See settings.go.
	saves map[string]saveState
}

// Subscribe keeps the topic drained until ctx ends, it is stopped or the client is closed.
func (c *Consumer) Subscribe(ctx context.Context, name string, opts SubscribeOptions) error {
	defer c.takeFromRun(ctx, name)()
	return c.subscribe(ctx, name, opts)
}

func (c *Consumer) subscribe(ctx context.Context, name string, opts SubscribeOptions) error {
	t, err := c.admit(name)
	if err != nil {
		return err
	}
	defer c.Life.Leave()

	s := &subscription{SubscribeOptions: opts, consumer: c, owner: t, feeds: map[string]*feed{
		name: {name: name, topic: t, limit: t.rateLimit(quota{opts.PerSecond, opts.Burst}), company: ownSubscription},
	}}
	return s.run(ctx, s.serveTopic)
}

// run returns once serve has, with why the subscription ended.
func (s *subscription) run(ctx context.Context, serve func() error) error {
	c := s.consumer
	s.ctx = ctx
	s.waiting, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	defer context.AfterFunc(c.Life.Closing, func() { s.stop(errs.ErrClosed) })()
	s.calls = delivery.Calls{Workers: s.Workers, Freed: s.resume, Ended: s.callEnded}
	s.saves = map[string]saveState{}
	if s.Stop != nil {
		go func() {
			select {
			case <-s.Stop:
				s.stop(errStopped)
			case <-s.waiting.Done():
			}
		}()
	}

	err := serve()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if s.stoppedByUser() {
		return nil
	}
	if c.Life.Stage() != lifecycle.Open {
		err = errs.ErrClosed
	}
	return errs.Topic(s.owner.Name, "subscribe", err)
}

// stoppedByUser reports whether Stop is closed. It does not wait for the goroutine that
// watches Stop, so a message that is added after the stop is never flushed.
func (s *subscription) stoppedByUser() bool {
	stopped := isClosed(s.Stop)
	if stopped {
		s.stop(errStopped)
	}
	return stopped
}

func isClosed(stop <-chan struct{}) bool {
	select {
	case <-stop:
		return true
	default:
		return false
	}
}

// resume starts the passes that had to wait for something outside the scheduler.
func (s *subscription) resume() { s.schedule(s.offerPlace) }

// serveTopic is a plain subscription's life.
func (s *subscription) serveTopic() error {
	c, name := s.consumer, s.owner.Name
	if s.hasSettings() {
		if err := c.EnsureSchema(s.waiting); err != nil {
			return err
		}
		if err := s.saveSettings(s.waiting, []string{name}); err != nil {
			return fmt.Errorf("save the topic's settings: %w", err)
		}
	}
	// Listen before the first pass. A commit is then either seen by that pass, or heard.
	stopListening, err := c.WakeUps.Listen(s.waiting, name, s.PollInterval, func() { s.wake(name) })
	if err != nil {
		return err
	}
	defer stopListening()
	defer s.countWorkersIn()()
	if s.Exclusive {
		if s.lease, err = c.Leases.Await(s.waiting, name); err != nil {
			return err
		}
		defer s.lease.Abandon(s.ctx)
	}
	return s.whileOpen(func() {
		c.poller.add(s)
		defer c.poller.remove(s)
		s.wake(name)
		<-s.waiting.Done()
	})
}

// countWorkersIn tells the other clients of the subscription's workers, until out is called.
func (s *subscription) countWorkersIn() (out func()) {
	s.owner.presence.join(s)
	return func() {
		if s.owner.presence.leave(s) {
			s.owner.database.Record(nil) // No loop is left to be unhealthy.
			s.owner.shutOutSince.Store(nil)
			if s.pattern != nil {
				s.owner.presence.noteDestination("") // The pattern's next subscription starts afresh.
			}
		}
	}
}

// whileOpen has passes made until findWork returns, which it does when s.waiting ends.
// Then it waits for the passes and the detached calls that are under way.
func (s *subscription) whileOpen(findWork func()) error {
	s.consumer.scheduler.open(s)
	findWork()
	s.consumer.scheduler.close(s)
	s.running.Wait()
	s.calls.Wait()
	return context.Cause(s.waiting)
}

var (
	errWorkerExited = errors.New("the flusher ended its goroutine")
	errStopped      = errors.New("the subscription was stopped")
)
