package lease

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

const (
	releaseLimit = 10 * time.Second
	// anyToken has the query ReleaseTopic match whatever the token is.
	anyToken = -1
)

// keeper holds one topic for as long as it is wanted, and takes it again when it is lost.
type keeper struct {
	topic string
	life  context.Context // ends when the last want is dropped
	stop  context.CancelFunc
	done  chan struct{} // closed once the topic is released
	// reporting is set while the keeper's goroutine is in a call of the observer.
	reporting atomic.Bool

	// The manager's lock guards these.
	wants   int
	lease   *Lease
	reached bool          // the database has said, at least once, whether the topic is free
	err     error         // why it has not
	changed chan struct{} // closed and replaced after each try

	// These belong to the keeper's goroutine until done is closed.
	reservedBy int64 // the session that the topic's row may name
	releaseErr error
}

// usable returns the lease if it can be used now. The caller has the manager's lock.
func (k *keeper) usable() *Lease {
	if k.lease == nil || k.lease.Err() != nil || k.life.Err() != nil {
		return nil
	}
	return k.lease
}

// Want is one reason to hold a topic. The lease is released when the last is dropped.
type Want struct {
	manager *Manager
	keeper  *keeper
	dropped sync.Once
}

// want starts a keeper of the topic, unless it has one.
func (m *Manager) want(topic string) (*Want, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Err() != nil {
		return nil, errs.ErrClosed
	}
	k := m.keepers[topic]
	if k == nil || k.wants == 0 {
		previous := k
		k = &keeper{topic: topic, changed: make(chan struct{}), done: make(chan struct{})}
		k.life, k.stop = context.WithCancel(m.open)
		m.keepers[topic] = k
		m.running.Go(func() {
			if previous != nil {
				<-previous.done
			}
			m.keep(k)
		})
	}
	k.wants++
	return &Want{manager: m, keeper: k}, nil
}

// Wait blocks until the client has the lease, through any failures on the way.
func (w *Want) Wait(ctx context.Context) error { return w.wait(ctx, false) }

// wait with failFast returns an error from before the database first answered,
// which is most likely a mistake in the settings. Later errors are always waited
// through, since an outage is just when a standby is needed.
func (w *Want) wait(ctx context.Context, failFast bool) error {
	k := w.keeper
	for {
		w.manager.mu.Lock()
		lease, err, changed := k.usable(), k.err, k.changed
		w.manager.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case lease != nil:
			return nil
		case k.life.Err() != nil:
			return errs.ErrClosed
		case err != nil && failFast:
			return err
		}
		select {
		case <-changed:
		case <-k.life.Done():
		case <-ctx.Done():
		}
	}
}

// drop gives up the want. If it was the last, drop waits for the release.
func (w *Want) drop(ctx context.Context) error {
	k := w.keeper
	w.dropped.Do(func() {
		w.manager.mu.Lock()
		defer w.manager.mu.Unlock()
		if k.wants--; k.wants == 0 {
			k.stop()
		}
	})
	return k.awaitRelease(ctx)
}

// awaitRelease returns at once if the topic is still wanted.
func (k *keeper) awaitRelease(ctx context.Context) error {
	if k.life.Err() == nil {
		return nil
	}
	select {
	case <-k.done:
		return k.releaseErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// keep is the keeper's goroutine.
func (m *Manager) keep(k *keeper) {
	for failures := 0; k.life.Err() == nil; {
		lease, err := m.take(k)
		if err != nil {
			if k.life.Err() == nil {
				failures++
				m.Log.Warn().Err(err).Str("topic", k.topic).Msg("pgoutbox: could not take the lease")
				m.tellWants(k, nil, err)
				backoff.Sleep(k.life, backoff.Delay(failures, 100*time.Millisecond, time.Second))
			}
			continue
		}
		failures = 0
		m.report(k, "lease acquired", m.Observer.LeaseAcquired)
		m.WakeLocal(k.topic)
		m.tellWants(k, lease, nil)
		select {
		case <-lease.Done():
			m.report(k, "lease lost", m.Observer.LeaseLost)
			m.WakeLocal(k.topic)
		case <-k.life.Done():
			defer m.report(k, "lease released", m.Observer.LeaseReleased)
		}
		lease.unlink()
	}

	if k.reservedBy != 0 {
		ctx, cancel := dbwrap.Uninterrupted(k.life, releaseLimit)
		// If this fails, the next heartbeat frees the topic.
		k.releaseErr = m.Session.ReleaseTopic(ctx, k.topic, k.reservedBy, anyToken)
		cancel()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.keepers[k.topic] == k {
		delete(m.keepers, k.topic)
	}
	close(k.done)
}

// tellWants records the result of a try, and wakes those who wait for it. With
// neither a lease nor an error, another client has the topic.
func (m *Manager) tellWants(k *keeper, lease *Lease, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k.lease, k.err, k.reached = lease, nil, k.reached || err == nil
	if !k.reached {
		k.err = err
	}
	close(k.changed)
	k.changed = make(chan struct{})
}
