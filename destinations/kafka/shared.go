package kafka

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

// sharedTopic is what all the flushers of one client and one topic have in common.
// Their records meet in the client's buffers, where one failure fails them all.
//
// If that happens while a round is handing over two records of a key, the first is
// failed and the second is stored. So such a round has the topic to itself. Rounds
// with one record per key have no order to lose, and run side by side.
type sharedTopic struct {
	client *kgo.Client
	name   string
	// turns lets in any number of rounds with a weight of 1, or one with allTurns.
	turns *semaphore.Weighted
	// leftovers counts the rounds that have ended with records still in the client.
	leftovers atomic.Int64
	// ready is false until [sharedTopic.prepare] succeeds, and again after an outage.
	ready atomic.Bool
	// ends is empty unless the topic has been made again.
	ends partitionEnds

	// These are written only by a round that has all the turns.

	// ids lists the ids that the topic has had, in the order that they were first seen.
	ids [][16]byte
	// mayInit says that a broker has been willing to give this user a producer id.
	mayInit bool
}

const allTurns = math.MaxInt32

type topicKey struct {
	client *kgo.Client
	name   string
}

// sharedTopics maps a topicKey to its *sharedTopic, until the client is closed.
var sharedTopics sync.Map

func shareTopic(client *kgo.Client, name string) *sharedTopic {
	key := topicKey{client, name}
	topic, existed := sharedTopics.LoadOrStore(key, &sharedTopic{client: client, name: name, turns: semaphore.NewWeighted(allTurns)})
	if !existed {
		context.AfterFunc(client.Context(), func() { sharedTopics.Delete(key) })
	}
	return topic.(*sharedTopic)
}

// enter waits until a round may use the topic, and returns the function that ends its turn.
func (t *sharedTopic) enter(ctx context.Context, alone bool) (leave func(), err error) {
	weight := int64(1)
	if alone || !t.ready.Load() {
		weight = allTurns
	}
	if err := t.turns.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	leave = func() { t.turns.Release(weight) }
	if weight == allTurns && !t.ready.Load() {
		if err := t.prepare(ctx); err != nil {
			leave()
			return nil, err
		}
		t.ready.Store(true)
	}
	return leave, nil
}

// doubt makes the next round check the topic first.
func (t *sharedTopic) doubt() { t.ready.Store(false) }

// leaveBehind notes a round that has stopped waiting for its records. The client keeps
// those whose fate it does not know, and closes answered once it is done with them.
func (t *sharedTopic) leaveBehind(answered <-chan struct{}) {
	t.doubt()
	t.leftovers.Add(1)
	go func() {
		<-answered
		t.leftovers.Add(-1)
	}()
}

func (t *sharedTopic) hasLeftovers() bool { return t.leftovers.Load() > 0 }
