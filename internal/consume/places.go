package consume

import (
	"cmp"
	"time"
)

// places says which of a subscription's topics gets the next place that a detached call leaves
// for retries and slow keys. The scheduler's lock guards it.
//
// Passes race for a free place, and a topic with slow keys would mostly win: its pass starts
// as its call ends, while a retry must first wait in its line. So once a retry has found no
// place, every other place is kept for the retries' line.
type places struct {
	// waiting are the feeds that found no place, oldest first. refused is the first
	// whose retries found none since a place was last kept.
	waiting []*feed
	refused *feed
	offer   offer
}

// offer is what was done with the last place that was free.
type offer uint8

const (
	// offeredToAny may be taken by any pass.
	offeredToAny offer = iota
	// keptForRetries lasts until a pass that takes retries has ended. It then becomes triedByRetries.
	keptForRetries
	triedByRetries
)

// note takes in how a turn went for one of its topics.
func (p *places) note(t *turn, f *feed, r passResult) {
	if t.takes == retryWork && p.offer == keptForRetries {
		p.offer = triedByRetries
	}
	if !r.noPlace || !r.anyDue {
		return
	}
	if t.troubled && r.retriesDue {
		p.refused = cmp.Or(p.refused, f)
	}
	if !f.awaitsPlace {
		f.awaitsPlace, p.waiting = true, append(p.waiting, f)
	}
}

// keepsPlace reports whether a place is kept for the retries, and a pass is coming that could take it.
func (s *subscription) keepsPlace() bool {
	return s.places.offer == keptForRetries && len(s.lines.queues[retryLine])+s.lines.troubledPasses > 0
}

// offerPlace gives a pass to a feed that waits for a place, if there is one now. The end of
// that pass offers the next.
func (s *subscription) offerPlace(now time.Time) {
	p := &s.places
	if len(p.waiting) == 0 || s.keepsPlace() || s.calls.FullForRetries() {
		return
	}
	if f := p.refused; f != nil && p.offer == offeredToAny {
		if p.refused = nil; s.lineUp(f, retryWork, now) {
			p.offer = keptForRetries
			return
		}
	}
	for p.offer = offeredToAny; len(p.waiting) > 0; {
		f := p.waiting[0]
		if f.awaitsPlace, p.waiting = false, p.waiting[1:]; s.lineUp(f, dueWork, now) {
			return
		}
	}
}

// lineUp has a feed want a pass now, and reports whether it can have one.
func (s *subscription) lineUp(f *feed, w work, now time.Time) bool {
	f.wish(w, now)
	s.place(f, now)
	return f.waitsIn(f.lineFor(w), now)
}
