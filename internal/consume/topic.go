package consume

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// topic is a client's state for a topic that has been given a flusher. All the
// topic's subscriptions and calls of Process share it. A pattern's subscription has
// one of its own for each topic that it remembers, and one that stands for the pattern.
type topic struct {
	delivery.Topic
	// ownPolicy is the retry policy that was given for this topic by name, or nil.
	ownPolicy *rules.Policy
	presence  *presence
	flusher   atomic.Pointer[delivery.Flusher]
	// database counts the failures of the library's own statements in the topic's passes.
	// Under a pattern, only the topic that stands for it counts them.
	database health.Streak
	// shutOutSince is set while a shared subscription finds the topic exclusive, with no holder.
	shutOutSince atomic.Pointer[time.Time]

	mu     sync.Mutex
	limits map[quota]*rateLimit
}

func (c *Consumer) newTopic(name string) *topic {
	return &topic{
		Topic:     delivery.Topic{Name: name, Claims: claim.NewTopic(c.DB, c.Census.Horizon, name)},
		ownPolicy: c.TopicPolicies[name],
		presence:  &presence{record: topicRecord{c.Session, name}},
	}
}

// policy returns the retry policy of a topic, or nil if it has none. ofSubscription may be nil.
func (c *Consumer) policy(t *topic, ofSubscription *rules.Policy) *rules.Policy {
	return cmp.Or(t.ownPolicy, ofSubscription, c.Policy)
}

// currentFlusher returns nil if the flusher has been removed.
func (t *topic) currentFlusher() delivery.Flusher { return *t.flusher.Load() }

// noteDatabase records how a pass's statements went. A claim that is refused for
// want of a lease, or a caller that gave up, says nothing of the database.
func (t *topic) noteDatabase(ctx context.Context, err error) {
	if err == nil || ctx.Err() == nil && !isLeaseError(err) {
		t.database.Record(err)
	}
}

func isLeaseError(err error) bool {
	return errors.Is(err, errs.ErrLeaseHeld) || errors.Is(err, errs.ErrLeaseRequired)
}
