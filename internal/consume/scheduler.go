package consume

import (
	"slices"
	"sync"
	"time"
)

// scheduler decides which topics get a pass, and when, for all of a client's subscriptions.
//
// Whatever says that a topic may have work sets a time in its [feed]: a wake-up, a poll, the
// end of a pass. Once that time has come, and the topic's backoff and rate limit allow, the
// feed joins one of its subscription's [lines]. A worker is started if the subscription may
// have another. It takes the next [turn] from the lines, and ends when they are empty.
//
// So an idle topic costs no goroutine, and one that waits for a time costs a timer.
type scheduler struct {
	// mu guards the fields of subscriptions, feeds, lines and rate limits that say so. It is
	// never held across a statement or the user's code.
	mu sync.Mutex
	// plain has the subscriptions to each topic, and patterns the others.
	plain    map[string][]*subscription
	patterns []*subscription
}

// turn is the topics of one pass.
type turn struct {
	line    line
	members []member
	// takes is the last kind of work that the pass takes. A mixed batch takes readyWork, and a
	// pass of one topic at least dueWork. troubled says that it counts among lines.troubledPasses.
	takes    work
	troubled bool
	// backlog says that healthy topics were left waiting in line.
	backlog bool
	// leavesPlace says that a free place among the detached calls is kept for another pass.
	leavesPlace bool
}

// member is one topic of a turn.
type member struct {
	*feed
	// probe says that the topic is backing off. allowance is what its rate limit lets
	// through, or 0 if it has none or the claim has been counted.
	probe     bool
	allowance int32
}

func (sc *scheduler) hasSubscriptions() bool {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	return len(sc.plain)+len(sc.patterns) > 0
}

// open lets the subscription have passes.
func (sc *scheduler) open(s *subscription) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if s.isOpen = true; s.pattern == nil {
		sc.plain[s.owner.Name] = append(sc.plain[s.owner.Name], s)
		return
	}
	sc.patterns = append(sc.patterns, s)
	for _, other := range sc.patterns {
		other.dropIf(func(f *feed) bool { return !other.owns(f.name) })
		other.forgetOthersSaves()
	}
}

// close ends the subscription's passes. Those that are under way go on.
func (sc *scheduler) close(s *subscription) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	s.isOpen = false
	s.dropIf(func(*feed) bool { return true })
	isIt := func(other *subscription) bool { return other == s }
	if name := s.owner.Name; s.pattern != nil {
		sc.patterns = slices.DeleteFunc(sc.patterns, isIt)
		for _, other := range sc.patterns { // A shorter one may have its topics now.
			other.pattern.mayHaveGained()
		}
	} else if sc.plain[name] = slices.DeleteFunc(sc.plain[name], isIt); len(sc.plain[name]) == 0 {
		delete(sc.plain, name)
	}
}

// schedule runs change under the lock, and then starts the passes that have become possible.
func (s *subscription) schedule(change func(now time.Time)) {
	sc := &s.consumer.scheduler
	sc.mu.Lock()
	defer sc.mu.Unlock()
	now := time.Now()
	change(now)
	s.dispatch(now)
}

// wake says that a topic may have ready messages.
func (s *subscription) wake(name string) {
	s.schedule(func(now time.Time) { s.ask(name, readyWork, now, now) })
}

// ask has a topic want a pass from at on.
func (s *subscription) ask(name string, w work, at, now time.Time) {
	if f := s.feedOf(name); f != nil {
		f.wish(w, at)
		s.place(f, now)
	}
}

// place puts a feed in the lines that it belongs in now, and sets its timer for those that
// it will belong in. One that is blocked is placed again by the pass that blocks it.
func (s *subscription) place(f *feed, now time.Time) {
	if f.dropped || f.blocked() {
		return
	}
	var next time.Time
	notBefore := f.notBefore(now)
	for w := range workKinds {
		switch at := later(f.wishes[w], notBefore); {
		case f.wishes[w].IsZero():
		case at.After(now):
			next = sooner(next, at)
		default:
			s.lines.add(f.lineFor(w), f)
		}
	}
	// A timer that rings too soon does no harm, so it is only ever moved forward.
	if next.IsZero() || !f.timerAt.IsZero() && !next.Before(f.timerAt) {
		return
	}
	if f.timerAt = next; f.timer != nil {
		f.timer.Reset(next.Sub(now))
		return
	}
	f.timer = time.AfterFunc(next.Sub(now), func() {
		s.schedule(func(now time.Time) {
			f.timerAt = time.Time{}
			s.place(f, now)
		})
	})
}

