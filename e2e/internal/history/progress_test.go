package history

import (
	"maps"
	"testing"
)

var troubledKeys = map[string]Trouble{"bad": Failing, "busy": Snoozed, "slow": Slow, "hung": Hung}

func (s *story) relieve() { s.Relieved = s.tick() }

func TestHealthyKeysArriveWhileTheTroubleLasts(t *testing.T) {
	late := func(topic, key string) func(*story) {
		return func(s *story) { s.commit(topic, key); s.relieve(); s.deliver(0) }
	}
	checkAll(t, []example{
		{"in time", none, func(s *story) { s.commit("troubled", "bad", "k"); s.deliver(1); s.relieve(); s.deliver(0) }},
		{"late", Starved, late("troubled", "k")},
		{"late, with no key", Starved, late("troubled", "")},
		{"late, and troubled itself", none, late("troubled", "hung")},
		{"late, on a topic with no trouble", none, late("shared", "k")},
		{"only refused in time", Starved, func(s *story) { s.commit("troubled", "k"); s.refuse(0, 0); s.relieve(); s.deliver(0) }},
		{"only its duplicate is late", none, func(s *story) {
			s.commit("troubled", "k")
			s.offer("a", 0, 0).Failed = true
			s.relieve()
			s.deliver(0)
		}},
		{"committed afterwards", none, func(s *story) { s.relieve(); s.commit("troubled", "k"); s.deliver(0) }},
		{"committed at an unknown time", none, func(s *story) { s.end(s.begin("troubled", "k"), Unknown, true); s.relieve(); s.deliver(0) }},
		{"never delivered", Lost, func(s *story) { s.commit("troubled", "k"); s.relieve() }},
	})
}

func TestHealthyKeysWaitBehindFewRetries(t *testing.T) {
	// Message 0 is troubled and 1 is healthy. The topic allows two retries ahead.
	tries := func(before, after int) func(*story) {
		return func(s *story) {
			s.commit("bounded", "bad")
			for range before {
				s.refuse(0, 0)
			}
			s.commit("bounded", "k")
			for range after {
				s.refuse(0, 0)
			}
			s.deliver(1)
			s.relieve()
			s.deliver(0)
		}
	}
	checkAll(t, []example{
		{"at the bound", none, tries(1, 2)},
		{"past the bound", Starved, tries(1, 3)},
		{"retries before its commit", none, tries(9, 0)},
		{"a first try is no retry", none, tries(0, 3)},
		{"retries after its own first try", none, func(s *story) {
			s.commit("bounded", "bad", "k")
			for range 9 {
				s.refuse(0, 0, 1)
			}
			s.deliver(1, 0)
		}},
		{"a topic with no bound", none, func(s *story) {
			s.Topics["bounded"] = s.Topics["troubled"]
			tries(1, 9)(s)
		}},
	})
}

func TestProgressCounts(t *testing.T) {
	s := newStory()
	s.commit("troubled", "bad", "busy", "hung", "j", "k")
	s.begin("troubled", "rolled back")
	s.refuse(0, 0, 4)
	s.refuse(1, 0)
	s.refuse(0, 1)
	s.Flushes[2].Failed = true // The destination was down, so it snoozed nothing.
	s.dial(2)
	s.deliver(3)
	if got := s.HealthyWaiting(); got != 1 {
		t.Errorf("%d healthy messages are waiting, want 1", got)
	}
	s.relieve()
	s.refuse(0, 1)
	s.deliver(0, 1, 2, 4)

	if got, want := s.TroubleMet("troubled"), (map[Trouble]int{Failing: 2, Hung: 1}); !maps.Equal(got, want) {
		t.Errorf("trouble met = %v, want %v", got, want)
	}
	if got := s.TroubleMet("bounded"); len(got) > 0 {
		t.Errorf("a topic with no messages met the trouble %v", got)
	}
	if got := Check(&s.History).BesideTrouble; got != 1 {
		t.Errorf("%d messages arrived beside the trouble, want 1", got)
	}
}
