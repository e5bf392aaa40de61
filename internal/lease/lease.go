// Package lease takes and keeps a client's leases on exclusive topics.
//
// In the database a lease is a session's id in the topic's row, with a fencing
// token. It lasts as long as that session does, so it needs no heartbeat of its own.
//
// In the client, each subscription or call that needs a topic has a [Want] of it
// (acquire.go). While there is any, one goroutine keeps the lease, and takes it
// again if it is lost (keeper.go). takeover.go has the steps of taking it.
//
// # Invariants
//
//   - A lease is handed out only once no claim from before it is open.
//   - Each takeover raises the token, and a claim commits only under the current
//     one. So a holder that was frozen cannot commit when it thaws.
//   - A lease ends with the session's link, which is as soon as others could take it over.
//   - A topic has one keeper at a time. The next waits until the last has released it.
//
// # Lock order
//
// In PostgreSQL, each step of a takeover is a transaction of its own, so it holds
// nothing while it waits at the gate. In Go, Manager.mu is taken last: it is never
// held across a statement or a call of the observer.
package lease

import (
	"context"
	"sync"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

// Lease is one unbroken spell as a topic's holder. Its context ends when it is
// lost, or can no longer be trusted. A release does not end it, so that flushes
// under way may finish.
type Lease struct {
	context.Context
	// Holder is the id of the session's term, and Token the fencing token.
	Holder, Token int64

	// lose ends the context. The keeper then sets about taking the topic again.
	lose context.CancelFunc
	// unlink keeps the end of the session's link from calling lose.
	unlink func() bool
}

// Observer is the part of the user's observer that sees leases.
type Observer interface {
	LeaseAcquired(ctx context.Context, topic string)
	LeaseReleased(ctx context.Context, topic string)
	LeaseLost(ctx context.Context, topic string)
}

// Config is what a [Manager] uses.
type Config struct {
	DB      *dbwrap.DB
	Session *session.Session
	Life    *lifecycle.Life
	Log     zerolog.Logger
	// EnsureSchema returns nil once the tables can be used.
	EnsureSchema func(context.Context) error
	Observer     Observer
	// WakeLocal wakes the client's subscriptions to a topic.
	WakeLocal func(topic string)
}

// Manager keeps the leases of one client.
type Manager struct {
	Config

	open    context.Context // ends with Close
	stop    context.CancelFunc
	running sync.WaitGroup

	mu           sync.Mutex
	keepers      map[string]*keeper
	acquisitions map[string]*acquisition
	// standbys has a channel for each topic that another client holds. It is
	// closed when the topic looks free.
	standbys map[string]chan struct{}
	watching bool // watchHolders is running
}

// NewManager returns a manager that has no lease yet.
func NewManager(config Config) *Manager {
	m := &Manager{
		Config: config, keepers: map[string]*keeper{}, acquisitions: map[string]*acquisition{}, standbys: map[string]chan struct{}{},
	}
	m.open, m.stop = context.WithCancel(context.Background())
	return m
}

// report logs a change of a lease, and tells the observer with observe.
func (m *Manager) report(k *keeper, change string, observe func(context.Context, string)) {
	k.reporting.Store(true)
	defer k.reporting.Store(false)
	m.Log.Info().Str("topic", k.topic).Str("change", change).Msg("pgoutbox: the lease changed")
	observe(context.WithoutCancel(m.Life.Background), k.topic)
}

// Current returns the client's lease on topic, or nil.
func (m *Manager) Current(topic string) *Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	if k := m.keepers[topic]; k != nil {
		return k.usable()
	}
	return nil
}

// Verify compares the client's leases with the database, after each heartbeat.
// A lease that the database does not show was taken over, and is lost. One that
// only the database shows is left from a release that failed, and is released.
func (m *Manager) Verify(ctx context.Context, term *session.Term) error {
	believed := map[string]*Lease{}
	m.mu.Lock()
	for topic, k := range m.keepers {
		if lease := k.usable(); lease != nil && lease.Holder == term.ID {
			believed[topic] = lease
		}
	}
	m.mu.Unlock()

	stored, err := m.Session.LeasedTopics(ctx, term.ID)
	if err != nil {
		return err
	}
	for _, row := range stored {
		if lease := believed[row.Name]; lease != nil && lease.Token == row.Token {
			delete(believed, row.Name)
		}
		m.mu.Lock()
		_, wanted := m.keepers[row.Name]
		m.mu.Unlock()
		if !wanted {
			if err := m.Session.ReleaseTopic(ctx, row.Name, term.ID, row.Token); err != nil {
				return err
			}
		}
	}
	for topic, lease := range believed {
		m.LoseIfCurrent(topic, lease)
	}
	return nil
}

// LoseIfCurrent ends a lease that the database did not show. One that was released
// in the meantime is left alone, so that its flushes may finish.
func (m *Manager) LoseIfCurrent(topic string, lease *Lease) {
	if m.Current(topic) == lease {
		lease.lose()
	}
}

// Close releases every lease.
func (m *Manager) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.running.Wait()
}
