package lease

import (
	"context"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const releaseLimit = 10 * time.Second

// keeper holds one topic for as long as it is wanted, taking it again when lost.
// The manager's lock guards its fields, but the last two, which are its goroutine's until done.
type keeper struct {
	topic      string
	wants      int
	lease      *Lease
	err        error         // of the last try, while none has been answered
	answered   bool          // the database has said whether the topic is free
	changed    chan struct{} // closed and replaced when lease or err is set
	life       context.Context
	stop       context.CancelFunc
	done       chan struct{}
	releaseErr error
	reservedBy int64 // the session that the topic's row may name
}

func (k *keeper) held() *Lease {
	if k.lease == nil || k.lease.Err() != nil || k.life.Err() != nil {
		return nil
	}
	return k.lease
}

// Want is one reason to hold a topic. The lease is released when the last is dropped.
type Want struct {
	manager *Manager
	keeper  *keeper
	drop    sync.Once
}

// Want starts taking the topic, unless the client has it or is waiting for it.
func (m *Manager) Want(topic string) (*Want, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil {
		return nil, session.ErrClosed
	}
	k := m.keepers[topic]
	if k == nil || k.wants == 0 {
		previous := k
		k = &keeper{topic: topic, changed: make(chan struct{}), done: make(chan struct{})}
		k.life, k.stop = context.WithCancel(m.life)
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

// Wait blocks until the topic is held. With failFast it returns the error of a
// first try. Later ones are waited through: an outage is when a standby is needed.
func (w *Want) Wait(ctx context.Context, failFast bool) error {
	k := w.keeper
	for {
		w.manager.mu.Lock()
		lease, err, changed := k.held(), k.err, k.changed
		w.manager.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case lease != nil:
			return nil
		case k.life.Err() != nil:
			return session.ErrClosed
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

// Drop gives up this reason. If it was the last, Drop waits for the release.
func (w *Want) Drop(ctx context.Context) error {
	k := w.keeper
	w.drop.Do(func() {
		w.manager.mu.Lock()
		defer w.manager.mu.Unlock()
		if k.wants--; k.wants == 0 {
			k.stop()
		}
	})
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

func (m *Manager) keep(k *keeper) {
	for failures := 0; k.life.Err() == nil; {
		lease, err := m.acquire(k)
		if err != nil {
			if k.life.Err() == nil {
				failures++
				m.log.Warn().Err(err).Str("topic", k.topic).Msg("pgoutbox: could not take the lease")
				m.publish(k, nil, err)
				backoff.Sleep(k.life, backoff.Delay(failures, 100*time.Millisecond, time.Second))
			}
			continue
		}
		failures = 0
		m.onChange(k.topic, Acquired)
		m.publish(k, lease, nil)
		select {
		case <-lease.Done():
			m.onChange(k.topic, Lost)
		case <-k.life.Done():
			defer m.onChange(k.topic, Released)
		}
		lease.leaveTerm()
	}

	if k.reservedBy != 0 {
		ctx, cancel := dbwrap.Detach(k.life, releaseLimit)
		// If this fails, the next heartbeat frees the topic.
		k.releaseErr = m.session.ReleaseTopic(ctx, k.topic, k.reservedBy, -1)
		cancel()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.keepers[k.topic] == k {
		delete(m.keepers, k.topic)
	}
	close(k.done)
}

func (m *Manager) publish(k *keeper, lease *Lease, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k.lease, k.err, k.answered = lease, nil, k.answered || err == nil
	if !k.answered {
		k.err = err
	}
	close(k.changed)
	k.changed = make(chan struct{})
}
