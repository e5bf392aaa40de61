package rules

// Shares divides a subscription's concurrency when its calls can be detached. A slow
// call keeps its place for long, so keys that are known to be slow could take them
// all. Those and the retries are therefore kept from the last quarter.
//
// The zero value has no calls, and learns its limit from the first.
type Shares struct {
	limit int
	// running counts all calls, and lingering those that are retries or detached.
	running, lingering int
	// retriesAreSlow says that the last retry was detached. A pass then takes only
	// those that can start. Of more, the same ones would win the places every time.
	retriesAreSlow bool
	// passedOver counts the calls that have turned out slow since a retry last had
	// its turn. If there is no end of new keys and all are slow, it would never come.
	passedOver int
	// owed lets the next retry have any place that is free.
	owed bool
}

// Place is one call's part of the concurrency.
type Place struct{ retry, detached bool }

// retryRoom is how many retries could start now.
func (s *Shares) retryRoom() int {
	share := max(s.limit-max(s.limit/4, 1), 1)
	return max(min(share-s.lingering, s.limit-s.running), 0)
}

// Full reports whether no call can start.
func (s *Shares) Full() bool { return s.running > 0 && s.running >= s.limit }

// FullForRetries reports whether [Shares.Fit] would leave no place for a retry or a slow key.
func (s *Shares) FullForRetries() bool {
	return !s.overdue() && (s.lingering > 0 || s.retriesAreSlow) && s.retryRoom() == 0
}

// overdue reports whether the retries have been passed over for too long.
func (s *Shares) overdue() bool { return s.limit > 0 && s.passedOver > s.limit }

// Fit cuts a plan's retries and slow keys down to those that could be started. Once they
// are overdue, every plan puts one first, until some pass finds one to claim.
func (s *Shares) Fit(plan *Plan) {
	switch {
	case s.overdue():
		plan.Places, plan.Turn = 1, RetriesAlone
	case s.lingering > 0 || s.retriesAreSlow:
		plan.Places = s.retryRoom()
	}
}

// RetryClaimed notes that a pass has claimed a retry ahead of new messages. If the
// retries were overdue, that is their turn.
func (s *Shares) RetryClaimed() {
	if s.overdue() {
		s.passedOver, s.owed = 0, true
	}
}

// Start takes one of limit places, or returns nil. A call for a key that is known
// to be slow counts as a retry.
func (s *Shares) Start(limit int, retry bool) *Place {
	if s.limit = limit; s.running >= limit || retry && s.retryRoom() == 0 && !s.owed {
		return nil
	}
	if s.running++; retry {
		s.lingering, s.passedOver, s.owed = s.lingering+1, 0, false
	}
	return &Place{retry: retry}
}

// Detach notes that a call's flush has stopped waiting for it.
func (s *Shares) Detach(p *Place) {
	if p.detached = true; p.retry {
		s.retriesAreSlow = true
	} else {
		s.lingering, s.passedOver = s.lingering+1, s.passedOver+1
	}
}

// End frees a call's place.
func (s *Shares) End(p *Place) {
	if s.running--; p.retry || p.detached {
		s.lingering--
	}
	if p.retry && !p.detached {
		s.retriesAreSlow = false
	}
}
