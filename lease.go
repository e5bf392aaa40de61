package pgoutbox

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// AcquireTopic makes the topic exclusive, and takes its lease: the right to be the only
// client that delivers it. It is for callers of [Client.ProcessMessages]. A subscription
// uses [WithExclusive] instead.
//
// It blocks while another client holds the lease, and then until the topic's earlier
// flushes have ended. The client keeps the lease, and takes it again if it is lost, until
// ctx ends or [Client.ReleaseTopic] is called. So ctx must last as long as you want the
// lease. If you call AcquireTopic again and it succeeds, the lease lasts as long as the
// newer ctx.
//
// Other clients' calls of ProcessMessages now return [ErrExclusiveLeaseHeld], or
// [ErrExclusiveLeaseRequired] while nobody holds the lease. Anyone can still add.
func (c *Client) AcquireTopic(ctx context.Context, topic string) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	return errs.Topic(topic, "acquire", c.leases.Acquire(ctx, topic))
}

// ReleaseTopic gives up the lease that [Client.AcquireTopic] took, so that another client
// can have it. If there is none it does nothing. It does not end the lease of a
// subscription with [WithExclusive].
//
// Flushes under way may finish, and the next holder waits for them. The topic stays
// exclusive until [Client.MakeShared].
func (c *Client) ReleaseTopic(ctx context.Context, topic string) error {
	if err := limits.CheckTopic(topic); err != nil {
		return err
	}
	return errs.Topic(topic, "release", c.leases.Release(ctx, topic))
}

// MakeShared lets any client consume an exclusive topic again. From then on it
// keeps its order per key only.
//
// It returns [ErrExclusiveLeaseHeld] while a live client holds the lease, since
// that client would only make the topic exclusive again. Stop it first.
func (c *Client) MakeShared(ctx context.Context, topic string) error {
	c.leases.AwaitRelease(ctx, topic)
	return c.operator.MakeShared(ctx, topic)
}

// FencingToken returns, in a flush of an exclusive topic, a number that grows
// each time the lease changes hands. Anywhere else ok is false.
//
// A client can freeze in the middle of a flush, lose its lease to another, and then carry
// on. It can no longer commit, but it may still send its batch to the destination, after
// the new holder has sent later ones. To shut that out, send the token with each write,
// and have the destination refuse any that is lower than the highest it has seen.
func FencingToken(ctx context.Context) (token int64, ok bool) {
	token = delivery.FencingToken(ctx)
	return token, token != 0
}

// WithLeaseDuration sets how long a client may be silent before other clients take over
// its exclusive topics and its unfinished work. The default is 30 seconds. To show that
// it is alive, the client writes a heartbeat to the database three times in that span.
//
// It matters when a client freezes or is cut off from the database. One whose process
// dies is replaced at once, unless it connects through a pooler such as PgBouncer. Lower
// it for a quicker takeover in those cases. The cost is that any stall longer than this,
// of the process or the database, cancels the client's flushes.
func WithLeaseDuration(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.leaseDuration = d
		return limits.AtLeast("WithLeaseDuration", d, time.Millisecond)
	}
}
