package send

import (
	"errors"
	"sync/atomic"

	"github.com/pgoutbox/pgoutbox"
)

// Parcel is one message in one round.
type Parcel struct {
	*pgoutbox.Message

	index  int
	chain  *chain
	result atomic.Pointer[error]
}

// Settle records the broker's answer: nil for an acknowledgement. The first
// answer stands. It is safe from any goroutine, even once the round is over.
func (p *Parcel) Settle(err error) { p.result.CompareAndSwap(nil, &err) }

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
