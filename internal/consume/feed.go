package consume

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// feed is one topic as one subscription sees it: when it wants a pass, and of what
// kind. It has no goroutine. The scheduler's lock guards it.
type feed struct {
	name string
	// topic is nil until the first pass, under a pattern.
	topic *topic
	limit *rateLimit // nil for none

	// readyAt is when it wants a pass for its ready messages, and dueAt when for those
	// that have waited, which a mixed batch does not take. Each is zero for never. One
	// time is enough to keep, because the pass that it starts learns of the next.
	readyAt, dueAt time.Time
	timer          *time.Timer
	timerAt        time.Time // zero while the timer is not set
	inLine         [lineCount]bool

	// passes counts those under way. probing says that one of them is a probe.
	passes  int
	probing bool
	pace    pace
	// lockedOut counts the passes in a row that found all its work taken by others.
	lockedOut int

	// The rest matters under a pattern only.
	company company
	// failing says that it has had a failure, and may have retries.
	failing bool
	// used says that it has had a pass since the last sweep. See pattern.go.
	used bool
	// dropped says that the subscription has let go of it.
	dropped bool
}

// company says which topics a topic may share a batch with.
type company uint8

const (
	anyTopics company = iota
	// otherSuspects is for one that is backing off, or was in a batch that failed as a whole.
	otherSuspects
	// noTopics is for one that would hold the others up, and for every plain subscription's.
	noTopics
)

// want is a feed's wish for a pass: from when, and in which line it then waits.
type want struct {
	at   time.Time
	line line
}

// wants returns the wishes for the ready messages and for the due ones.
func (f *feed) wants() [2]want {
	alone := aloneLine
	if f.failing {
		alone = retryLine
	}
	ready := [...]line{anyTopics: mixedLine, otherSuspects: suspectLine, noTopics: alone}[f.company]
	return [2]want{{f.readyAt, ready}, {f.dueAt, alone}}
}

// blocked reports whether the feed must wait for a pass that is under way.
func (f *feed) blocked() bool { return f.probing || f.limit != nil && f.limit.claiming }

// notBefore is when the backoff and the rate limit next allow a pass.
func (f *feed) notBefore(now time.Time) time.Time {
	if f.limit == nil {
		return f.pace.until
	}
	return later(f.pace.until, f.limit.opensAt(now))
}

// waitsIn reports whether the feed could have a pass of the line's kind now.
func (f *feed) waitsIn(l line, now time.Time) bool {
	if f.dropped || f.blocked() || f.notBefore(now).After(now) {
		return false
	}
	for _, w := range f.wants() {
		if w.line == l && hasCome(w.at, now) {
			return true
		}
	}
	return false
}

// begin starts a pass, which will see whatever the wishes so far were for.
func (f *feed) begin(alone bool, now time.Time) (probe bool) {
	if hasCome(f.readyAt, now) {
		f.readyAt = time.Time{}
	}
	if alone && hasCome(f.dueAt, now) {
		f.dueAt = time.Time{}
	}
	f.passes, f.used, f.probing = f.passes+1, true, f.pace.steps > 0
	return f.probing
}

// planNext sets the wishes that follow from a pass. heard says that wake-ups are on.
func (f *feed) planNext(r passResult, alone, heard bool, now time.Time) {
	// A pass that took all there was needs no other, if whatever was added during its
	// flush sends a wake-up. After a failure, the backoff does the waiting.
	if r.err != nil || r.Claimed > r.Delivered || r.found == claim.SomeOfMore || r.found == claim.AllThereWas && !heard {
		f.readyAt = sooner(f.readyAt, now)
	}
	if r.found == claim.NeedsOwnClaim || r.leftDue {
		f.dueAt = sooner(f.dueAt, now)
	}
	f.dueAt = sooner(f.dueAt, sooner(r.nextDue, r.retriesAt))

	if r.found != claim.LockedByOthers {
		f.lockedOut = 0
		return
	}
	f.lockedOut++
	if again := now.Add(backoff.Delay(f.lockedOut, 10*time.Millisecond, dueTolerance)); alone {
		f.dueAt = sooner(f.dueAt, again)
	} else {
		f.readyAt = sooner(f.readyAt, again)
	}
}

// judgeCompany decides, after a pass, which topics a pattern's topic may be mixed with next.
func (f *feed) judgeCompany(r passResult, alone, timedOut bool) {
	switch {
	case r.err != nil || f.pace.steps > 0:
		f.failing = true
	case alone && r.Delivered > 0, r.Claimed == r.Delivered && r.found != claim.LockedByOthers && !r.leftDue && f.dueAt.IsZero():
		f.failing = false
	}

	switch {
	case timedOut, r.Doubt == delivery.TryAlone:
		f.company = noTopics
	case r.Doubt == delivery.OneOfSeveral, f.pace.steps > 0:
		f.company = max(f.company, otherSuspects)
	case alone && r.found == claim.LockedByOthers && f.company == anyTopics:
		f.company = noTopics // Its own mixed batches may be what keeps its due messages locked.
	case alone && r.err != nil:
	case r.Delivered > 0, !f.failing && r.found != claim.LockedByOthers:
		f.company = anyTopics
	}
}

// hasCome is false for the zero time, which stands for never.
func hasCome(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
