// Package health counts a loop's failures in a row. One failure is routine, so a
// loop is reported as unhealthy only after several, and one success clears it.
//
// Lock order: a [Streak]'s lock is taken last.
package health

import "sync"

// Streak counts failures in a row. The zero value is ready.
type Streak struct {
	mu       sync.Mutex
	failures int
	last     error
}

// Record notes one result, and returns the failures in a row so far.
func (s *Streak) Record(err error) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = err
	if err == nil {
		s.failures = 0
	} else {
		s.failures++
	}
	return s.failures
}

// Err returns the last error once there have been threshold failures in a row.
func (s *Streak) Err(threshold int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failures < threshold {
		return nil
	}
	return s.last
}
