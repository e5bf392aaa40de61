package rabbitmq

import (
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// returns collects the messages of one round that reached no queue. The broker
// confirms such a message too, after returning it.
type returns struct {
	from <-chan amqp.Return

	mu     sync.Mutex
	causes map[returnKey]error
}

// returnKey says which publish a basic.return is about. The event id is not enough:
// the fan-out copies of an event share it, and one batch may hold several of them.
type returnKey struct{ eventID, topic, routingKey string }

// of returns an error if a parcel that has been confirmed was returned first.
func (r *returns) of(p *send.Parcel) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.from) > 0 {
		if r.causes == nil {
			r.causes = map[returnKey]error{}
		}
		back := <-r.from
		topic, _ := back.Headers[header.Topic].(string)
		key := returnKey{back.MessageId, topic, back.RoutingKey}
		r.causes[key] = send.TargetDown(fmt.Errorf("no queue took the message: %d %s", back.ReplyCode, back.ReplyText))
	}
	if r.causes == nil {
		return nil
	}
	return r.causes[returnKey{p.EventID.String(), p.Topic, p.Target}]
}
