// Package session keeps a client's row in the sessions table alive. Leases,
// shares of maintenance and the list of a topic's consumers all hang on it, so
// a client sends one heartbeat however many topics it has.
package session

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// ErrClosed is returned once the session has been closed.
var ErrClosed = errors.New("the client is closed")

// Config describes a client.
type Config struct {
	DB         *dbwrap.DB
	Log        zerolog.Logger
	Lease      time.Duration
	Maintains  bool
	DefaultTTL time.Duration
	// AfterBeat runs after each periodic heartbeat.
	AfterBeat func(ctx context.Context, term *Term) error
}

// Term is an unbroken run of heartbeats. Its context ends shortly before the
// database would count it as lapsed; the next term has a new id.
type Term struct {
	context.Context
	ID int64

	end       context.CancelFunc
	doubt     *time.Timer
	startedAt time.Time
}

// Session starts on first use.
type Session struct {
	// Queries run on the session's own connection, which a full pool cannot starve.
	*dbsqlc.Queries
	Health health.Streak

	config Config
	life   context.Context
	stop   context.CancelFunc
	loop   sync.WaitGroup
	nudge  chan struct{}

	connFree chan struct{} // holds a token while conn is not in use
	conn     *pgx.Conn

	beating chan struct{} // holds a token while a beat, or Close, is under way
	lapsed  []int64       // ids of terms whose rows may be left; guarded by beating
	running bool          // guarded by beating

	mu        sync.Mutex
	term      *Term
	consumers map[string]Consumer
	unsaved   map[string]bool
}

// New returns a session that has not touched the database yet.
func New(config Config) *Session {
	s := &Session{
		config: config, nudge: make(chan struct{}, 1), connFree: make(chan struct{}, 1), beating: make(chan struct{}, 1),
		consumers: map[string]Consumer{}, unsaved: map[string]bool{},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.connFree <- struct{}{}
	s.Queries = config.DB.Schema.Isolated(s.lend)
	return s
}

// Term returns the current term, starting one if need be.
func (s *Session) Term(ctx context.Context) (*Term, error) {
	if term := s.current(); term != nil {
		return term, nil
	}
	return s.beat(ctx, func() bool { return false })
}

func (s *Session) current() *Term {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil || s.term.Err() != nil {
		return nil
	}
	return s.term
}

// beat renews the session, and saves what has changed about its consumers. It
// is skipped if, once its turn has come, needed says no: many callers share one.
func (s *Session) beat(ctx context.Context, needed func() bool) (*Term, error) {
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.life.Err() != nil {
		return nil, ErrClosed
	}
	if term := s.current(); term != nil && !needed() {
		return term, nil
	}
	if !s.running {
		s.running = true
		s.loop.Go(s.run)
	}

	// A caller's cancellation must not cost the connection, and with it the lock.
	ctx, cancel := dbwrap.Detach(ctx, s.patience())
	defer cancel()
	term, err := s.renew(ctx)
	if err == nil {
		err = s.saveConsumers(ctx, term)
	}
	if err != nil {
		s.Nudge()
	}
	return term, err
}

// patience is how long one use of the connection may take.
func (s *Session) patience() time.Duration {
	return min(max(s.config.Lease/3, 5*time.Second), 15*time.Second)
}

func (s *Session) renew(ctx context.Context) (*Term, error) {
	term := s.current()
	if term == nil {
		term = s.newTerm()
	}
	// Removing a lapsed row tells the others that this was no crash.
	if len(s.lapsed) > 0 {
		if err := s.EndSessions(ctx, s.lapsed); err != nil {
			return nil, err
		}
		s.lapsed = nil
	}

	conn, giveBack, err := s.lend(ctx)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It is only shown to operators.
	// The lease is counted from before the request, and doubted early.
	safeUntil := time.Now().Add(s.config.Lease - s.config.Lease/10)
	queries := s.config.DB.Schema.Isolated(func(context.Context) (*pgx.Conn, func(error), error) { return conn, giveBack, nil })
	startedAt, err := queries.Heartbeat(ctx, dbsqlc.HeartbeatParams{
		ID: term.ID, Host: host, Pid: int32(os.Getpid()), Lease: s.config.Lease, BackendPid: int64(conn.PgConn().PID()),
		Maintains: s.config.Maintains, DefaultTtl: s.config.DefaultTTL,
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if term != s.term {
			s.lapsed = append(s.lapsed, term.ID)
		}
		return nil, err
	}
	if term.doubt == nil {
		term.Context, term.end = context.WithCancel(s.life)
		term.doubt, s.term = time.AfterFunc(time.Until(safeUntil), term.end), term
	} else {
		term.doubt.Reset(time.Until(safeUntil))
	}
	if !startedAt.Time.Equal(term.startedAt) { // The row is new, so it has no consumers.
		term.startedAt = startedAt.Time
		for topic := range s.consumers {
			s.unsaved[topic] = true
		}
	}
	return term, nil
}

// newTerm retires the last term, and returns one that its first heartbeat will start.
func (s *Session) newTerm() *Term {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term != nil {
		s.lapsed, s.term = append(s.lapsed, s.term.ID), nil
	}
	return &Term{ID: rand.Int64() | 1}
}

// Nudge asks for a heartbeat soon.
func (s *Session) Nudge() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

func (s *Session) run() {
	interval := s.config.Lease / 3
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-s.nudge:
		case <-s.life.Done():
			return
		}
		timer.Reset(interval)
		term, err := s.beat(s.life, func() bool { return true })
		if err == nil {
			ctx, cancel := dbwrap.Detach(s.life, s.patience())
			err = s.config.AfterBeat(ctx, term)
			cancel()
		}
		if s.life.Err() != nil {
			return
		}
		pause := min(50*time.Millisecond, interval) // lets nudges gather
		if failures := s.Health.Record(err); failures > 0 {
			s.config.Log.Warn().Err(err).Msg("pgoutbox: heartbeat failed")
			pause = min(backoff.Standard(failures), interval)
			s.Nudge()
		}
		backoff.Sleep(s.life, pause)
	}
}

