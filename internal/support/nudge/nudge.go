// Package nudge tells a sleeping loop to look again, without ever blocking the sender.
// It takes no lock, so a nudge may be sent while holding any.
package nudge

// Nudge is a channel that a loop receives from in its select. A nudge sent
// while the loop is busy waits for it, and several such count as one.
type Nudge chan struct{}

// New returns a Nudge on which none is waiting.
func New() Nudge { return make(Nudge, 1) }

// Send leaves a nudge, unless one is waiting already.
func (n Nudge) Send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// Clear takes away the nudge that is waiting, if there is one.
func (n Nudge) Clear() {
	select {
	case <-n:
	default:
	}
}
