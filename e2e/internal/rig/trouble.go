package rig

import (
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
)

// troubleNow is empty for a healthy message, and for all once the trouble has ended.
func troubleNow(h *history.History, number int) history.Trouble {
	if h.Relieved != 0 {
		return ""
	}
	return h.TroubleOf(number)
}

// refuses also fails some slow calls once, so that detached calls end both ways.
func refuses(trouble history.Trouble, offer history.Offer) bool {
	return trouble == history.Failing || trouble == history.Slow && offer.Attempts == 0 && offer.Number%5 == 0
}

// slowness is how long a message of a slow key waits. One in three does not wait
// at all, so it would arrive first if it were sent during the call ahead of it.
func slowness(number int) time.Duration { return time.Duration(number%3) * 400 * time.Millisecond }

// AwaitHealthyKeys waits until the healthy messages of the troubled topics have
// arrived. It gives up, leaving the verdict to the checker, when they stop arriving.
func (r *Rig) AwaitHealthyKeys() {
	awaitNone(func() (int, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.history.HealthyWaiting(), nil
	})
}

// Relieve ends the trouble: from now on the destination treats all keys alike.
func (r *Rig) Relieve() {
	r.record(func(h *history.History, now history.Instant) { h.Relieved = now })
}
