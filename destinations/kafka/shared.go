package kafka

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/pgoutbox/pgoutbox"
)

// sharedTopic is what all the flushers of one client and one topic have in common.
// Their records meet in the client's buffers, where one failure fails them all.
//
// If that happens while a round is handing over two records of a key, the first is
// failed and the second is stored. So such a round has the topic to itself. Rounds
// with one record per key have no order to lose, and run side by side.
type sharedTopic struct {
	*sharedClient
	name string
	// turns lets in any number of rounds with a weight of 1, or one with allTurns.
	turns *semaphore.Weighted
	// stragglers counts the rounds whose turn has ended with records still in the client.
	stragglers atomic.Int64
	// ready is false until [sharedTopic.prepare] succeeds, and again after an outage.
	ready atomic.Bool
	// spent says that the producing client has given an error from which it may never recover.
	spent atomic.Bool
	// leaderless is nil if every partition had a leader at the last check.
	leaderless atomic.Pointer[leaderless]

	// These are written only by a round that has all the turns.

	// route is where records go.
	route route
	// standIn is nil while records go through the user's client.
	standIn *standIn
	// found says that the topic has existed.
	found bool

	// The client's mutex guards these.

	// rounds counts those that are using the topic. The last one ended at usedAt.
	rounds int
	usedAt time.Time
}

// route is the way to one incarnation of the topic.
type route struct {
	// client is the user's, or a stand-in once that can no longer produce to the topic.
	client  *kgo.Client
	topicID [16]byte
}

const (
	allTurns = math.MaxInt32
	// longestTurn is how long a round keeps its turn while it waits for answers. After
	// that it is a straggler, so that a partition which is stuck holds up no other.
	longestTurn = time.Second
)

// turn is a round's permission to hand records to the client.
type turn struct {
	route
	// end lets other rounds in. It may be called more than once.
	end func()
}

// enter waits for a turn. A pipelined round is refused while there are stragglers. Their
// records could fail at any moment, and take only the first part of a key's with them.
func (t *sharedTopic) enter(ctx context.Context, pipelined bool, wait creationWait) (turn, error) {
	weight := int64(1)
	if pipelined || !t.ready.Load() {
		weight = allTurns
	}
	if err := t.turns.Acquire(ctx, weight); err != nil {
		return turn{}, pgoutbox.Unavailable(err)
	}
	end := sync.OnceFunc(func() { t.turns.Release(weight) })
	if weight == allTurns && !t.ready.Load() {
		if err := t.prepare(ctx, wait); err != nil {
			end()
			return turn{}, pgoutbox.Unavailable(err)
		}
		t.ready.Store(true)
	}
	if pipelined && t.hasStragglers() {
		end()
		return turn{}, errWithdrawn
	}
	return turn{t.route, end}, nil
}

// straggle ends a turn whose records are still in the client, which keeps those whose
// fate it does not know. The round counts as a straggler until answered is closed.
func (t *sharedTopic) straggle(turn turn, answered <-chan struct{}) {
	t.stragglers.Add(1)
	turn.end()
	go func() {
		<-answered
		t.stragglers.Add(-1)
	}()
}

// doubt makes the next round check the topic first.
func (t *sharedTopic) doubt() { t.ready.Store(false) }

func (t *sharedTopic) hasStragglers() bool { return t.stragglers.Load() > 0 }
