package consume

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// A pass holds a connection while its flusher runs, and the flusher may use the
// same pool. If passes held every connection, they would all wait for one for
// ever. So a pass needs a permit, and a pool has one permit fewer than connections.
//
// Several clients can share a pool, so the permits belong to the process.
var permits = struct {
	sync.Mutex
	byPool map[*pgxpool.Pool]*poolPermits
}{byPool: map[*pgxpool.Pool]*poolPermits{}}

// poolPermits deals out one pool's permits, so that topics whose flushes hang cannot
// keep them from the others. The next goes to the topic that has fewest. And the
// topics whose last flush timed out together leave one to the others. A pattern counts
// as one topic.
type poolPermits struct {
	total, taken int
	// takenByHung counts those that went to topics which had timed out.
	takenByHung int
	byTopic     map[*topic]int
	waiting     []*permitWant
}

type permitWant struct {
	topic   *topic
	hung    bool
	granted chan struct{}
}

func permitsOf(pool *pgxpool.Pool) int { return max(int(pool.Stat().MaxConns())-1, 1) }

// takePermit waits for one of the pool's permits, until ctx or closing ends.
func takePermit(ctx context.Context, pool *pgxpool.Pool, t *topic, hung bool, closing context.Context) (release func(), err error) {
	want := &permitWant{topic: t, hung: hung, granted: make(chan struct{})}
	permits.Lock()
	p := permits.byPool[pool]
	if p == nil {
		p = &poolPermits{total: permitsOf(pool), byTopic: map[*topic]int{}}
		permits.byPool[pool] = p
	}
	p.waiting = append(p.waiting, want)
	p.grant()
	permits.Unlock()

	release = func() {
		permits.Lock()
		defer permits.Unlock()
		if p.leave(want); p.taken == 0 && len(p.waiting) == 0 {
			delete(permits.byPool, pool) // so that a closed pool can be collected
		}
	}
	select {
	case <-want.granted:
		if err = ctx.Err(); err == nil {
			return release, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-closing.Done():
		err = errs.ErrClosed
	}
	release()
	return nil, err
}

// grant gives out the permits that are free.
func (p *poolPermits) grant() {
	for p.taken < p.total {
		next := p.next()
		if next < 0 {
			return
		}
		want := p.waiting[next]
		p.waiting = slices.Delete(p.waiting, next, next+1)
		p.count(want, 1)
		close(want.granted)
	}
}

// next returns the position of the want to serve, or -1. Among equals it is the oldest.
func (p *poolPermits) next() int {
	best := -1
	for i, want := range p.waiting {
		if want.hung && p.takenByHung >= max(p.total-1, 1) {
			continue
		}
		if p.byTopic[want.topic] == 0 {
			return i
		}
		if best < 0 || p.byTopic[want.topic] < p.byTopic[p.waiting[best].topic] {
			best = i
		}
	}
	return best
}

// leave ends a want, whether it was granted or is still waiting.
func (p *poolPermits) leave(want *permitWant) {
	select {
	case <-want.granted:
		p.count(want, -1)
		p.grant()
	default:
		p.waiting = slices.DeleteFunc(p.waiting, func(w *permitWant) bool { return w == want })
	}
}

func (p *poolPermits) count(want *permitWant, n int) {
	if p.taken += n; want.hung {
		p.takenByHung += n
	}
	if p.byTopic[want.topic] += n; p.byTopic[want.topic] == 0 {
		delete(p.byTopic, want.topic)
	}
}
