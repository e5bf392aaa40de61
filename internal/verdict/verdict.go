// Package verdict carries what a flusher says about a failure, inside the error
// that it returns: what kind of failure it is (a [Verdict]), and which messages
// it concerns (a [Partial]). Flushers write verdicts and package delivery reads
// them. The destinations and the metrics read them too.
//
// Invariant: wrapping an error, as a middleware does, keeps its meaning.
//
// Lock order: a [Collector]'s lock is taken last.
package verdict

import (
	"errors"
	"time"
)

// Verdict is what an error asks of the outbox. The zero value is a plain error.
type Verdict struct {
	// Permanent says that no retry can succeed.
	Permanent bool
	// Unavailable says that the destination is down, and the message is not at fault.
	Unavailable bool
	// Snoozed says that the message must wait, and that nothing is at fault.
	Snoozed bool
	// InBulk goes with Snoozed. It says that the flusher tries such messages all at once, so
	// that many take no longer than one.
	InBulk bool
	// After is the least time to wait before the next attempt.
	After time.Duration
	// Untried says that the message was never sent, so it costs no attempt.
	Untried bool
	// Call is set by a flusher that detaches slow calls, for a message that has no result yet.
	Call Call
}

// SnoozedPrefix comes before the stored error of a snoozed message, to tell it from a failure.
const SnoozedPrefix = "snoozed: "

// Call says why a message's call has no result yet.
type Call uint8

const (
	// Detached is still running.
	Detached Call = iota + 1
	// Deferred was not started. Its key is slow, and slow keys have used up their share.
	Deferred
	// NoPlace was not started, because detached calls have all the concurrency.
	NoPlace
)

// judged is an error with a verdict attached.
type judged struct {
	error
	verdict Verdict
	// last says that the verdicts inside the error do not count.
	last bool
}

func (j *judged) Unwrap() error { return j.error }

// Attach returns err with v attached. A nil err stays nil.
func Attach(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &judged{error: err, verdict: v}
}

// Disregard returns err as a plain error to [Of]. errors.Is and errors.As still see all of it.
func Disregard(err error) error { return &judged{error: err, last: true} }

// Of combines all the verdicts attached to err. Permanent, Unavailable and
// Snoozed contradict each other, so of those the one attached last wins.
func Of(err error) Verdict {
	var v Verdict
	for {
		j, ok := errors.AsType[*judged](err)
		if !ok || j.last {
			return v
		}
		if !v.Permanent && !v.Unavailable && !v.Snoozed {
			v.Permanent, v.Unavailable, v.Snoozed = j.verdict.Permanent, j.verdict.Unavailable, j.verdict.Snoozed
		}
		v.After = max(v.After, j.verdict.After)
		v.Untried = v.Untried || j.verdict.Untried
		v.InBulk = v.InBulk || j.verdict.InBulk
		v.Call = max(v.Call, j.verdict.Call)
		err = j.error
	}
}
