package notify

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// PubSub is the root package's interface of that name. M is its type of
// message, which this package cannot name and never looks into.
type PubSub[M any] interface {
	Pub(ctx context.Context, topic string, payload []byte) error
	Sub(ctx context.Context, topic string) (<-chan M, error)
}

// TxPublisher is the root package's interface of that name.
type TxPublisher interface {
	PubInTx(ctx context.Context, tx pgx.Tx, topic string, payload []byte) error
}

// Custom returns the [Transport] for a user's PubSub. If that is no
// TxPublisher, inTx is nil.
func Custom[M any](pubSub PubSub[M], inTx TxPublisher) Transport { return &custom[M]{pubSub, inTx} }

type custom[M any] struct {
	pubSub PubSub[M]
	inTx   TxPublisher
}

func (c *custom[M]) publish(ctx context.Context, r *Router, topics []string) (first error) {
	ctx = r.into(ctx)
	for _, topic := range topics {
		first = cmp.Or(first, c.pubSub.Pub(ctx, topic, nil))
	}
	return first
}

func (*custom[M]) inInsert(*Router, string) InsertWakeUp { return InsertWakeUp{} }

func (c *custom[M]) afterAdd(ctx context.Context, r *Router, tx dbwrap.Tx, topic string, deferred *Deferred) error {
	// PubInTx takes a pgx.Tx, which a transaction of database/sql is not.
	if tx, ok := tx.(pgx.Tx); ok && c.inTx != nil {
		return c.inTx.PubInTx(r.into(ctx), tx, topic, nil)
	}
	if deferred != nil {
		deferred.add(r, topic)
	}
	return nil
}

// afterUnseenCommit cannot know when that is, so it tries a few times. Polling does the rest.
func (*custom[M]) afterUnseenCommit(r *Router, topic string) {
	r.courier.add(topic)
	for _, after := range []time.Duration{200 * time.Millisecond, 2 * time.Second} {
		time.AfterFunc(after, func() { r.courier.add(topic) })
	}
}

func (c *custom[M]) listen(ctx context.Context, r *Router, topic string, retry time.Duration, wake func()) (stop func(), err error) {
	return c.forward(ctx, r, topic, retry, func(bool) { wake() })
}

// forward calls wake for each message of the PubSub's, and with missed after a gap in them.
func (c *custom[M]) forward(ctx context.Context, r *Router, topic string, retry time.Duration, wake func(missed bool)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(r.into(ctx))
	wakeUps, err := c.pubSub.Sub(ctx, topic)
	if err != nil {
		cancel()
		return nil, err
	}
	var forwarder sync.WaitGroup
	forwarder.Go(func() {
		for ctx.Err() == nil {
			select {
			case _, open := <-wakeUps:
				if !open {
					wakeUps = c.subAgain(ctx, r, topic, retry)
				}
				wake(!open)
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); forwarder.Wait() }, nil
}

// subAgain replaces a channel that the PubSub has closed. Polling covers the
// gap. It returns nil if ctx ends first.
func (c *custom[M]) subAgain(ctx context.Context, r *Router, topic string, retry time.Duration) <-chan M {
	for backoff.Sleep(ctx, max(retry, time.Second)) {
		wakeUps, err := c.pubSub.Sub(ctx, topic)
		if err == nil {
			return wakeUps
		}
		r.log.Warn().Err(err).Str("topic", topic).Msg("pgoutbox: could not subscribe to wake-ups again")
	}
	return nil
}

// Deferred collects wake-ups for the user to send after a commit, since only
// the user knows when that is. The zero value is ready.
type Deferred struct {
	mu      sync.Mutex
	wakeUps map[wakeUp]struct{}
}

func (d *Deferred) add(r *Router, topic string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.wakeUps == nil {
		d.wakeUps = map[wakeUp]struct{}{}
	}
	d.wakeUps[wakeUp{r, topic}] = struct{}{}
}

// Send publishes the wake-ups collected so far, and logs any failure.
func (d *Deferred) Send(ctx context.Context) {
	d.mu.Lock()
	wakeUps := d.wakeUps
	d.wakeUps = nil
	d.mu.Unlock()
	for w := range wakeUps {
		_ = w.router.publish(ctx, w.topic)
	}
}
