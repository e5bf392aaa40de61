package notify

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Owed collects the wake-ups of a transaction whose commit the library will see. They
// need no place in the transaction, and so work with any transport. The zero value is ready.
type Owed struct{ wakeUps []wakeUp }

// wakeUp is a topic, and the router of the client that added to it.
type wakeUp struct {
	router *Router
	topic  string
}

// Add notes a topic to wake. Send drops the repeats that this lets through.
func (o *Owed) Add(r *Router, topic string) {
	w := wakeUp{r, topic}
	if n := len(o.wakeUps); r.Enabled() && (n == 0 || o.wakeUps[n-1] != w) {
		o.wakeUps = append(o.wakeUps, w)
	}
}

// Send has the wake-ups published in the background.
func (o *Owed) Send() {
	for _, w := range o.wakeUps {
		w.router.courier.add(w.topic)
	}
	o.wakeUps = nil
}

// SendWhenever is Send for a transaction that may have committed, or may do so later.
func (o *Owed) SendWhenever() {
	for _, w := range o.wakeUps {
		w.router.transport.afterUnseenCommit(w.router, w.topic)
	}
	o.wakeUps = nil
}

// When adds come more often than crowdedEvery, subscribers are awake already, and sends are spaced out.
const crowdedEvery = 500 * time.Microsecond

// crowdedGapAfter returns the time from one such send to the next, given how long it took. A
// slow one shows a busy database, whose subscribers let messages gather for longer than this anyway.
func crowdedGapAfter(took time.Duration) time.Duration {
	return min(max(10*took, crowdedGap), 4*crowdedGap)
}

// courier publishes a client's owed wake-ups, so that no commit waits for that. The first goes
// at once. Those that come meanwhile go together, one for each topic. Its goroutine runs only while there are any.
type courier struct {
	router *Router
	// sending has a value in it during a send. It is a lock that can be waited for with a context.
	sending chan struct{}

	mu      sync.Mutex
	topics  map[string]struct{}
	adds    int // since the last send, counting the repeats
	running bool
}

func (c *courier) add(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics == nil {
		c.topics = map[string]struct{}{}
	}
	c.topics[topic], c.adds = struct{}{}, c.adds+1
	if !c.running {
		c.running = true
		go c.run()
	}
}

func (c *courier) run() {
	for last, failures := time.Now(), 0; c.hasWork(); {
		started, gap := time.Now(), shortestGap
		mayRetry := failures+1 < mostTries
		adds, err := c.send(context.Background(), mayRetry)
		switch {
		case err == nil:
			if failures = 0; adds >= crowd && started.Sub(last) < time.Duration(adds)*crowdedEvery {
				gap = crowdedGapAfter(time.Since(started))
			}
		case mayRetry:
			failures++
			gap = retryGap(failures)
		default:
			failures = 0 // Polling finds their messages.
		}
		last = started
		time.Sleep(gap - time.Since(started))
	}
}

// hasWork is false when the goroutine must end.
func (c *courier) hasWork() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = len(c.topics) > 0
	return c.running
}

// send waits for any send that is under way, and then publishes what is still owed.
// It returns how many adds that stood for. If it fails and mayRetry is true, the topics are owed
// again before the next send can start, so that a Close which was waiting finds them.
func (c *courier) send(ctx context.Context, mayRetry bool) (adds int, err error) {
	select {
	case c.sending <- struct{}{}:
		defer func() { <-c.sending }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	c.mu.Lock()
	topics, adds := slices.Collect(maps.Keys(c.topics)), c.adds
	c.topics, c.adds = nil, 0
	c.mu.Unlock()
	if len(topics) == 0 {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err = c.router.publish(ctx, topics...); err != nil && mayRetry {
		for _, topic := range topics {
			c.add(topic)
		}
	}
	return adds, err
}
