package consume

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// roster records who delivers each topic, so that [Consumer.Run] takes only those that nobody
// else does. Two subscriptions would flush side by side, and an exclusive topic would lose its
// order. Consumer.mu guards it.
type roster struct {
	// byUser counts the calls of Subscribe that are under way.
	byUser map[string]int
	byRun  map[string]*runSubscription
	// changed is closed, and replaced, when there may be another topic for Run to take.
	changed chan struct{}
}

// runSubscription is a subscription that Run has started. done is closed once it has returned.
type runSubscription struct {
	stop context.CancelFunc
	done chan struct{}
}

func newRoster() roster {
	return roster{byUser: map[string]int{}, byRun: map[string]*runSubscription{}, changed: make(chan struct{})}
}

func (r *roster) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// stopRun ends Run's subscription to the topic, and returns it. It returns nil if there is none.
func (r *roster) stopRun(name string) *runSubscription {
	s := r.byRun[name]
	if s != nil {
		s.stop()
	}
	return s
}

// takeFromRun keeps Run away from the topic until giveBack is called. If Run has a
// flush of it under way, it waits for that, or for ctx to end.
func (c *Consumer) takeFromRun(ctx context.Context, name string) (giveBack func()) {
	c.mu.Lock()
	c.roster.byUser[name]++
	previous := c.roster.stopRun(name)
	c.mu.Unlock()
	if previous != nil {
		select {
		case <-previous.done:
		case <-ctx.Done():
		}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.roster.byUser[name]--; c.roster.byUser[name] == 0 {
			delete(c.roster.byUser, name)
			c.roster.announce()
		}
	}
}

// runner is one call of Run.
type runner struct {
	*Consumer
	opts SubscribeOptions
	// until ends when the subscriptions should stop, which fail brings about early.
	until   context.Context
	fail    func(error)
	running sync.WaitGroup
}

// Run keeps a subscription to each topic that has a flusher. When ctx ends or opts.Stop is
// closed, it waits for their flushes and returns nil.
func (c *Consumer) Run(ctx context.Context, opts SubscribeOptions) error {
	if err := c.Life.Admit(); err != nil {
		return fmt.Errorf("pgoutbox: run: %w", err)
	}
	defer c.Life.Leave()
	if !c.hasFlushers() {
		return fmt.Errorf("pgoutbox: run: call AddFlusher first: %w", errs.ErrNoFlusher)
	}
	// The client's own context may be ctx too. The last flushes need their leases after it has ended.
	defer c.Life.KeepBackground()()

	until, stop := context.WithCancel(ctx)
	defer stop()
	var first sync.Once
	var failure error
	r := &runner{Consumer: c, opts: opts, until: until, fail: func(err error) {
		first.Do(func() {
			// The end of ctx may have caused the error, by ending a PubSub that has it too.
			// Ask ctx itself, since until hears of that a moment later.
			if ctx.Err() == nil && !isClosed(opts.Stop) {
				failure = err
			}
			stop()
		})
	}}
	for atStart := true; until.Err() == nil; atStart = false {
		select {
		case <-r.subscribeToFreeTopics(atStart):
		case <-until.Done():
		case <-opts.Stop:
			stop()
		case <-c.Life.Closing.Done():
			r.fail(fmt.Errorf("pgoutbox: run: %w", errs.ErrClosed))
		}
	}
	r.running.Wait()
	return failure
}

func (c *Consumer) hasFlushers() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, t := range c.topics {
		if t.currentFlusher() != nil {
			return true
		}
	}
	return false
}

// subscribeToFreeTopics starts a subscription to each topic that has a flusher and lacks one.
// The channel is closed when it is worth looking again.
func (r *runner) subscribeToFreeTopics(atStart bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, t := range r.topics {
		if t.currentFlusher() == nil || r.roster.byUser[name] > 0 || r.roster.byRun[name] != nil || r.opts.excepts(name) {
			continue
		}
		until, stop := context.WithCancel(r.until)
		s := &runSubscription{stop: stop, done: make(chan struct{})}
		r.roster.byRun[name] = s
		r.running.Go(func() {
			defer r.strikeOff(name, s)
			r.serve(until, name, atStart)
		})
	}
	return r.roster.changed
}

func (r *runner) strikeOff(name string, s *runSubscription) {
	s.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.roster.byRun, name)
	close(s.done)
	r.roster.announce()
}

// serve keeps one topic subscribed to. If that fails for a topic that Run had at its start, the
// service should not come up, so Run fails. A later topic must not stop the others, so it is tried again.
func (r *runner) serve(until context.Context, name string, atStart bool) {
	opts := r.opts
	opts.Stop, opts.Except = until.Done(), nil
	for failures := 1; ; failures++ {
		err := r.subscribe(context.WithoutCancel(until), name, opts)
		if until.Err() != nil {
			return
		}
		if atStart || errors.Is(err, errs.ErrClosed) {
			r.fail(err)
			return
		}
		r.Log.Error().Err(err).Str("topic", name).Msg("pgoutbox: could not subscribe, and will try again")
		if !backoff.Sleep(until, backoff.Standard(failures)) {
			return
		}
	}
}
