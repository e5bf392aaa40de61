package history

import "testing"

// dial has "a" begin a call, which is not detached yet.
func (s *story) dial(number int) {
	s.Calls = append(s.Calls, Call{Process: "a", Number: number, Began: s.tick()})
}

func TestCallsStruck(t *testing.T) {
	// Each story starts with a call by "a" for message 0, and has one fault.
	detach := func(s *story) { s.Calls[0].Detached = s.tick() }
	hangUp := func(s *story) { s.Calls[0].Ended = s.tick() }
	strike := func(process string) func(*story) { return func(s *story) { s.fault(process, true) } }
	type steps []func(*story)

	for _, e := range []struct {
		name  string
		steps steps
		want  int
	}{
		{"killed", steps{detach, strike("a")}, 1},
		{"frozen, and ended later", steps{detach, strike("a"), hangUp}, 1},
		{"never detached", steps{strike("a")}, 0},
		{"detached after the fault", steps{strike("a"), detach}, 0},
		{"ended before the fault", steps{detach, hangUp, strike("a")}, 0},
		{"another's fault", steps{detach, strike("b")}, 0},
	} {
		t.Run(e.name, func(t *testing.T) {
			s := newStory()
			s.dial(0)
			for _, step := range e.steps {
				step(s)
			}
			if got := s.CallsStruck(s.Faults[0]); got != e.want {
				t.Errorf("it struck %d calls, want %d", got, e.want)
			}
		})
	}
}

func TestOnlyCallsSeenInTheTableCountAsDetached(t *testing.T) {
	s := newStory()
	s.dial(0)
	s.dial(1)
	s.Calls[1].Detached = s.tick()
	if got := s.Detached(); got != 1 {
		t.Errorf("%d calls were detached, want 1", got)
	}
}