// dispatch starts a worker for each turn that there is room for.
func (s *subscription) dispatch(now time.Time) {
	for s.workers < s.Workers {
		first := s.nextTurn(now)
		if first == nil {
			return
		}
		s.workers++
		s.running.Go(func() { s.work(first) })
	}
}

// nextTurn takes the topics for a pass from the next line that has any, or returns nil.
func (s *subscription) nextTurn(now time.Time) *turn {
	if !s.isOpen || s.waiting.Err() != nil || s.calls.Full() { // The end of a call dispatches.
		return nil
	}
	ls, anyLeft := &s.lines, false
	for range lineCount {
		l := (ls.last + 1) % lineCount
		if ls.last = l; len(ls.queues[l]) == 0 || !ls.mayServe(l, now) {
			continue
		}
		t := &turn{line: l}
		for most := ls.mostTopics(l, s.Workers, s.Pass.BatchSize); len(t.members) < most && len(ls.queues[l]) > 0; {
			if f := ls.pop(l); f.waitsIn(l, now) {
				t.members = append(t.members, member{feed: f})
			} else {
				s.place(f, now)
				anyLeft = true
			}
		}
		if len(t.members) > 0 {
			s.begin(t, now)
			return t
		}
	}
	if !anyLeft {
		return nil
	}
	// A topic that has left its line without a pass may be the one that was offered a place.
	s.offerPlace(now)
	return s.nextTurn(now)
}

// begin decides what a turn takes, and starts it for each of its topics.
func (s *subscription) begin(t *turn, now time.Time) {
	ls, first := &s.lines, t.members[0]
	t.backlog, t.troubled = len(ls.queues[mixedLine])+len(ls.queues[aloneLine]) > 0, t.line.troubled()
	switch {
	case len(t.members) > 1:
		t.takes = readyWork
		slices.SortStableFunc(t.members, func(a, b member) int { return b.leftBehind - a.leftBehind })
	case t.troubled, first.company == ownSubscription:
		t.takes = retryWork
	case first.contended && ls.troubledPasses < ls.mostTroubled: // Its retries could not get their slots otherwise.
		t.takes, t.troubled = retryWork, true
	default:
		t.takes = dueWork
	}
	if t.leavesPlace = t.takes != retryWork && s.keepsPlace(); t.troubled {
		ls.troubledPasses++
	}
	for i := range t.members {
		m := &t.members[i]
		m.probe = m.begin(t.takes, now)
		if m.topic == nil {
			s.remember(m.feed)
		}
		if m.limit != nil {
			m.allowance = m.limit.allow(now)
		}
		s.place(m.feed, now) // for the wish that this pass does not meet
	}
}

// spend counts the messages that were claimed for a member against its rate limit, and
// lets the topic's other passes go on. Later calls do nothing.
func (s *subscription) spend(m *member, claimed int, now time.Time) {
	if m.allowance == 0 {
		return
	}
	m.limit.spend(claimed, now)
	m.allowance, m.limit.claiming = 0, false
	s.place(m.feed, now)
	for _, other := range s.consumer.scheduler.plain[m.name] {
		if f := other.feeds[m.name]; other != s && f.limit == m.limit {
			other.place(f, now)
			other.dispatch(now)
		}
	}
}

// dropIf lets go of the feeds that unwanted picks.
func (s *subscription) dropIf(unwanted func(*feed) bool) {
	for _, f := range s.feeds {
		if unwanted(f) {
			s.drop(f)
		}
	}
}

func (s *subscription) drop(f *feed) {
	delete(s.feeds, f.name)
	if f.dropped = true; f.timer != nil {
		f.timer.Stop()
	}
	if s.pattern != nil && f.topic != nil {
		f.topic.presence.retire()
	}
}
