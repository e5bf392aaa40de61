package rules

// Shares divides a subscription's concurrency when its calls can be detached. A slow
// call keeps its place for long, so keys that are known to be slow could take them
// all. Those and the retries are therefore kept from the last quarter.
//
// The zero value has no calls, and learns its limit from the first.
type Shares struct {
	limit, running int
	// passedOver counts the calls that have turned out slow since a retry last had
	// its turn. If there is no end of new keys and all are slow, it would never come.
	passedOver int
	// owed lets the next retry have any place that is free.
	owed bool
}

func (s *Shares) retryLimit() int { return max(s.limit-max(s.limit/4, 1), 1) }

// Full reports whether no call can start.
func (s *Shares) Full() bool { return s.running > 0 && s.running >= s.limit }

// Fit cuts a plan's retries and slow keys down to those that could be started.
func (s *Shares) Fit(plan *Plan) {
	switch s.owed = s.limit > 0 && s.passedOver > s.limit; {
	case s.owed:
		plan.Places, plan.Turn, s.passedOver = 1, RetriesAlone, 0
	case s.running > 0:
		plan.Places = max(s.retryLimit()-s.running, 0)
	}
}

// Start takes one of limit places, and reports false if it cannot. A call for a
// key that is known to be slow counts as a retry.
func (s *Shares) Start(limit int, retry bool) bool {
	if s.limit = limit; s.running >= limit || retry && s.running >= s.retryLimit() && !s.owed {
		return false
	}
	if s.running++; retry {
		s.passedOver, s.owed = 0, false
	}
	return true
}

// TurnedOutSlow notes that a call which was no retry has been detached.
func (s *Shares) TurnedOutSlow() { s.passedOver++ }

// End frees a call's place.
func (s *Shares) End() { s.running-- }
