// Package session tells the other clients of an outbox that this one is alive.
// It keeps a row in the table sessions, and renews it with a heartbeat. Leases,
// shares of maintenance and the list of a topic's consumers all refer to that
// row, so a client sends one heartbeat however many topics it has.
//
// The heartbeat has a connection of its own, so that a full pool cannot delay it.
// Unless a pooler is in the way, that connection also holds an advisory lock.
// PostgreSQL frees it when the process dies, so the others need not wait for the
// row to expire. The lock is lost with the connection even if the process lives, so
// the client watches that connection: see connection.go.
//
// # Invariants
//
//   - A [Term] ends in this process before the database counts it as lapsed. So
//     a client stops trusting its leases before anyone may take them over.
//   - The id of a term that has ended is never used again.
//   - A client that ends cleanly removes its row. A row that is left shows a crash.
//
// # Lock order
//
// Session.beating or Session.line, then Session.connFree, then Session.mu. All but mu
// are held across statements. [Session.Use] and [Session.Leave] take only mu, so they never
// wait for the database.
package session

import (
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

// Config describes a client.
type Config struct {
	DB  *dbwrap.DB
	Log zerolog.Logger
	// Lifetime is how long the session outlasts its last heartbeat.
	Lifetime time.Duration
	// Maintains and DefaultTTL are stored in the row, for other clients to read.
	Maintains  bool
	DefaultTTL time.Duration
	// HasCalls reports whether the client may have detached calls.
	HasCalls func() bool
	// AfterBeat runs after each periodic heartbeat. Its error counts as the heartbeat's.
	AfterBeat func(ctx context.Context, term *Term) error
}

// Term is an unbroken run of heartbeats, and one row of the table. Its context
// ends shortly before the database would count it as lapsed. The next heartbeat
// then starts a new term, which has none of the old one's leases.
type Term struct {
	context.Context
	ID int64

	end context.CancelFunc
	// doubt calls end, unless a heartbeat resets it in time.
	doubt *time.Timer
	// startedAt is the row's. If it changes, another client removed the row as
	// dead, and the heartbeat has made it again.
	startedAt time.Time
}

// Session is one client's session. It starts on first use, so a client that
// neither consumes nor expires messages never opens its connection.
type Session struct {
	// Queries run on the session's own connection, which a full pool cannot starve.
	*dbsqlc.Queries
	// Hasty is Queries for a statement that its caller will try again. It hardly waits for a lock.
	Hasty *dbsqlc.Queries
	// Health counts failed heartbeats.
	Health health.Streak

	config Config
	life   context.Context // ends with Close
	stop   context.CancelFunc
	loop   sync.WaitGroup
	// nudge asks the loop for a heartbeat ahead of time.
	nudge nudge.Nudge
	// callsBegun wakes watchForCalls, which sleeps while the client has none.
	callsBegun nudge.Nudge

	// line, connFree and beating are locks that can be waited for with a context.
	line     chan struct{} // full while anyone but the heartbeat has conn, or is next for it
	connFree chan struct{} // full while conn is not in use
	conn     *pgx.Conn
	unwatch  func() error // ends the watch on conn while it is not in use

	beating chan struct{} // full during a beat, or Close; guards the next two
	lapsed  []int64       // the ids of ended terms whose rows may still be there
	running bool          // the loop has been started

	mu   sync.Mutex
	term *Term
	link *Link
	// locks says that heartbeats have taken the advisory lock, so no pooler is in the way.
	locks bool
	// losses counts the connections that were lost. lostAt is when, if no heartbeat has succeeded since.
	losses  int
	lostAt  time.Time
	uses    map[subject]TopicUse
	unsaved map[subject]bool // those whose use has changed since it was stored
}

// New returns a session that has not touched the database yet.
func New(config Config) *Session {
	s := &Session{
		config: config, nudge: nudge.New(), callsBegun: nudge.New(),
		line: make(chan struct{}, 1), connFree: make(chan struct{}, 1), beating: make(chan struct{}, 1),
		uses: map[subject]TopicUse{}, unsaved: map[subject]bool{},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.connFree <- struct{}{}
	s.Queries = config.DB.Schema.Impatient(s.lendInLine, s.lockWait(), s.patience())
	s.Hasty = config.DB.Schema.Impatient(s.lendInLine, hastyLockWait, s.patience())
	return s
}

// Term returns the current term, starting one if need be.
func (s *Session) Term(ctx context.Context) (*Term, error) {
	if term := s.Current(); term != nil {
		return term, nil
	}
	return s.beat(ctx, func() bool { return false })
}

// Current returns the term, or nil if there is none just now. It never waits for the database.
func (s *Session) Current() *Term {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil || s.term.Err() != nil {
		return nil
	}
	return s.term
}

// beat renews the session, and stores the uses of topics that have changed.
// When many callers want a beat at once, the first one's may do for them all. So
// each asks needed when its turn has come, and skips the beat if it says no.
func (s *Session) beat(ctx context.Context, needed func() bool) (*Term, error) {
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.life.Err() != nil {
		return nil, errs.ErrClosed
	}
	if term := s.Current(); term != nil && !needed() {
		return term, nil
	}
	if !s.running {
		s.running = true
		s.loop.Go(s.run)
		s.loop.Go(s.watchForCalls)
	}

	// pgx closes a connection whose statement is cancelled. That would free the
	// advisory lock, and the others would take this client for dead.
	ctx, cancel := dbwrap.Uninterrupted(aheadOfLine(ctx), s.patience())
	defer cancel()
	term, err := s.renew(ctx)
	if err == nil {
		err = s.saveUses(ctx, term)
	}
	if err != nil {
		s.nudge.Send()
	}
	return term, err
}

// Lifetime is how long the session outlasts its last heartbeat.
func (s *Session) Lifetime() time.Duration { return s.config.Lifetime }

// SafeUntil is how long the client may trust a renewal that it is about to send. The database
// counts the lifetime from when the request arrives. Counting from before it is sent, and a
// tenth short, makes sure that it ends here first.
func (s *Session) SafeUntil() time.Time {
	return time.Now().Add(s.config.Lifetime - s.config.Lifetime/10)
}

// patience is how long one use of the connection may take.
func (s *Session) patience() time.Duration {
	return min(max(s.config.Lifetime/3, 5*time.Second), 15*time.Second)
}

// lockWait is how long a statement may wait for a lock, and so keep a heartbeat waiting.
func (s *Session) lockWait() time.Duration { return min(s.config.Lifetime/10, 2*time.Second) }

const hastyLockWait = 10 * time.Millisecond

// renew sends one heartbeat, for the current term or a new one.
func (s *Session) renew(ctx context.Context) (*Term, error) {
	term := s.Current()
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
	s.mu.Lock()
	lossesBefore := s.losses
	s.mu.Unlock()
	host, _ := os.Hostname() // It is only shown to operators.
	safeUntil := s.SafeUntil()
	lent := func(context.Context) (*pgx.Conn, func(error), error) { return conn, giveBack, nil }
	queries := s.config.DB.Schema.Impatient(lent, s.lockWait(), s.patience())
	row, err := queries.Heartbeat(ctx, dbsqlc.HeartbeatParams{
		ID: term.ID, Host: host, Pid: int32(os.Getpid()), Lease: s.config.Lifetime, BackendPid: int64(conn.PgConn().PID()),
		Maintains: s.config.Maintains, DefaultTtl: s.config.DefaultTTL,
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if term != s.term { // The term never began, but its row may have been written.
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
	if s.locks = s.locks || row.Locked; s.losses == lossesBefore {
		s.relink(term)
	}
	if !row.StartedAt.Time.Equal(term.startedAt) { // The row is new, and no use of a topic is stored for it.
		if !term.startedAt.IsZero() && s.config.HasCalls() {
			term.end() // Others have freed the calls' messages, so the calls must stop.
			s.nudge.Send()
		}
		term.startedAt = row.StartedAt.Time
		for of := range s.uses {
			s.unsaved[of] = true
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

// run is the heartbeat loop. It beats three times per lifetime, so that two may fail.
func (s *Session) run() {
	interval := s.config.Lifetime / 3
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
			ctx, cancel := dbwrap.Uninterrupted(aheadOfLine(s.life), s.patience())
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
			s.nudge.Send()
		}
		backoff.Sleep(s.life, pause)
	}
}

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
	s.disconnect()
	return err
}
