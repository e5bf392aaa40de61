package history

// Detached counts the calls that were seen to be detached.
func (h *History) Detached() (calls int) {
	for _, call := range h.Calls {
		if call.Detached != 0 {
			calls++
		}
	}
	return calls
}

// DetachedUnderPatterns counts those of them that were for a pattern's topic.
func (h *History) DetachedUnderPatterns() (calls int) {
	for _, call := range h.Calls {
		if call.Detached != 0 && h.Topics[h.Messages[call.Number].Topic].Pattern != "" {
			calls++
		}
	}
	return calls
}

// CallsStruck counts the detached calls that the fault's process was in when it began.
func (h *History) CallsStruck(fault Fault) (calls int) {
	for _, call := range h.Calls {
		if call.Process == fault.Process && call.DetachedAt(fault.Began) {
			calls++
		}
	}
	return calls
}

// DetachedAt reports whether the call had been detached by then, and had not ended.
func (c Call) DetachedAt(at Instant) bool {
	return c.Detached != 0 && c.Detached < at && (c.Ended == 0 || c.Ended > at)
}
