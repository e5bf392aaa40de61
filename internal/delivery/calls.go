package delivery

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// mostSlowKeys bounds the memory of which keys are slow. To forget one costs only
// that its next call is waited for once more.
const mostSlowKeys = 10_000

// Calls follows one subscription's calls that can be detached, from their start
// until their results are stored. It is safe for concurrent use.
type Calls struct {
	// Workers is how many flushes the subscription runs at once. Each brings its
	// flusher's concurrency.
	Workers int
	// Ended is told the result of each detached call, once its place is free.
	Ended func(*Topic, Result)
	// Freed is called when a place comes free after [Calls.Full] or [Calls.FullForRetries] has said yes.
	Freed func()

	// off is set once a middleware has shown that it cannot work with detached calls.
	off      atomic.Bool
	settlers sync.WaitGroup
	// settling lets one result be stored at a time, so that they need one connection.
	settling sync.Mutex

	mu     sync.Mutex
	shares rules.Shares
	slow   map[slowKey]bool
	// wanted says that Freed is to be called.
	wanted bool
}

// slowKey is a key or, for a message that has none, its id.
type slowKey struct {
	topicKey
	id int64
}

func slowKeyOf(row *claim.Row) slowKey {
	if row.Key == "" {
		return slowKey{id: row.ID}
	}
	return slowKey{topicKey: topicKey{row.Topic, row.Key}}
}

// share runs change under the lock.
func (c *Calls) share(change func(*rules.Shares)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.shares)
}

// Full reports whether no call can start until another has ended.
func (c *Calls) Full() bool { return c.full((*rules.Shares).Full) }

// FullForRetries is [Calls.Full] for the calls of retries and slow keys.
func (c *Calls) FullForRetries() bool { return c.full((*rules.Shares).FullForRetries) }

func (c *Calls) full(is func(*rules.Shares) bool) (full bool) {
	c.share(func(s *rules.Shares) {
		full = is(s)
		c.wanted = c.wanted || full
	})
	return full
}

// end frees a call's place.
func (c *Calls) end(ended *call) {
	var wanted bool
	c.share(func(s *rules.Shares) {
		s.End(ended.place)
		wanted, c.wanted = c.wanted, false
	})
	if wanted {
		c.Freed()
	}
}

// Wait returns once every detached call has ended, and its result is stored.
func (c *Calls) Wait() { c.settlers.Wait() }

func (c *Calls) isSlow(key slowKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.slow[key]
}

func (c *Calls) setSlow(row *claim.Row, slow bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slow {
		delete(c.slow, slowKeyOf(row))
		return
	}
	if c.slow == nil || len(c.slow) >= mostSlowKeys {
		c.slow = map[slowKey]bool{}
	}
	c.slow[slowKeyOf(row)] = true
}

// call is one call of an [Each] that may outlive its flush.
type call struct {
	msg      *sqlc.Message
	place    *rules.Place
	started  time.Time
	deadline time.Time
	cancel   context.CancelFunc
	// unlink stops the call from ending with its flush.
	unlink func() bool
	// token is 0 until the call is detached.
	token claim.CallToken
	// lease is nil unless the call is stored with no session.
	lease *callLease
	// endTrial is nil unless its message is on trial. See crashes.go.
	endTrial func()

	// These are set before done is closed. slow says that it ran past DetachAfter.
	err  error
	slow bool
	done chan struct{}
}

// detach lets the call go on when its flush has ended, until one of ends does.
func (c *call) detach(ends []context.Context) {
	c.unlink()
	c.token = claim.CallToken(rand.Int64() | 1)
	c.endWith(ends)
}

// endWith cancels the call as soon as one of ends does.
func (c *call) endWith(ends []context.Context) {
	stops := make([]func() bool, len(ends))
	for i, end := range ends {
		stops[i] = context.AfterFunc(end, c.cancel)
	}
	go func() {
		<-c.done
		for _, stop := range stops {
			stop()
		}
	}()
}
