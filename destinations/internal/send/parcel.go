package send

import (
	"errors"
	"sync/atomic"

	"github.com/pgoutbox/pgoutbox"
)

// Parcel is one message in one round.
type Parcel struct {
	*pgoutbox.Message
	// Target is where the message goes.
	Target string
	// Doubtful says that the target refused when it was last tried.
	Doubtful bool

	index int
	chain *chain
	// follows is the message before this one in its chain. Only routed targets need it.
	follows *sending
	result  atomic.Pointer[error]
}

// Settle records the broker's answer: nil for an acknowledgement. The first
// answer stands. It is safe from any goroutine, even once the round is over.
func (p *Parcel) Settle(err error) { p.result.CompareAndSwap(nil, &err) }

func (p *Parcel) settled() bool { return p.result.Load() != nil }

// answer returns what the parcel was settled with, or else unsettled.
func (p *Parcel) answer(unsettled error) error {
	if answer := p.result.Load(); answer != nil {
		return *answer
	}
	return unsettled
}

type targetError struct{ error }

// TargetDown marks an error that says that the message's target is missing, full or
// forbidden, while the broker may be well. For a [Fixed] target that is an outage like
// any other. Among [Routed] ones, it snoozes only that target's messages.
func TargetDown(err error) error { return pgoutbox.Unavailable(targetError{err}) }

func isTargetDown(err error) bool { return err != nil && errors.As(err, new(targetError)) }

func (e targetError) Unwrap() error { return e.error }

type sharedError struct{ error }

// Shared marks an error that another message may have caused. The message is
// sent again in a smaller round, and err stands only if it fails alone.
func Shared(err error) error { return sharedError{err} }

// Own takes the mark of [Shared] off an error that has proved to be the message's own.
func Own(err error) error {
	if shared, ok := errors.AsType[sharedError](err); ok {
		return shared.error
	}
	return err
}

// IsShared reports whether err was marked by [Shared].
func IsShared(err error) bool { return errors.As(err, new(sharedError)) }

// withoutMarks returns the cause inside an error of [TargetDown] or [Shared].
func withoutMarks(err error) error {
	if down, ok := errors.AsType[targetError](err); ok {
		return down.error
	}
	return Own(err)
}

// stands reports whether an error in a round of that size is known to be the message's own.
func stands(err error, roundSize int) bool { return roundSize == 1 || !IsShared(err) }

func (e sharedError) Unwrap() error { return e.error }

// Pipelined reports whether some parcel of a round has a predecessor of its key in it.
func Pipelined(parcels []*Parcel) bool {
	seen := make(map[*chain]bool, len(parcels))
	for _, p := range parcels {
		if seen[p.chain] {
			return true
		}
		seen[p.chain] = true
	}
	return false
}
