package history

import (
	"slices"
	"time"
)

// Detached counts the calls that were seen to be detached.
func (h *History) Detached() (calls int) {
	for _, call := range h.Calls {
		if call.Detached != 0 {
			calls++
		}
	}
	return calls
}

// Redials measures, for each detached call that the fault's process was in, the
// time from the fault until another process made that call again. It leaves out a
// call that the process lived to end first, and one that it had already lost.
func (h *History) Redials(fault Fault) (times []time.Duration) {
	for i, call := range h.Calls {
		if call.Process != fault.Process || !call.DetachedAt(fault.Began) {
			continue
		}
		later := h.Calls[i+1:]
		next := slices.IndexFunc(later, func(c Call) bool { return c.Number == call.Number })
		if next < 0 {
			continue
		}
		again := later[next]
		if again.Process != call.Process && again.Began > fault.Began && call.DetachedAt(again.Began) {
			times = append(times, again.Began-fault.Began)
		}
	}
	return times
}

// DetachedAt reports whether the call had been detached by then, and had not ended.
func (c Call) DetachedAt(at Instant) bool {
	return c.Detached != 0 && c.Detached < at && (c.Ended == 0 || c.Ended > at)
}
