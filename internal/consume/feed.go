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

	// wishes has the time from which it wants a pass for each kind of work, or zero. One
	// time is enough to keep, because the pass that it starts learns of the next.
	wishes  [workKinds]time.Time
	timer   *time.Timer
	timerAt time.Time // zero while the timer is not set
	inLine  [lineCount]bool

	// passes counts those under way. probing says that one of them is a probe.
	passes  int
	probing bool
	pace    pace
	// lockedOut counts the passes in a row that found all its work taken by others.
	lockedOut int

	// dueSince is when the topic's passes began to find something due every time, without
	// taking retries. Such a pass sees only the earliest due time. If that stays a delayed
	// message's, as when another client has it, a retry behind it would never be noticed.
	dueSince time.Time
	// awaitsPlace says that it waits for a place among the detached calls. See [places].
	awaitsPlace bool

	// The rest matters under a pattern only.
	company company
	// hung says that its last flush timed out.
	hung bool
	// contended says that a pass for its due messages found their slots locked by another of its
	// own passes. That could go on for ever, so until it is over the topic joins no mixed batch,
	// and each of its passes takes due messages too, as a plain subscription's does.
	contended bool
	// leftBehind counts the mixed batches that have left messages of its undelivered since it was
	// last first in one. When places for calls are scarce, only a batch's first messages get any.
	leftBehind int
	// skipUntil is set when a claim finds the topic exclusive. It may be made shared again.
	skipUntil time.Time
	// used says that it has had a pass since the last sweep. See pattern.go.
	used bool
	// dropped says that the subscription has let go of it.
	dropped bool
}

// work is a kind of message that a pass takes. A pass for one kind takes the earlier kinds too.
type work uint8

const (
	// readyWork has never waited. A mixed batch takes no other.
	readyWork work = iota
	// dueWork has waited and never failed, or needs a claim of its topic alone for another reason.
	// A due time is taken for this kind, until a pass has shown that it is a retry's.
	dueWork
	retryWork
	workKinds
)

// company says which topics a topic may share a batch with.
type company uint8

const (
	anyTopics company = iota
	// otherSuspects is for one that was in a batch that failed as a whole.
	otherSuspects
	// noTopics is for one that a mixed batch has found to need its own: see [delivery.TryAlone].
	noTopics
	// ownSubscription is for every plain subscription's topic.
	ownSubscription
)

// lineFor says where the feed waits with a wish.
func (f *feed) lineFor(w work) line {
	backingOff := f.pace.steps > 0
	mixes := w == readyWork && f.company != noTopics && !f.contended
	switch {
	case f.company == ownSubscription:
		return aloneLine
	case w == retryWork, f.hung, backingOff && !mixes:
		return retryLine
	case !mixes:
		return aloneLine
	case backingOff, f.company == otherSuspects:
		return suspectLine
	default:
		return mixedLine
	}
}

// wish asks for a pass from at on. The zero time changes nothing.
func (f *feed) wish(w work, at time.Time) { f.wishes[w] = sooner(f.wishes[w], at) }

// blocked reports whether the feed must wait for a pass that is under way.
func (f *feed) blocked() bool { return f.probing || f.limit != nil && f.limit.claiming }

// notBefore is when the topic may next have a pass, whatever it wishes.
func (f *feed) notBefore(now time.Time) time.Time {
	at := later(f.pace.until, f.skipUntil)
	if f.limit == nil {
		return at
	}
	return later(at, f.limit.opensAt(now))
}

// waitsIn reports whether the feed could have a pass of the line's kind now.
func (f *feed) waitsIn(l line, now time.Time) bool {
	if f.dropped || f.blocked() || f.notBefore(now).After(now) {
		return false
	}
	for w := range workKinds {
		if f.lineFor(w) == l && hasCome(f.wishes[w], now) {
			return true
		}
	}
	return false
}

// begin starts a pass for the kinds of work up to takes, and clears the wishes that it meets.
// It reports whether the pass is a probe: see [pace].
func (f *feed) begin(takes work, now time.Time) (probe bool) {
	for w := range takes + 1 {
		if hasCome(f.wishes[w], now) {
			f.wishes[w] = time.Time{}
		}
	}
	f.passes, f.used, f.probing = f.passes+1, true, f.pace.steps > 0
	return f.probing
}

// planNext sets the wishes that follow from a pass for the kinds of work up to took. heard
// says that wake-ups are on.
func (f *feed) planNext(r passResult, took work, heard bool, now time.Time) {
	// A pass that took all there was needs no other, if whatever was added during its
	// flush sends a wake-up. After a failure, the backoff does the waiting.
	if r.err != nil || r.Claimed > r.Delivered || r.found == claim.SomeOfMore || r.found == claim.AllThereWas && !heard {
		f.wish(readyWork, now)
	}
	if f.wish(dueWork, r.nextDue); took == readyWork && (r.anyDue || r.found == claim.NeedsOwnClaim) {
		f.wish(dueWork, now) // A mixed batch has left what only a pass of the topic alone can take.
	}
	if f.dueSince = sooner(f.dueSince, now); !r.anyDue || took == retryWork {
		f.dueSince = time.Time{}
	}
	// Retries get a pass if this one left some that are due, or may have hidden one for too long.
	// After a pass that could take them and took nothing, another at once would only spin.
	switch {
	case r.retriesDue && (took == dueWork || r.Claimed > 0), hasCome(f.dueSince, now.Add(-dueTolerance)):
		f.wish(retryWork, later(r.retriesAt, now))
	case took == retryWork:
		f.wish(retryWork, r.retriesAt)
	}

	if r.found == claim.LockedByOthers {
		f.planAfterLockout(r, took, now)
	} else if took == retryWork || !r.anyDue || r.Claimed > 0 { // Otherwise it did not try what was locked.
		f.lockedOut = 0
	}
}

// planAfterLockout looks again soon, since the others may roll back without a wake-up.
func (f *feed) planAfterLockout(r passResult, took work, now time.Time) {
	f.lockedOut++
	again := now.Add(backoff.Delay(f.lockedOut, 10*time.Millisecond, dueTolerance))
	switch {
	case r.retriesDue && took == retryWork:
		f.wish(retryWork, again)
		f.wish(readyWork, again)
	case r.anyDue && took != readyWork:
		f.wish(dueWork, again)
	default:
		f.wish(readyWork, again)
	}
}

// notePosition follows a mixed batch in which the topic had the given position.
func (f *feed) notePosition(position int, r passResult) {
	switch {
	case position > 0 && r.Claimed > r.Delivered:
		f.leftBehind++
	case position == 0, r.Claimed > 0:
		f.leftBehind = 0
	}
}

// judgeCompany decides, after a pass, which topics a pattern's topic may be mixed with next.
func (f *feed) judgeCompany(r passResult, took work) {
	alone, lockedOut := took != readyWork, r.found == claim.LockedByOthers || r.refusedASlot
	if f.hung = f.topic.LastTimedOut(); alone {
		f.contended = r.anyDue && lockedOut && (f.contended || f.passes > 0)
	}
	switch {
	case r.Doubt == delivery.TryAlone:
		f.company = noTopics
	case r.Doubt == delivery.OneOfSeveral:
		f.company = max(f.company, otherSuspects)
	case alone && r.err != nil: // It is still failing, so it stays where it is.
	case r.Delivered > 0, f.company == otherSuspects && r.found == claim.NothingReady && r.nextDue.IsZero() && !r.anyDue:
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
