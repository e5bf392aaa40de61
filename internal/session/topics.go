package session

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// TopicUse is what a client tells the others about a topic that it consumes. It
// is stored as a row of the table consumers.
type TopicUse struct {
	// Workers is how many claims the client makes at once. The topic's slots are
	// shared out among all clients' workers.
	Workers int
	// WorkersFor, unless it is zero, is how long Workers counts without being renewed.
	WorkersFor time.Duration
	// Probation is how many messages must be flushed one at a time if the client dies.
	Probation int32
	// LastError is set while all its flushes fail.
	LastError string
}

// Use records the client's use of a topic. A heartbeat stores it soon after.
func (s *Session) Use(topic string, use TopicUse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses[topic], s.unsaved[topic] = use, true
	s.nudge.Send()
}

// Leave undoes Use.
func (s *Session) Leave(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.uses, topic)
	s.unsaved[topic] = true
	s.nudge.Send()
}

// Save returns once the use of topic is stored.
func (s *Session) Save(ctx context.Context, topic string) error {
	_, err := s.beat(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.unsaved[topic]
	})
	return err
}

// saveUses stores every change in one statement. If that fails, they stay unsaved.
func (s *Session) saveUses(ctx context.Context, term *Term) error {
	params := dbsqlc.SaveConsumersParams{SessionID: term.ID}
	s.mu.Lock()
	changed := s.unsaved
	s.unsaved = map[string]bool{}
	for topic := range changed {
		c, ok := s.uses[topic]
		if !ok {
			params.Gone = append(params.Gone, topic)
			continue
		}
		params.Topics = append(params.Topics, topic)
		params.Workers = append(params.Workers, int32(c.Workers))
		params.WorkersFor = append(params.WorkersFor, c.WorkersFor)
		params.Probations = append(params.Probations, c.Probation)
		params.LastErrors = append(params.LastErrors, c.LastError)
	}
	s.mu.Unlock()
	if len(changed) == 0 {
		return nil
	}

	err := s.SaveConsumers(ctx, params)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for topic := range changed {
			s.unsaved[topic] = true
		}
	}
	return err
}
