package census

import (
	"maps"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/floor"
)

const (
	// few is how many topics get care that would cost too much for all: a floor for each
	// lane, and an entry of their own while they are empty.
	few = 64
	// mostEntries caps what readings by name may add to a memory.
	mostEntries = 100_000
)

// entry is what a reading found in one topic: its first rows, and the mark above which any
// others will be. The zero value of T is a topic that had none.
type entry[T any] struct {
	mark  *floor.Mark
	first T
}

// memory is what has been learned of one kind of row.
type memory[T any] struct {
	topics map[string]entry[T]
	// others is the mark of the last listing, or nil. A topic with no entry had no row then.
	others *floor.Mark
	since  time.Time
}

// renewed returns the memory, or an empty one in its place if it is nil or older than life.
func (m *memory[T]) renewed(life time.Duration) *memory[T] {
	if m == nil || time.Since(m.since) > life {
		return &memory[T]{topics: map[string]entry[T]{}, since: time.Now()}
	}
	return m
}

func (m *memory[T]) entry(topic string) entry[T] {
	if e, ok := m.topics[topic]; ok {
		return e
	}
	return entry[T]{mark: m.others}
}

// scan is one reading's use of a memory.
type scan[T any] struct {
	memory  *memory[T]
	listing bool
	// names are the topics to look at by name, and entries what was known of each.
	names   []string
	entries []entry[T]
	others  *floor.Mark
}

// scan begins a reading of the topics. With nil it is a listing of those from a name on,
// which names the topics that have entries, in no fixed order.
func (m *memory[T]) scan(topics []string, from string) scan[T] {
	s := scan[T]{memory: m, listing: topics == nil, names: topics, others: m.others}
	if s.listing {
		s.names = slices.Collect(maps.Keys(m.topics))
		if _, ok := m.topics[from]; !ok {
			s.names = append(s.names, from)
		}
	}
	s.entries = make([]entry[T], len(s.names))
	for i, name := range s.names {
		s.entries[i] = m.entry(name)
	}
	return s
}

func (s *scan[T]) hasMarks() bool {
	return s.others != nil || slices.ContainsFunc(s.entries, func(e entry[T]) bool { return e.mark != nil })
}

// learn keeps the scan's result. filled has an entry for each topic with a row.
func (s *scan[T]) learn(mark *floor.Mark, filled map[string]entry[T]) {
	m := s.memory
	if s.listing {
		m.topics, m.others = filled, mark
	}
	for _, name := range s.names {
		e, isFilled := filled[name]
		if !isFilled {
			e = entry[T]{mark: mark}
		}
		// After a listing, an empty topic needs no entry. But a few keep theirs: a listing looks
		// at those by name, and so need not pass through their part of the index.
		_, known := m.topics[name]
		needed := isFilled || m.others == nil
		if known || needed && len(m.topics) < mostEntries || len(m.topics) < few && len(s.names) <= few {
			m.topics[name] = e
		}
	}
}
