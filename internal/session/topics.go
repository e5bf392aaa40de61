package session

import (
	"context"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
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
	// LastError is set while nothing that it sends gets through.
	LastError string
	// Except has the topics that a pattern leaves alone.
	Except []pattern.Pattern
}

// Equal reports whether two uses would be stored alike.
func (u TopicUse) Equal(other TopicUse) bool {
	return u.Workers == other.Workers && u.WorkersFor == other.WorkersFor && u.Probation == other.Probation &&
		u.LastError == other.LastError && slices.Equal(u.Except, other.Except)
}

// subject is what a use is of: a topic or, if that is "", a pattern.
type subject struct {
	topic   string
	pattern pattern.Pattern
}

// Use records the client's use of a topic. A heartbeat stores it soon after.
func (s *Session) Use(topic string, use TopicUse) { s.use(subject{topic: topic}, use) }

// Leave undoes Use.
func (s *Session) Leave(topic string) { s.leave(subject{topic: topic}) }

// Save returns once the use of topic is stored.
func (s *Session) Save(ctx context.Context, topic string) error {
	return s.save(ctx, subject{topic: topic})
}

// UsePattern is [Session.Use] for all the topics that match. It is stored as one row of
// the table pattern_consumers, which has no WorkersFor.
func (s *Session) UsePattern(p pattern.Pattern, use TopicUse) { s.use(subject{pattern: p}, use) }

// LeavePattern undoes UsePattern.
func (s *Session) LeavePattern(p pattern.Pattern) { s.leave(subject{pattern: p}) }

// SavePattern returns once the use of p is stored.
func (s *Session) SavePattern(ctx context.Context, p pattern.Pattern) error {
	return s.save(ctx, subject{pattern: p})
}

func (s *Session) use(of subject, use TopicUse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses[of], s.unsaved[of] = use, true
	s.nudge.Send()
}

func (s *Session) leave(of subject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.uses, of)
	s.unsaved[of] = true
	s.nudge.Send()
}

func (s *Session) save(ctx context.Context, of subject) error {
	_, err := s.beat(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.unsaved[of]
	})
	return err
}

// saveUses stores every change, in one statement for topics and one for patterns. If
// that fails, they stay unsaved.
func (s *Session) saveUses(ctx context.Context, term *Term) (err error) {
	topics := dbsqlc.SaveConsumersParams{SessionID: term.ID}
	patterns := dbsqlc.SavePatternConsumersParams{SessionID: term.ID}
	s.mu.Lock()
	changed := s.unsaved
	s.unsaved = map[subject]bool{}
	for of := range changed {
		switch use, inUse := s.uses[of]; {
		case of.topic != "" && inUse:
			topics.Topics = append(topics.Topics, of.topic)
			topics.Workers = append(topics.Workers, int32(use.Workers))
			topics.WorkersFor = append(topics.WorkersFor, use.WorkersFor)
			topics.Probations = append(topics.Probations, use.Probation)
			topics.LastErrors = append(topics.LastErrors, use.LastError)
		case of.topic != "":
			topics.Gone = append(topics.Gone, of.topic)
		case inUse:
			patterns.Patterns = append(patterns.Patterns, of.pattern.String())
			patterns.LikePatterns = append(patterns.LikePatterns, of.pattern.Like())
			patterns.Workers = append(patterns.Workers, int32(use.Workers))
			patterns.Probations = append(patterns.Probations, use.Probation)
			patterns.LastErrors = append(patterns.LastErrors, use.LastError)
			for _, except := range use.Except {
				patterns.Excepting = append(patterns.Excepting, of.pattern.String())
				patterns.Exceptions = append(patterns.Exceptions, except.Like())
			}
		default:
			patterns.Gone = append(patterns.Gone, of.pattern.String())
		}
	}
	s.mu.Unlock()

	if len(topics.Topics)+len(topics.Gone) > 0 {
		err = s.SaveConsumers(ctx, topics)
	}
	if err == nil && len(patterns.Patterns)+len(patterns.Gone) > 0 {
		err = s.SavePatternConsumers(ctx, patterns)
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for of := range changed {
			s.unsaved[of] = true
		}
	}
	return err
}
