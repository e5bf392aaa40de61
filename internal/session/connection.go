package session

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Link is a part of a term during which other clients see that this one is alive. When
// the connection with the advisory lock ends, they take the client for dead and may take
// over its leases at once. So a link ends then too, though the term can go on.
type Link struct {
	context.Context
	Term *Term

	end context.CancelFunc
}

// Link returns the current link, sending a heartbeat to start one if need be.
func (s *Session) Link(ctx context.Context) (*Link, error) {
	for {
		if link := s.currentLink(); link != nil {
			return link, nil
		}
		if _, err := s.beat(ctx, func() bool { return s.currentLink() == nil }); err != nil {
			return nil, err
		}
	}
}

func (s *Session) currentLink() *Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link == nil || s.link.Err() != nil {
		return nil
	}
	return s.link
}

// relink follows a heartbeat whose connection is still there. The caller has s.mu.
func (s *Session) relink(term *Term) {
	if s.lostAt = (time.Time{}); s.link == nil || s.link.Err() != nil {
		s.link = &Link{Term: term}
		s.link.Context, s.link.end = context.WithCancel(term)
	}
}

// noteLost is called as soon as the connection is known to have ended.
func (s *Session) noteLost() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.losses++; s.lostAt.IsZero() {
		s.lostAt = time.Now()
	}
	if s.link != nil && s.locks {
		s.link.end()
	}
	s.nudge.Send()
}

// lendInLine is lend for everyone. All but the heartbeat queue first, so however many
// statements are waiting, the heartbeat has one ahead of it at most.
func (s *Session) lendInLine(ctx context.Context) (*pgx.Conn, func(error), error) {
	if ctx.Value(heartbeats{}) != nil {
		return s.lend(ctx)
	}
	select {
	case s.line <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	conn, giveBack, err := s.lend(ctx)
	if err != nil {
		<-s.line
		return nil, nil, err
	}
	return conn, func(err error) { giveBack(err); <-s.line }, nil
}

// heartbeats is the context key that marks the heartbeat's statements.
type heartbeats struct{}

func aheadOfLine(ctx context.Context) context.Context {
	return context.WithValue(ctx, heartbeats{}, true)
}

// lend gives out the session's connection. One that may be broken, or on a
// demoted primary, is replaced.
func (s *Session) lend(ctx context.Context) (*pgx.Conn, func(error), error) {
	select {
	case <-s.connFree:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	if s.conn != nil && s.unwatch() != nil {
		s.conn = nil
	}
	if s.conn == nil {
		err := errs.ErrClosed
		if s.life.Err() == nil || ctx.Value(closing{}) != nil {
			s.conn, err = dbwrap.Connect(ctx, s.config.DB.Pool)
		}
		if err != nil {
			s.giveBack(err)
			return nil, nil, err
		}
	}
	return s.conn, s.giveBack, nil
}

// closing is the context key that lets Close itself connect, when nothing else may.
type closing struct{}

func (s *Session) giveBack(err error) {
	switch conn := s.conn; {
	case conn == nil:
	case conn.IsClosed() || dbwrap.Code(err) == dbwrap.ReadOnly:
		s.noteLost()
		dbwrap.Disconnect(conn)
		s.conn = nil
	default:
		s.unwatch = dbwrap.Watch(conn, s.noteLost, func() error {
			ctx, cancel := context.WithTimeout(context.Background(), s.patience())
			defer cancel()
			return conn.Ping(ctx)
		})
	}
	s.connFree <- struct{}{}
}

// disconnect closes the connection, once it is not in use.
func (s *Session) disconnect() {
	<-s.connFree
	if s.conn != nil && s.unwatch() == nil {
		dbwrap.Disconnect(s.conn)
	}
	s.conn = nil
	s.connFree <- struct{}{}
}
