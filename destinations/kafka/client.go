package kafka

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

// forgetAfter is how long the state of a topic outlasts its last use. To have forgotten
// it costs a metadata request, and for a topic that needs a stand-in, one refusal.
const forgetAfter = 15 * time.Minute

// sharedClient is what all the flushers of one client have in common.
type sharedClient struct {
	// user is the client that was given to [New] or [NewRouted].
	user *kgo.Client
	// sendsSoon says that the client sends a record within moments, even if nobody flushes it.
	sendsSoon bool
	// askingForID guards mayInit, so that one topic finds that out for all.
	askingForID *semaphore.Weighted
	// mayInit says that a broker has been willing to give this user a producer id.
	mayInit bool
	// refusedID says that the user's client was refused one, and so is of no use for any topic.
	refusedID atomic.Bool
	standIns  standIns

	mu      sync.Mutex
	topics  map[string]*sharedTopic
	sweptAt time.Time
}

// sharedClients maps a *kgo.Client to its *sharedClient, until the client is closed.
var sharedClients sync.Map

func shareClient(client *kgo.Client) *sharedClient {
	linger, _ := client.OptValue(kgo.ProducerLinger).(time.Duration)
	shared, existed := sharedClients.LoadOrStore(client, &sharedClient{
		user: client, sendsSoon: client.OptValue(kgo.ManualFlushing) == false && linger <= handOverWait,
		askingForID: semaphore.NewWeighted(1), standIns: standIns{user: client}, topics: map[string]*sharedTopic{},
	})
	if !existed {
		context.AfterFunc(client.Context(), func() { sharedClients.Delete(client) })
	}
	return shared.(*sharedClient)
}

// acquire returns a topic's state, which is kept at least until it is released.
func (c *sharedClient) acquire(name string) *sharedTopic {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[name]
	if t == nil {
		c.sweep()
		t = &sharedTopic{sharedClient: c, name: name, turns: semaphore.NewWeighted(allTurns), route: route{client: c.user}}
		c.topics[name] = t
	}
	t.rounds++
	return t
}

// release forgets a topic at once if it was never found. Names that are chosen per
// message have no limit, while the topics that exist do.
func (c *sharedClient) release(t *sharedTopic) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.rounds--
	t.usedAt = time.Now()
	if t.rounds == 0 && !t.found {
		c.forget(t)
	}
}

// sweep forgets the topics that have long been idle. It looks now and then, when one is added.
func (c *sharedClient) sweep() {
	if time.Since(c.sweptAt) < forgetAfter {
		return
	}
	c.sweptAt = time.Now()
	for _, t := range c.topics {
		if t.rounds == 0 && !t.hasStragglers() && time.Since(t.usedAt) > forgetAfter {
			c.forget(t)
		}
	}
}

func (c *sharedClient) forget(t *sharedTopic) {
	delete(c.topics, t.name)
	c.standIns.leave(t.standIn)
}

func (c *sharedClient) hasStragglers(topic string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[topic]
	return t != nil && t.hasStragglers()
}
