package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	// standbyInterval is how often a client looks whether the topics it waits for are free.
	standbyInterval = 200 * time.Millisecond
	statementLimit  = 15 * time.Second
	// lockedOutWarning is the try at which a locked row is worth a warning: after about 2 s.
	lockedOutWarning = 10
)

// take blocks until the client holds the topic and no earlier claim of it is open.
func (m *Manager) take(k *keeper) (*Lease, error) {
	ctx, topic := k.life, k.topic
	for lockedOut := 0; ctx.Err() == nil; {
		link, err := m.Session.Link(ctx)
		if err != nil {
			return nil, err
		}
		term := link.Term
		k.reservedBy = term.ID
		token, err := m.takeOver(ctx, topic, term)
		if errors.Is(err, pgx.ErrNoRows) {
			m.tellWants(k, nil, nil)
			m.standBy(ctx, topic)
			continue
		}
		if dbwrap.Code(err) == dbwrap.LockNotAvailable {
			if lockedOut++; lockedOut == lockedOutWarning {
				m.Log.Warn().Str("topic", topic).Msg("pgoutbox: cannot take the lease while another transaction has the topic's row locked")
			}
			backoff.Sleep(ctx, backoff.Delay(lockedOut, 10*time.Millisecond, time.Second))
			continue
		}
		if err != nil {
			return nil, err
		}
		lease := &Lease{Holder: term.ID, Token: token}
		lease.Context, lease.lose = context.WithCancel(context.Background())
		lease.unlink = context.AfterFunc(link, lease.lose)
		return lease, nil
	}
	return nil, ctx.Err()
}

// takeOver returns the new token, or pgx.ErrNoRows if a live client has the topic.
// It has four steps:
//
//  1. Reserve the topic, which stops others from starting claims.
//  2. If the last holder lapsed without releasing it, end the connections of
//     its claims. A frozen process would keep them open until they time out.
//  3. Wait at the gate until every open claim has ended.
//  4. Raise the token.
func (m *Manager) takeOver(ctx context.Context, topic string, term *session.Term) (int64, error) {
	locks := claim.LocksOf(m.DB.Schema, topic)
	// Not cut short by ctx: a reservation that landed after the release would stay.
	reserve, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	deposing, err := m.Session.Hasty.ReserveTopic(reserve, topic, term.ID)
	if err != nil {
		return 0, err
	}
	if deposing {
		err := m.Session.EndTaggedBackends(reserve, []int64{locks.HolderTag})
		if dbwrap.Code(err) == dbwrap.InsufficientPrivilege {
			m.Log.Warn().Err(err).Str("topic", topic).Msg("pgoutbox: cannot end the lapsed holder's flush; waiting for its timeout")
		} else if err != nil {
			return 0, err
		}
	}

	// New claims queue behind a wait at the gate, so each wait is short.
	for {
		wait, cancel := context.WithTimeout(ctx, statementLimit)
		err := m.DB.AwaitGate(wait, locks.Gate)
		cancel()
		if err == nil {
			break
		}
		if code := dbwrap.Code(err); code != dbwrap.LockNotAvailable && code != dbwrap.QueryCanceled {
			return 0, err
		}
	}
	raise, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
	defer cancel()
	return m.Session.Hasty.RaiseToken(raise, topic, term.ID)
}

// standBy waits until the topic looks free. One query serves every standby.
func (m *Manager) standBy(ctx context.Context, topic string) {
	vacant := make(chan struct{})
	m.mu.Lock()
	m.standbys[topic] = vacant
	if !m.watching {
		m.watching = true
		m.running.Go(m.watchHolders)
	}
	m.mu.Unlock()

	select {
	case <-vacant:
	case <-ctx.Done():
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.standbys, topic)
	}
}

// watchHolders wakes each standby whose topic has no live holder. It ends when none is left.
func (m *Manager) watchHolders() {
	for backoff.Sleep(m.open, standbyInterval) {
		m.mu.Lock()
		topics := slices.Collect(maps.Keys(m.standbys))
		m.watching = len(topics) > 0
		m.mu.Unlock()
		if len(topics) == 0 {
			return
		}

		// After an error each standby tries for itself, and reports what it meets.
		ctx, cancel := dbwrap.Uninterrupted(m.open, statementLimit)
		taken, _ := m.Session.TakenTopics(ctx, topics)
		cancel()
		slices.Sort(taken)
		m.mu.Lock()
		for _, topic := range topics {
			if _, found := slices.BinarySearch(taken, topic); !found && m.standbys[topic] != nil {
				close(m.standbys[topic])
				delete(m.standbys, topic)
			}
		}
		m.mu.Unlock()
	}
}
