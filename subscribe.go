package pgoutbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// SubscribeOpt configures [Client.Subscribe].
type SubscribeOpt func(*subscribeConfig) error

type subscribeConfig struct {
	pollInterval time.Duration
	processOpts  []ProcessOpt
	exclusive    bool
	concurrency  int
}

// WithPollInterval sets how often an idle subscription looks for messages whose
// wake-up did not come: 5 s by default. A value of 0 or less is ignored.
func WithPollInterval(d time.Duration) SubscribeOpt {
	return func(c *subscribeConfig) error {
		if d > 0 {
			c.pollInterval = d
		}
		return nil
	}
}

// WithProcessOpts applies opts to each of the subscription's passes.
func WithProcessOpts(opts ...ProcessOpt) SubscribeOpt {
	return func(c *subscribeConfig) error { c.processOpts = append(c.processOpts, opts...); return nil }
}

// WithExclusive makes the topic exclusive. The subscription waits for its
// lease, takes it again when lost, and releases it on return.
func WithExclusive() SubscribeOpt {
	return func(c *subscribeConfig) error { c.exclusive = true; return nil }
}

// WithConcurrency runs up to n flushes at once: 1 by default. Each takes a
// connection. Order per key holds at any n.
func WithConcurrency(n int) SubscribeOpt {
	return func(c *subscribeConfig) error { c.concurrency = n; return atLeast("WithConcurrency", n, 1) }
}

// Subscribe drains the topic, waits for a wake-up, a due message or the poll
// interval, and drains again. It returns ctx.Err() when ctx ends, which also
// cancels the flushes under way, and [ErrClosed] when [Client.Close] is called,
// which lets them finish.
//
// It fails at once only for a bad topic or option, no flusher, a failed
// [PubSub.Sub], or a failed first try at the lease. Other errors are logged, and
// retried with backoff.
func (c *Client) Subscribe(ctx context.Context, topic string, opts ...SubscribeOpt) error {
	s, err := newSubscription(c, opts)
	if err != nil {
		return err
	}
	if s.topic, err = c.beginConsuming(topic); err != nil {
		return err
	}
	defer c.consuming.Done()
	err = s.run(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if c.closing.Err() != nil {
		err = ErrClosed
	}
	return topicError(topic, "subscribe", err)
}

type subscription struct {
	subscribeConfig
	client  *Client
	topic   *topic
	process processConfig
	lease   *lease.Want // nil unless exclusive
	pace    pace
	alarm
}

func newSubscription(c *Client, opts []SubscribeOpt) (*subscription, error) {
	s := &subscription{client: c, subscribeConfig: subscribeConfig{pollInterval: 5 * time.Second, concurrency: 1}}
	s.rung, s.pace.turn = make(chan struct{}, 1), make(chan struct{}, 1)
	err := apply(&s.subscribeConfig, opts)
	if err != nil {
		return nil, err
	}
	if s.process, err = newProcessConfig(s.processOpts); err != nil {
		return nil, err
	}
	if s.process.ids != nil || s.process.outcome != nil {
		return nil, optionError("WithProcessOpts", "WithMessageIDs and WithOutcome are for ProcessMessages only")
	}
	s.process.workers = s.concurrency
	return s, nil
}

// run returns why the subscription ended.
func (s *subscription) run(ctx context.Context) error {
	c, t := s.client, s.topic
	// Waiting ends on Close too. Flushes end with ctx only.
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.closing, func() { stop(ErrClosed) })()
	defer s.silence()

	stopListening, err := s.listen(waiting)
	if err != nil {
		return err
	}
	defer stopListening()
	defer s.register()()
	if s.exclusive {
		if s.lease, err = c.awaitLease(waiting, t.name); err != nil {
			return err
		}
		defer c.dropLease(ctx, t.name, s.lease)
	}

	var workers sync.WaitGroup
	for i := range s.concurrency {
		workers.Go(func() { stop(s.work(ctx, waiting, i == 0)) })
	}
	workers.Wait()
	return context.Cause(waiting)
}

// register makes the subscription known to the client and, through its session, to the others.
func (s *subscription) register() (unregister func()) {
	c, t := s.client, s.topic
	t.mu.Lock()
	t.subscriptions = append(t.subscriptions, s)
	t.mu.Unlock()
	c.updateConsumer(t, func(r *consumer) bool { r.subscribers += s.concurrency; return false })
	c.watch(s)
	return func() {
		c.unwatch(s)
		c.updateConsumer(t, func(r *consumer) bool { r.subscribers -= s.concurrency; return false })
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.subscriptions = slices.DeleteFunc(t.subscriptions, func(o *subscription) bool { return o == s }); len(t.subscriptions) == 0 {
			t.databaseHealth.Record(nil) // No loop is left to be unhealthy.
		}
	}
}

// work is one worker's loop. A worker that claims a batch wakes another.
func (s *subscription) work(ctx, waiting context.Context, awake bool) error {
	for busy := 0; ; {
		if !awake && !s.sleep(waiting) {
			return waiting.Err()
		}
		started := time.Now()
		result, failed, err := s.step(ctx, waiting)
		if err = cmp.Or(waiting.Err(), err); err != nil {
			return err
		}

		// Messages added during the flush send a wake-up, if wake-ups are on.
		awake = failed || result.Claimed > 0 && (!result.drained || s.client.pubSub == nil)
		if !result.nextDue.IsZero() {
			s.wakeAt(result.nextDue)
		}
		if busy++; result.busy { // Whoever has locked the rest may stop, and leave it.
			s.wakeAt(time.Now().Add(backoff.Delay(busy, 10*time.Millisecond, dueTolerance)))
		} else {
			busy = 0
		}
		if gap := result.gatherTime() - time.Since(started); gap > 0 && !failed {
			backoff.Sleep(waiting, gap)
		}
	}
}

// gatherTime is the least time from the start of a pass to that of the next.
// When messages stream in, claiming each few as they come would take the
// database's time from the producers. So the slower a claim was, the more are
// left to gather. A backlog never waits, nor a lone message on a quiet client.
func (r *passResult) gatherTime() time.Duration {
	const claimsPerGap = 12
	switch {
	case r.Claimed == 0 || !r.small:
		return 0
	case r.crowded:
		return min(claimsPerGap*r.claimTime, dueTolerance)
	case r.Claimed > 1:
		return min(claimsPerGap*r.claimTime, dueTolerance/4)
	default:
		return 0
	}
}

// step makes one pass, when the lease and the backoff allow. Its error ends the subscription.
func (s *subscription) step(ctx, waiting context.Context) (result passResult, failed bool, fatal error) {
	c, t := s.client, s.topic
	probing, err := s.pace.wait(waiting)
	if err != nil {
		return result, false, err
	}
	if probing {
		defer s.pace.endProbe()
	}
	if s.lease != nil {
		if err := s.lease.Wait(waiting, false); err != nil {
			return result, false, err
		}
	}

	var wakeAnother func()
	if s.concurrency > 1 {
		wakeAnother = s.wake
	} else {
		s.reset() // This pass will see whatever the wake-ups so far were for.
	}
	result, err = c.pass(ctx, t, s.process, wakeAnother)
	delay := s.pace.record(t.policy, result, err, probing)
	if err != nil && waiting.Err() == nil && (delay > 0 || !errors.As(err, new(flusherError))) {
		c.log.Error().Err(err).Str("topic", t.name).Int("claimed", result.Claimed).Dur("backoff", delay).Msg("pgoutbox: a pass failed")
	}
	return result, err != nil, nil
}
