package webhook

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// minPatience is the fewest unanswered requests in a row that end a flush.
const minPatience = 3

var errNoTime = errors.New("not sent, as the flush has too little time left")

// gate decides whether a flush may start another request. Each flush has its own.
//
// A message that it turns away goes back to the outbox untried, and comes in the
// next batch. Once shut it stays shut, so that on an exclusive topic no message
// passes one that was turned away.
type gate struct {
	timeout  time.Duration // of one request
	patience int

	mu sync.Mutex
	// lastStart is zero until the first request, and if the flush has no deadline.
	lastStart  time.Time
	unanswered int
	shut       error
}

// admit returns nil if a request may start now, or else the reason why not.
func (g *gate) admit(flush context.Context, now time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	deadline, hasDeadline := flush.Deadline()
	switch {
	case !hasDeadline || g.shut != nil:
	case g.lastStart.IsZero():
		// A request should have its whole timeout before the flush's deadline. But a
		// flush timeout below or near that would let few requests start, or none. So
		// the first quarter of a flush is always open, and its requests have the rest.
		left := deadline.Sub(now)
		g.lastStart = now.Add(max(left-g.timeout, left/4))
	case now.After(g.lastStart):
		g.shut = errNoTime
	}
	return g.shut
}

// record notes how a request ended.
//
// A batch of requests that all hang would hold its transaction for many timeouts,
// and keep newer messages waiting. So a run of them ends the flush. That is not
// reported as an outage, since a few keys that hang look just the same.
// A flusher with many endpoints does not call this: see [traffic].
func (g *gate) record(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !errors.Is(err, errNoResponse) {
		g.unanswered = 0
	} else if g.unanswered++; g.unanswered == g.patience {
		g.shut = fmt.Errorf("not sent, as %d requests in a row got no response", g.unanswered)
	}
}
