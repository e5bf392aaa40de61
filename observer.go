package pgoutbox

import "context"

// Observer is told of a client's work, for metrics and traces. The package
// outboxotel has one for OpenTelemetry.
//
// Its methods are called from many goroutines, and the work waits for them, so they
// must be quick. Any function or context that they return may be nil. The interface
// never gains a method: new facts come as new kinds of [Event].
type Observer interface {
	// AddStarted is called before messages are stored, and the function that it returns
	// is called after. The caller's transaction may still roll back then. In a
	// transaction from [Client.Begin], the messages are sent later, and finished is
	// called at that time. It gets 0 if they are rolled back before they are sent.
	//
	// The headers that it returns, such as a trace context, are added to each message
	// that lacks them and has room for them.
	AddStarted(ctx context.Context, topic string, count int) (headers map[string]string, finished func(added int, err error))
	// FlushStarted is called before each call of a flusher, and the function that it
	// returns is called after. The flusher gets the context that it returns. A batch that
	// is split after a failure makes several calls.
	FlushStarted(ctx context.Context, topic string, msgs []*Message) (_ context.Context, finished func(err error))
	// Observe is called for each [Event], once the change that it tells of has been
	// committed.
	Observe(ctx context.Context, event Event)
}

// WithObserver reports this client's work to observer. By default there is none.
// Set one to get metrics, or to carry a trace from a producer to its flusher.
func WithObserver(observer Observer) OutboxOpt {
	return func(c *config) error { c.observer = observer; return notNil("WithObserver", observer != nil) }
}

// Event tells that something has happened to a topic's messages, or to its lease.
type Event struct {
	Kind  EventKind
	Topic string
	// Count is the number of messages, or 1 for a lease. It is never 0.
	Count int
	// Messages is set for [EventDelivered] only.
	Messages []*Message
}

// EventKind is the kind of an [Event]. Later versions may add kinds, so an
// observer should ignore those that it does not know.
type EventKind string

// The kinds of event. One message can be counted in two. Its last attempt is both an
// EventFailed and an EventDead, and an expiry under [WithDeadLetterOnExpiry] is both an
// EventExpired and an EventDead.
const (
	EventDelivered     EventKind = "delivered"      // delivered and removed
	EventFailed        EventKind = "failed"         // stored with an error, to be retried or as dead; not a snooze
	EventDead          EventKind = "dead"           // made a dead letter, for any reason
	EventExpired       EventKind = "expired"        // removed for outliving the ttl
	EventLeaseAcquired EventKind = "lease acquired" // this client now holds the topic
	EventLeaseReleased EventKind = "lease released" // it gave the lease up
	EventLeaseLost     EventKind = "lease lost"     // the lease lapsed, or was taken over
)

// engineObserver is the user's observer, which may be nil, in the shape that the
// engine wants. Each engine package declares the few of these methods that it calls.
type engineObserver struct{ user Observer }

func (o engineObserver) AddStarted(ctx context.Context, topic string, count int) (map[string]string, func(int, error)) {
	if o.user == nil {
		return nil, nil
	}
	return o.user.AddStarted(ctx, topic, count)
}

func (o engineObserver) FlushStarted(ctx context.Context, topic string, msgs []*Message) (context.Context, func(error)) {
	if o.user == nil {
		return ctx, nil
	}
	return o.user.FlushStarted(ctx, topic, msgs)
}

func (o engineObserver) Delivered(ctx context.Context, topic string, msgs []*Message) {
	o.observe(ctx, Event{Kind: EventDelivered, Topic: topic, Count: len(msgs), Messages: msgs})
}

func (o engineObserver) Failed(ctx context.Context, topic string, count int) {
	o.observe(ctx, Event{Kind: EventFailed, Topic: topic, Count: count})
}

func (o engineObserver) Dead(ctx context.Context, topic string, count int) {
	o.observe(ctx, Event{Kind: EventDead, Topic: topic, Count: count})
}

func (o engineObserver) Expired(ctx context.Context, topic string, count int) {
	o.observe(ctx, Event{Kind: EventExpired, Topic: topic, Count: count})
}

func (o engineObserver) LeaseAcquired(ctx context.Context, topic string) {
	o.observe(ctx, Event{Kind: EventLeaseAcquired, Topic: topic, Count: 1})
}

func (o engineObserver) LeaseReleased(ctx context.Context, topic string) {
	o.observe(ctx, Event{Kind: EventLeaseReleased, Topic: topic, Count: 1})
}

func (o engineObserver) LeaseLost(ctx context.Context, topic string) {
	o.observe(ctx, Event{Kind: EventLeaseLost, Topic: topic, Count: 1})
}

func (o engineObserver) observe(ctx context.Context, event Event) {
	if o.user != nil && event.Count > 0 {
		o.user.Observe(ctx, event)
	}
}
