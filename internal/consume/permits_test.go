package consume

import "testing"

func TestPermitsGoToTheTopicThatHasFewest(t *testing.T) {
	p := &poolPermits{total: 3, byTopic: map[*topic]int{}}
	ask := func(of *topic, hung bool) *permitWant {
		want := &permitWant{topic: of, hung: hung, granted: make(chan struct{})}
		p.waiting = append(p.waiting, want)
		p.grant()
		return want
	}
	granted := func(want *permitWant) bool {
		select {
		case <-want.granted:
			return true
		default:
			return false
		}
	}

	greedy, quiet := &topic{}, &topic{}
	var held []*permitWant
	for range 10 {
		held = append(held, ask(greedy, false))
	}
	late := ask(quiet, false)
	if granted(late) {
		t.Fatal("a fourth permit was granted")
	}
	if p.leave(held[0]); !granted(late) {
		t.Fatal("the freed permit went to the topic that had two")
	}

	for _, want := range append(held[1:], late) {
		p.leave(want)
	}
	hung := []*permitWant{ask(&topic{}, true), ask(&topic{}, true), ask(&topic{}, true)}
	if !granted(hung[1]) || granted(hung[2]) || !granted(ask(quiet, false)) {
		t.Fatal("topics that time out did not leave exactly the last permit")
	}
	if p.leave(hung[0]); !granted(hung[2]) {
		t.Fatal("a topic that times out never gets its turn")
	}
}
