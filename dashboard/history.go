package dashboard

import (
	"cmp"
	"slices"
	"time"
	"unique"

	"github.com/pgoutbox/pgoutbox"
)

const historySpan = 30 * time.Minute

// level is the state of a topic, or of all of them, as the charts show it.
type level struct {
	backlog pgoutbox.Count
	lag     time.Duration
}

// sample is one moment of the history.
type sample struct {
	at    time.Time
	total level
	// topics is in order of name. Those with no backlog take no room in it.
	topics []topicLevel
}

// topicLevel is a level in 16 bytes. The history holds one for every topic in every
// sample, which for 10,000 topics is millions. They all share one copy of each name.
type topicLevel struct {
	topic unique.Handle[string]
	// backlog is negative if counting stopped there.
	backlog    int32
	lagSeconds float32
}

// newSample must be given the topics in order of name.
func newSample(at time.Time, topics []pgoutbox.TopicStats) sample {
	s := sample{at: at}
	for _, t := range topics {
		backlog := sum(t.Ready, t.Retrying, t.HeldBack)
		if backlog.N == 0 && t.OldestReadyAge == 0 {
			continue
		}
		s.total = level{backlog: sum(s.total.backlog, backlog), lag: max(s.total.lag, t.OldestReadyAge)}
		if backlog.Capped {
			backlog.N = -backlog.N
		}
		s.topics = append(s.topics, topicLevel{unique.Make(t.Topic), int32(backlog.N), float32(t.OldestReadyAge.Seconds())})
	}
	s.topics = slices.Clone(s.topics) // Drops the spare room that appending has left.
	return s
}

func (s sample) levelOf(topic string) level {
	at, found := slices.BinarySearchFunc(s.topics, topic, func(l topicLevel, name string) int { return cmp.Compare(l.topic.Value(), name) })
	if !found {
		return level{}
	}
	l := s.topics[at]
	return level{
		backlog: pgoutbox.Count{N: int64(max(l.backlog, -l.backlog)), Capped: l.backlog < 0},
		lag:     time.Duration(float64(l.lagSeconds) * float64(time.Second)).Round(time.Millisecond),
	}
}

// extend returns a new history that ends in next. Only its last minutes keep every sample.
func extend(history []sample, next sample) []sample {
	const detailed = 2 * time.Minute
	first := slices.IndexFunc(history, func(s sample) bool { return next.at.Sub(s.at) <= historySpan })
	if first < 0 {
		return []sample{next}
	}
	return append(thin(history[first:], next.at.Add(-detailed)), next)
}

// thin returns a copy of history whose samples before until are about one recording apart.
func thin(history []sample, until time.Time) []sample {
	const spacing = recordEvery * 9 / 10
	kept := make([]sample, 0, len(history)+1)
	for _, s := range history {
		if len(kept) == 0 || !s.at.Before(until) || s.at.Sub(kept[len(kept)-1].at) >= spacing {
			kept = append(kept, s)
		}
	}
	return kept
}
