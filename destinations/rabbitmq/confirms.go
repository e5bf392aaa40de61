package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// confirms collects the broker's answers to the publishes on one channel.
type confirms struct {
	channel *channel
	// of is nil for a parcel that was not sent.
	of map[*send.Parcel]*amqp.DeferredConfirmation

	mu       sync.Mutex
	returned map[returnKey]error
}

// returnKey says which publish a basic.return is about. The event id is not enough:
// the fan-out copies of an event share it, and one batch may hold several of them.
type returnKey struct{ eventID, topic, routingKey string }

// await settles each parcel as its confirm comes, so that a queue which is slow to confirm
// delays no other routing key's. It reports false if ctx ended or the channel closed first.
func (c *confirms) await(ctx context.Context, parcels []*send.Parcel) bool {
	var cutShort atomic.Bool
	_ = send.SideBySide(send.ByTarget(parcels), func(group []*send.Parcel) error {
		for _, p := range group {
			if c.of[p] == nil {
				continue
			}
			switch acked, err := c.of[p].WaitContext(ctx); {
			case acked:
				p.Settle(c.returnOf(p))
			case err != nil, c.channel.IsClosed(): // The client nacks what a closed channel left open.
				cutShort.Store(true)
			default:
				p.Settle(errNacked)
			}
		}
		return nil
	})
	c.takeReturns() // None may be left for the channel's next round.
	return !cutShort.Load()
}

// returnOf returns an error if a confirmed message reached no queue. The broker
// confirms such a message too, after returning it.
func (c *confirms) returnOf(p *send.Parcel) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.takeReturns(); len(c.returned) == 0 {
		return nil
	}
	return c.returned[returnKey{p.EventID.String(), p.Topic, p.Target}]
}

func (c *confirms) takeReturns() {
	for len(c.channel.returns) > 0 {
		r := <-c.channel.returns
		if c.returned == nil {
			c.returned = map[returnKey]error{}
		}
		topic, _ := r.Headers[header.Topic].(string)
		c.returned[returnKey{r.MessageId, topic, r.RoutingKey}] =
			send.TargetDown(fmt.Errorf("no queue took the message: %d %s", r.ReplyCode, r.ReplyText))
	}
}
