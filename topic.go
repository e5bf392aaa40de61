package pgoutbox

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// topic is a client's state for a topic that it consumes.
type topic struct {
	name     string
	claims   *claim.Topic
	policy   *RetryPolicy // nil for none
	consumer consumer
	// resumeWith is the size of the next pass's first flush, when a RetryAfter has
	// put off the splitting of a batch.
	resumeWith atomic.Int32
	// readyFirst is set when failing retries have stopped a pass. They would
	// head the next batch too, and starve the messages behind them.
	readyFirst atomic.Bool

	databaseHealth    health.Streak
	destinationHealth health.Streak

	mu            sync.Mutex
	flusher       Flusher
	subscriptions []*subscription
	acquisition   *acquisition
}

// AddFlusher sets the topic's flusher, replacing any earlier one from the next
// batch on. A nil flusher removes it. It is safe at any time.
func (c *Client) AddFlusher(topic string, flusher Flusher) {
	if flusher != nil {
		for _, wrap := range slices.Backward(c.middleware) {
			flusher = wrap(topic, flusher)
		}
	}
	t := c.topic(topic)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flusher = flusher
}

func (t *topic) currentFlusher() Flusher {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.flusher
}

func (c *Client) knownTopic(name string) *topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.topics[name]
}

func (c *Client) topic(name string) *topic {
	if t := c.knownTopic(name); t != nil {
		return t
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[name] == nil {
		c.topics[name] = &topic{name: name, claims: claim.NewTopic(c.db, &c.horizon, name), policy: cmp.Or(c.topicRetry[name], c.retry)}
	}
	return c.topics[name]
}

// beginConsuming admits a call of ProcessMessages or Subscribe, which Close
// then waits for. The caller must call c.consuming.Done.
func (c *Client) beginConsuming(name string) (*topic, error) {
	if err := checkTopic(name); err != nil {
		return nil, err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	t := c.topics[name]
	if c.closing.Err() != nil {
		return nil, topicError(name, "consume", ErrClosed)
	}
	if t == nil || t.currentFlusher() == nil {
		return nil, topicError(name, "consume", ErrNoFlusher)
	}
	c.consuming.Add(1)
	return t, nil
}

func (t *topic) wakeSubscribers() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.subscriptions {
		s.wake()
	}
}
