package pgoutbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// alarm wakes one of a subscription's sleeping workers. It remembers a wake-up
// that comes while none sleeps.
type alarm struct {
	rung     chan struct{}
	sleepers atomic.Int32

	mu    sync.Mutex
	timer *time.Timer
	at    time.Time
}

func (a *alarm) wake() { signal(a.rung) }

// reset forgets a remembered wake-up.
func (a *alarm) reset() {
	select {
	case <-a.rung:
	default:
	}
}

// wakeAt keeps only the earliest time: the pass it starts learns of the next.
func (a *alarm) wakeAt(at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		a.timer = time.AfterFunc(time.Until(at), a.wake)
	} else if a.at.After(time.Now()) && !at.Before(a.at) {
		return
	} else if a.timer.Reset(time.Until(at)) && a.at.Before(at) {
		a.wake() // The earlier time had come, and its timer had yet to fire.
	}
	a.at = at
}

func (a *alarm) silence() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
	}
}

// sleep reports false if ctx ended first.
func (a *alarm) sleep(ctx context.Context) bool {
	a.sleepers.Add(1)
	defer a.sleepers.Add(-1)
	select {
	case <-a.rung:
		return true
	case <-ctx.Done():
		return false
	}
}

// listen connects the client's PubSub to the alarm.
func (s *subscription) listen(ctx context.Context) (stop func(), err error) {
	c, topic := s.client, s.topic.name
	if c.pubSub == nil {
		return func() {}, nil
	}
	if c.pgPubSub != nil {
		return c.pgPubSub.listener.Listen(ctx, topic, func(notify.Note) { s.wake() })
	}

	ctx, cancel := context.WithCancel(ctx)
	wakeUps, err := c.pubSub.Sub(ctx, topic)
	if err != nil {
		cancel()
		return nil, err
	}
	var forwarder sync.WaitGroup
	forwarder.Go(func() {
		for ctx.Err() == nil {
			select {
			case _, open := <-wakeUps:
				if !open {
					wakeUps = s.listenAgain(ctx)
				}
				s.wake()
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); forwarder.Wait() }, nil
}

// listenAgain replaces a channel that a user's PubSub has closed. Until then polling covers for it.
func (s *subscription) listenAgain(ctx context.Context) <-chan *PubSubMessage {
	for backoff.Sleep(ctx, max(s.pollInterval, time.Second)) {
		wakeUps, err := s.client.pubSub.Sub(ctx, s.topic.name)
		if err == nil {
			return wakeUps
		}
		s.client.log.Warn().Err(err).Str("topic", s.topic.name).Msg("pgoutbox: could not subscribe to wake-ups again")
	}
	return nil
}
