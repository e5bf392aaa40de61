package rules

// Shares divides a subscription's concurrency when its calls can be detached. A slow
// call keeps its place for long, so keys that are known to be slow could take them
// all. Those and the retries are therefore kept from the last quarter. New messages
// that turn out slow could take all the places too, so the retries then get turns at a quarter.
//
// The zero value has no calls, and learns its limit from the first.
type Shares struct {
	limit int
	// running counts all calls, retries those of that kind, and lingering those that are retries or detached.
	running, retries, lingering int
	// retriesAreSlow says that the last retry was detached. A pass then takes only
	// those that can start. Of more, the same ones would win the places every time.
	retriesAreSlow bool
	// passedOver counts the calls that have turned out slow since a retry last had
	// its turn. If there is no end of new keys and all are slow, it would never come.
	passedOver int
	// turn is how many retries may still be claimed ahead of new messages. owed is how
	// many have been and are yet to start. Those may have any place that is free.
	turn, owed int
}

// Place is one call's part of the concurrency.
type Place struct{ retry, detached bool }

func (s *Shares) quarter() int { return max(s.limit/4, 1) }

// retryRoom is how many retries could start now.
func (s *Shares) retryRoom() int {
	share := max(s.limit-s.quarter(), 1)
	return max(min(share-s.lingering, s.limit-s.running), 0)
}

// Full reports whether no call can start.
func (s *Shares) Full() bool { return s.running > 0 && s.running >= s.limit }

// FullForRetries reports whether [Shares.Fit] would leave no place for a retry or a slow key.
func (s *Shares) FullForRetries() bool {
	return !s.overdue() && (s.lingering > 0 || s.retriesAreSlow) && s.retryRoom() == 0
}

// overdue reports whether the retries have been passed over for too long.
func (s *Shares) overdue() bool { return s.turn > 0 }

// Fit cuts a plan's retries and slow keys down to those that could be started. Once they
// are overdue, every plan puts them first, until passes have claimed as many as their turn allows.
func (s *Shares) Fit(plan *Plan) {
	plan.KeysAtOnce = s.limit
	switch {
	case s.overdue():
		plan.Places, plan.Turn = max(min(s.turn, s.limit-s.running), 1), RetriesAlone
	case s.lingering > 0 || s.retriesAreSlow:
		plan.Places = s.retryRoom()
	}
}

// RetryClaimed notes that a pass has claimed a retry ahead of new messages. If the
// retries were overdue, that is part of their turn.
func (s *Shares) RetryClaimed() {
	if s.overdue() {
		s.turn, s.owed = s.turn-1, min(s.owed+1, s.quarter())
	}
}

// Start takes one of limit places, or returns nil. A call for a key that is known
// to be slow counts as a retry.
func (s *Shares) Start(limit int, retry bool) *Place {
	if s.limit = limit; s.running >= limit || retry && s.retryRoom() == 0 && s.owed == 0 {
		return nil
	}
	if s.running++; retry {
		if s.owed == 0 {
			s.passedOver, s.turn = 0, 0 // There is room for retries without a turn.
		}
		s.retries, s.lingering, s.owed = s.retries+1, s.lingering+1, max(s.owed-1, 0)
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
	if s.passedOver > s.limit {
		// Retries that are still running count, or those that hang would pile up in every place.
		s.passedOver, s.turn = 0, max(s.quarter()-s.retries, 1)
	}
}

// End frees a call's place.
func (s *Shares) End(p *Place) {
	if s.running--; p.retry || p.detached {
		s.lingering--
	}
	if p.retry {
		s.retries, s.retriesAreSlow = s.retries-1, s.retriesAreSlow && p.detached
	}
}
