package history

import (
	"slices"
	"testing"
	"time"
)

// dial begins a call, which is not detached yet.
func (s *story) dial(process string, number int) {
	s.Calls = append(s.Calls, Call{Process: process, Number: number, Began: s.tick()})
}

func TestRedials(t *testing.T) {
	// Each story starts with a call by "a" for message 0, and has one fault.
	detach := func(s *story) { s.Calls[0].Detached = s.tick() }
	hangUp := func(s *story) { s.Calls[0].Ended = s.tick() }
	strike := func(process string) func(*story) { return func(s *story) { s.fault(process, true) } }
	dial := func(process string, number int) func(*story) { return func(s *story) { s.dial(process, number) } }
	type steps []func(*story)

	for _, e := range []struct {
		name  string
		steps steps
		want  []time.Duration
	}{
		{"killed", steps{detach, strike("a"), dial("b", 0), dial("c", 0)}, []time.Duration{2}},
		{"thawed too late", steps{detach, strike("a"), dial("b", 1), dial("b", 0), hangUp}, []time.Duration{3}},
		{"thawed in time", steps{detach, strike("a"), hangUp, dial("b", 0)}, nil},
		{"never detached", steps{strike("a"), dial("b", 0)}, nil},
		{"detached after the fault", steps{strike("a"), detach, dial("b", 0)}, nil},
		{"ended before the fault", steps{detach, hangUp, strike("a"), dial("b", 0)}, nil},
		{"lost before the fault", steps{detach, dial("b", 0), strike("a"), dial("c", 0)}, nil},
		{"another's fault", steps{detach, strike("c"), dial("b", 0)}, nil},
		{"made again by the same process", steps{detach, strike("a"), dial("a", 0)}, nil},
		{"not made again", steps{detach, strike("a")}, nil},
	} {
		t.Run(e.name, func(t *testing.T) {
			s := newStory()
			s.dial("a", 0)
			for _, step := range e.steps {
				step(s)
			}
			if got := s.Redials(s.Faults[0]); !slices.Equal(got, e.want) {
				t.Errorf("redials = %v, want %v", got, e.want)
			}
		})
	}
}

func TestOnlyCallsSeenInTheTableCountAsDetached(t *testing.T) {
	s := newStory()
	s.dial("a", 0)
	s.dial("a", 1)
	s.Calls[1].Detached = s.tick()
	if got := s.Detached(); got != 1 {
		t.Errorf("%d calls were detached, want 1", got)
	}
}