// lend gives out the session's connection. One that may be broken, or on a
// demoted primary, is replaced.
func (s *Session) lend(ctx context.Context) (*pgx.Conn, func(error), error) {
	select {
	case <-s.connFree:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	giveBack := func(err error) {
		if s.conn != nil && (s.conn.IsClosed() || dbwrap.Code(err) == dbwrap.ReadOnly) {
			dbwrap.Disconnect(s.conn)
			s.conn = nil
			s.Nudge()
		}
		s.connFree <- struct{}{}
	}
	if s.conn == nil {
		err := ErrClosed
		if s.life.Err() == nil || ctx.Value(closing{}) != nil {
			s.conn, err = dbwrap.Connect(ctx, s.config.DB.Pool)
		}
		if err != nil {
			giveBack(err)
			return nil, nil, err
		}
	}
	return s.conn, giveBack, nil
}

type closing struct{}

// Close ends the session cleanly, so that no topic goes on probation.
func (s *Session) Close(ctx context.Context) error {
	s.stop()
	s.beating <- struct{}{}
	s.newTerm()
	ended := s.lapsed
	s.lapsed = nil
	<-s.beating
	s.loop.Wait()

	var err error
	if len(ended) > 0 {
		ctx = context.WithValue(ctx, closing{}, true)
		// The connection may have died unnoticed since the last heartbeat.
		if err = s.EndSessions(ctx, ended); err != nil {
			err = s.EndSessions(ctx, ended)
		}
	}
	<-s.connFree
	if s.conn != nil {
		dbwrap.Disconnect(s.conn)
		s.conn = nil
	}
	s.connFree <- struct{}{}
	return err
}
