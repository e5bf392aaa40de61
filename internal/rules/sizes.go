package rules

import (
	"cmp"
	"math"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const (
	// leastRows keeps a batch worth its claim when few of its messages get a turn.
	leastRows = 16
	// mostInBulk bounds the retries of a pass while they are all snoozed in bulk, since each is written again.
	mostInBulk = 256
)

// sizes cap what a pass takes, as the fields of [Plan] do. Each shrinks when it
// has proved too large, and then doubles with each pass that goes well. 0 is no cap.
type sizes struct{ rows, retries, parked int }

func (s *sizes) apply(p *Plan) {
	p.Rows, p.Retries, p.Parked = cmp.Or(s.rows, math.MaxInt32), cmp.Or(s.retries, math.MaxInt32), cmp.Or(s.parked, math.MaxInt32)
	if s.retries == 0 && p.caller == Subscriber {
		p.Retries = probeSize // They may all fail again, with new messages waiting.
	}
}

// tally counts the messages of one kind in a batch.
type tally struct {
	// delivered and stopped got a call. wasted were claimed for nothing.
	delivered, stopped, wasted int
	// inBulk counts those of the stopped that were snoozed in bulk.
	inBulk int
}

func (t tally) tried() int { return t.delivered + t.stopped }

// learn adjusts the sizes to how a batch went. It reports whether that had retries.
func (s *sizes) learn(b *Batch) (hadRetries bool) {
	fresh, retries, parked := b.tallies()
	plan := b.Plan
	paced := plan.caller == Subscriber || plan.caller == FreshOnly

	// A message that is claimed and not tried has to be written again. So where that
	// keeps happening, as it does to a slow key, claim about what gets a turn.
	switch {
	case paced && fresh.tried() > 0 && fresh.wasted > fresh.tried():
		s.rows = max(2*fresh.tried(), leastRows)
	case plan.Turn == RetriesAlone && fresh.tried() == 0:
		// Several such passes can come in a row, and they show nothing about new messages.
	case fresh.wasted == 0:
		s.rows = doubled(s.rows)
	}
	switch {
	case paced && parked.tried() > 0 && parked.wasted > parked.tried():
		s.parked = 2 * parked.tried()
	case parked.delivered >= plan.Parked:
		s.parked = doubled(s.parked)
	case plan.KeysAtOnce > 1 && parked.delivered > 2*parked.wasted:
		s.parked = doubled(s.parked) // Among many keys, some call is always slow.
	}

	switch {
	case retries.inBulk > 0 && retries.inBulk == retries.stopped:
		// These cost new messages no time. At a probe's pace, a crowd of them would keep
		// the retry of a healthy key waiting for its turn.
		if retries.tried() >= plan.Retries {
			s.retries = max(min(doubled(plan.Retries), mostInBulk), plan.Retries)
		}
	case retries.stopped > retries.delivered && (b.tooLarge != nil || b.Policy != nil || !b.BackOff):
		s.retries = min(doubled(plan.Retries), probeSize)
	case retries.delivered >= plan.Retries && plan.Retries > 0:
		s.retries = doubled(plan.Retries)
	case b.delivered == 0 && b.failed():
		s.retries = min(cmp.Or(s.retries, probeSize), probeSize)
	}

	// A piece that stepped aside whole is split over the next passes.
	if n := len(b.tooLarge); n > 0 {
		if b.timedOut != nil {
			n /= 2 // Each wrong guess costs a timeout, so take larger strides.
		}
		s.retries, s.parked = max(n/2, 1), max(n/2, 1)
	}
	// The batch may simply be too long for its timeout, and the next would be too.
	if p := b.timedOut; len(p) > 1 && b.delivered == 0 && b.msgs[p[0]].Group == Fresh && (b.Policy != nil || !b.BackOff) {
		s.rows = max(len(p)/4, 1)
	}
	return retries.tried() > 0
}

func doubled(size int) int { return min(size, math.MaxInt32/2) * 2 }

func (b *Batch) tallies() (fresh, retries, parked tally) {
	for i := range b.msgs {
		m, t := &b.msgs[i], &fresh
		if m.Group == Retries {
			t = &retries
		} else if m.Parked {
			t = &parked
		}
		switch at, stopped := b.stoppedAt[m.Key]; {
		case b.Fates[i].State == Delivered:
			t.delivered++
		case b.Fates[i].State != Untouched:
			t.stopped++
			if v := verdict.Of(b.Fates[i].Cause); v.Snoozed && v.InBulk {
				t.inBulk++
			}
		case m.Parked || !stopped || !b.Fates[at].State.HoldsKey():
			t.wasted++ // The others are moved behind their key's hold, which they had to be.
		}
	}
	return fresh, retries, parked
}
