package session

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// Other clients take a session whose connection is lost for dead, and free the messages
// of its detached calls. Those calls must stop before their messages come again, or a
// key's order would break. So while a client has any, it watches its session closely.

// closeWatch is how often it then sends a heartbeat, and how long it may take to
// reconnect. A [Reaper] leaves time for both.
const closeWatch = time.Second

// watchForCalls has a goroutine of its own, since a heartbeat can hang.
func (s *Session) watchForCalls() {
	const looksPerBeat = 4
	for looks := 1; backoff.Sleep(s.life, closeWatch/looksPerBeat); looks++ {
		if !s.config.HasCalls() {
			select {
			case <-s.callsBegun:
			case <-s.life.Done():
			}
			continue
		}
		if looks%looksPerBeat == 0 {
			s.nudge.Send()
		}
		s.mu.Lock()
		if s.term != nil && !s.lostAt.IsZero() && time.Since(s.lostAt) > closeWatch {
			s.term.end()
		}
		s.mu.Unlock()
	}
}

// TermForCalls is [Session.Current] for a caller that is about to detach calls, which
// Config.HasCalls must show already. It starts the close watch.
func (s *Session) TermForCalls() *Term {
	s.callsBegun.Send()
	return s.Current()
}
