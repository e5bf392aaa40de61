package workload

import (
	"sync"
	"time"
)

// Stopwatch times numbered messages, from the call that commits each to its arrival. Its zero value is ready.
type Stopwatch struct {
	mu sync.Mutex
	// Both are indexed by message number, and count from origin.
	started, stopped []time.Duration
}

// origin lets a time be kept as a plain number. The garbage collector would have to scan millions of time.Times.
var origin = time.Now()

// Start notes that count messages, numbered from first, are about to be committed.
func (s *Stopwatch) Start(first, count int64) {
	now := time.Since(origin)
	s.mu.Lock()
	defer s.mu.Unlock()
	for int64(len(s.started)) < first+count {
		s.started, s.stopped = append(s.started, 0), append(s.stopped, 0)
	}
	for n := first; n < first+count; n++ {
		s.started[n] = now
	}
}

// Stop notes that message n has arrived.
func (s *Stopwatch) Stop(n int64) {
	now := time.Since(origin)
	s.mu.Lock()
	defer s.mu.Unlock()
	if n >= 0 && n < int64(len(s.stopped)) {
		s.stopped[n] = now
	}
}

// Waits returns how many milliseconds each message took, from number first up to
// end. All of them must have been started and stopped.
func (s *Stopwatch) Waits(first, end int64) []float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	waits := make([]float64, 0, end-first)
	for n := first; n < end; n++ {
		waits = append(waits, (s.stopped[n]-s.started[n]).Seconds()*1000)
	}
	return waits
}
