package consume

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/lease"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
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
}

// subscription is one call of Subscribe.
type subscription struct {
	SubscribeOptions
	consumer *Consumer
	topic    *topic
	lease    *lease.Want // nil unless exclusive
	alarm    alarm
	pace     pace
	limit    *rateLimit // nil for none
	calls    delivery.Calls
}

// Subscribe keeps the topic drained until ctx ends or the client is closed.
func (c *Consumer) Subscribe(ctx context.Context, name string, opts SubscribeOptions) error {
	t, err := c.admit(name)
	if err != nil {
		return err
	}
	defer c.Life.Leave()

	s := &subscription{
		SubscribeOptions: opts, consumer: c, topic: t,
		alarm: alarm{rung: nudge.New()}, pace: pace{policy: t.Policy, turn: make(chan struct{}, 1)},
		limit: t.rateLimit(quota{opts.PerSecond, opts.Burst}),
	}
	s.calls = delivery.Calls{Workers: opts.Workers, Claims: t.claims, Freed: s.alarm.ring, Ended: func(r delivery.Result) { s.callEnded(ctx, r) }}
	err = s.run(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if c.Life.Stage() != lifecycle.Open {
		err = errs.ErrClosed
	}
	return errs.Topic(name, "subscribe", err)
}

var errWorkerExited = errors.New("the flusher ended its goroutine")

// run returns why the subscription ended.
func (s *subscription) run(ctx context.Context) error {
	c, t := s.consumer, s.topic
	// Close ends a worker's waits, but must let its pass finish. So there are two
	// contexts: waiting, which Close ends, and ctx for the passes.
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.Life.Closing, func() { stop(errs.ErrClosed) })()
	defer s.alarm.stopTimer()

	// Listen before the first pass. A commit is then either seen by that pass, or heard.
	stopListening, err := c.WakeUps.Listen(waiting, t.Name, s.PollInterval, s.alarm.ring)
	if err != nil {
		return err
	}
	defer stopListening()

	t.presence.addWorkers(s.Workers)
	c.poller.add(s)
	defer func() {
		c.poller.remove(s)
		if t.presence.addWorkers(-s.Workers) == 0 {
			t.database.Record(nil) // No loop is left to be unhealthy.
		}
	}()
	if s.Exclusive {
		if s.lease, err = c.Leases.Await(waiting, t.Name); err != nil {
			return err
		}
		defer s.lease.Abandon(ctx)
	}

	// One worker starts awake. Each that claims a batch and sees more wakes another.
	var workers sync.WaitGroup
	for i := range s.Workers {
		workers.Go(func() {
			defer stop(errWorkerExited) // The first cause stands.
			stop(s.work(ctx, waiting, i == 0))
		})
	}
	workers.Wait()
	s.calls.Wait()
	return context.Cause(waiting)
}

// work is one worker's loop. Its error ends the subscription.
func (s *subscription) work(ctx, waiting context.Context, awake bool) error {
	for lockedOut := 0; ; {
		if !awake && !s.alarm.sleep(waiting) {
			return waiting.Err()
		}
		started := time.Now()
		result, failed, err := s.passInTurn(ctx, waiting)
		if waiting.Err() != nil {
			return waiting.Err()
		}
		if err != nil {
			return err
		}

		// A worker that took all there was can sleep, if whatever was added during its
		// flush sends a wake-up. After a failure, the backoff does the waiting.
		awake = failed || result.found == claim.SomeOfMore || result.found == claim.AllThereWas && !s.consumer.WakeUps.Enabled()
		for _, at := range []time.Time{result.nextDue, result.retriesAt} {
			if !at.IsZero() {
				s.alarm.ringAt(at)
			}
		}
		if result.found == claim.LockedByOthers {
			lockedOut++
			s.alarm.ringAt(time.Now().Add(backoff.Delay(lockedOut, 10*time.Millisecond, dueTolerance)))
		} else {
			lockedOut = 0
		}
		if gap := gatherTime(result) - time.Since(started); gap > 0 && !failed {
			backoff.Sleep(waiting, gap)
		}
	}
}

// passInTurn makes one pass, once the backoff and the lease allow. A pass that
// failed is only logged. The error is that of a wait, and ends the subscription.
func (s *subscription) passInTurn(ctx, waiting context.Context) (result passResult, failed bool, err error) {
	probing, err := s.pace.wait(waiting)
	if err != nil {
		return result, false, err
	}
	if probing {
		defer s.pace.endProbe()
	}
	if s.lease != nil {
		if err := s.lease.Wait(waiting); err != nil {
			return result, false, err
		}
	}

	order := passOrder{PassOptions: s.Pass, caller: rules.Subscriber, workers: s.Workers, calls: &s.calls}
	spend := func(int) {}
	if s.limit != nil {
		if order.allowance, spend, err = s.limit.wait(waiting); err != nil {
			return result, false, err
		}
		defer spend(0)
	}
	order.claimed = func(batch *claim.Claim) {
		if spend(len(batch.Rows)); s.Workers > 1 && batch.Found == claim.SomeOfMore {
			s.alarm.ring() // There may be more for another worker.
		}
	}
	if s.Workers == 1 {
		s.alarm.rung.Clear() // This pass will see whatever the wake-ups so far were for.
	}
	if s.calls.Full() {
		return passResult{Result: nothingToDeliver}, false, nil // The end of a call rings the alarm.
	}

	result, passErr := s.consumer.pass(ctx, s.topic, order)
	if s.limit != nil {
		s.limit.spend(result.Given - result.Claimed) // Splitting a batch sends its messages again.
	}
	if wait := s.pace.record(result, probing); waiting.Err() == nil {
		s.logFailure(result, passErr, wait)
	}
	return result, passErr != nil, nil
}

// callEnded takes in the result of a detached call, as that of a pass.
func (s *subscription) callEnded(ctx context.Context, r delivery.Result) {
	result := passResult{Result: r}
	err := s.consumer.afterSettle(ctx, s.topic, r)
	s.logFailure(result, err, s.pace.record(result, false))
	// Its place is free, and its key may be. This subscription may be ending, so tell the others too.
	s.alarm.ring()
	s.consumer.announce(ctx, s.topic)
}

// logFailure leaves out a flusher's error that causes no backoff. That is logged
// with its message, when it is charged.
func (s *subscription) logFailure(result passResult, err error, wait time.Duration) {
	if err != nil && (wait > 0 || result.FlushErr == nil) {
		s.consumer.Log.Error().Err(err).Str("topic", s.topic.Name).Int("claimed", result.Claimed).Dur("backoff", wait).Msg("pgoutbox: a pass failed")
	}
}
