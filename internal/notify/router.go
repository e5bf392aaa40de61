package notify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// Transport carries wake-ups between processes. Each method is given the router that calls it.
type Transport interface {
	// publish wakes the topics' subscriptions now.
	publish(ctx context.Context, r *Router, topics []string) error
	// listen calls wake for each wake-up, until stop is called. If wake-ups
	// cease, it may wait for retry before it asks for them again.
	listen(ctx context.Context, r *Router, topic string, retry time.Duration, wake func()) (stop func(), err error)
	// listenToPattern is listen for every topic that matches.
	listenToPattern(ctx context.Context, r *Router, l *patternListener, retry time.Duration) (stop func(), err error)
	// inInsert returns the wake-up that an add's INSERT should carry, if any.
	inInsert(r *Router, topic string) InsertWakeUp
	// afterAdd arranges a wake-up for when tx commits, unless inInsert has.
	afterAdd(ctx context.Context, r *Router, tx dbwrap.Tx, topic string, deferred *Deferred) error
	// afterUnseenCommit wakes a topic for a transaction that may have committed, or may do so later.
	afterUnseenCommit(r *Router, topic string)
}

// Router is one client's way to send and hear wake-ups.
type Router struct {
	db        *dbwrap.DB
	log       zerolog.Logger
	transport Transport
	// wakeLock is the advisory lock that lets one producer at a time run NOTIFY.
	wakeLock int64
	// unpublished counts the failures in a row to publish. Only the first is logged.
	unpublished health.Streak
	// deafToPatterns logs that the transport cannot listen to a pattern.
	deafToPatterns sync.Once
	courier        courier

	mu sync.Mutex
	// local has the wake functions of the client's own subscriptions, by topic.
	local map[string][]*func()
	// patterns has those of its subscriptions to a pattern.
	patterns map[*patternListener]struct{}
	// used has each Postgres that this client's wake-ups have gone through.
	used map[*Postgres]struct{}
}

// NewRouter returns a router on the transport. With nil, the client only polls.
func NewRouter(db *dbwrap.DB, log zerolog.Logger, transport Transport) *Router {
	r := &Router{
		db: db, log: log, transport: transport, wakeLock: db.Schema.LockKey("wake", ""),
		local: map[string][]*func(){}, patterns: map[*patternListener]struct{}{}, used: map[*Postgres]struct{}{},
	}
	r.courier.router, r.courier.sending = r, make(chan struct{}, 1)
	switch transport := transport.(type) {
	case nil:
		r.transport = none{}
	case *Postgres:
		r.uses(transport)
	}
	return r
}

// Enabled reports whether the client hears wake-ups from other processes.
func (r *Router) Enabled() bool { return r.transport != none{} }

// Listen calls wake, which must not block, whenever the topic may have work.
// It returns once no later wake-up will be missed. Should the transport's
// wake-ups cease, it may wait for retry before it asks for them again.
func (r *Router) Listen(ctx context.Context, topic string, retry time.Duration, wake func()) (stop func(), err error) {
	stopTransport, err := r.transport.listen(ctx, r, topic, retry, wake)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.local[topic] = append(r.local[topic], &wake)
	return func() {
		r.forget(topic, &wake)
		stopTransport()
	}, nil
}

func (r *Router) forget(topic string, wake *func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.local[topic] = slices.DeleteFunc(r.local[topic], func(other *func()) bool { return other == wake })
	if len(r.local[topic]) == 0 {
		delete(r.local, topic)
	}
}

// WakeLocal wakes this client's subscriptions to the topic, and no others.
func (r *Router) WakeLocal(topic string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, wake := range r.local[topic] {
		(*wake)()
	}
	for l := range r.patterns {
		if l.pattern.Match(topic) {
			l.wake(topic)
		}
	}
}

// Announce wakes the topic's subscriptions in every client. It is for work that
// the library has just committed, such as a redrive, so it goes ahead even if
// ctx has ended, and a failure is only logged.
func (r *Router) Announce(ctx context.Context, topic string) { r.AnnounceAll(ctx, []string{topic}) }

// AnnounceAll is [Router.Announce] for many topics. On our own transport it is one statement.
func (r *Router) AnnounceAll(ctx context.Context, topics []string) {
	if len(topics) == 0 {
		return
	}
	for _, topic := range topics {
		r.WakeLocal(topic)
	}
	ctx, cancel := dbwrap.Uninterrupted(ctx, 5*time.Second)
	defer cancel()
	_ = r.publish(ctx, topics...)
}

// publish logs a failure, and returns it for a caller that will try again.
func (r *Router) publish(ctx context.Context, topics ...string) error {
	err := r.transport.publish(ctx, r, topics)
	if r.unpublished.Record(err) == 1 {
		r.log.Warn().Err(err).Str("topic", topics[0]).Int("topics", len(topics)).Msg("pgoutbox: could not publish a wake-up")
	}
	return err
}

// InInsert returns the wake-up for an add's INSERT to carry. The add must call AfterAdd too.
func (r *Router) InInsert(topic string) InsertWakeUp { return r.transport.inInsert(r, topic) }

// AfterAdd arranges the wake-up of an add whose INSERT could not carry it. If
// the transport cannot join tx either, it is left in deferred, which may be nil.
func (r *Router) AfterAdd(ctx context.Context, tx dbwrap.Tx, topic string, deferred *Deferred) error {
	return r.transport.afterAdd(ctx, r, tx, topic, deferred)
}

var errEnded = errors.New("the context given to NewPGPubSub has ended, so no wake-up is heard: pass one that lasts as long as the client")

// ListenerErr returns why LISTEN is not working, once it has failed threshold times in a row, or for good.
func (r *Router) ListenerErr(threshold int) error {
	for _, p := range r.postgres() {
		if p.life.Err() != nil {
			return errEnded
		}
		if err := p.listener.health.Err(threshold); err != nil {
			return err
		}
	}
	return nil
}

// SendPending sends the wake-ups that are still owed for committed transactions.
func (r *Router) SendPending(ctx context.Context) error {
	_, err := r.courier.send(ctx, false)
	for _, p := range r.postgres() {
		err = errors.Join(err, p.sendPending(ctx))
	}
	return err
}

// A user's PubSub may be a wrapper around ours, for metrics say, and then the
// router cannot see ours. So the router puts itself in the context of each call
// to a user's PubSub, and ours looks for it there. That way health, Close and the
// turns at NOTIFY work through any wrapper that passes its context on.

type routerKey struct{}

func (r *Router) into(ctx context.Context) context.Context {
	return context.WithValue(ctx, routerKey{}, r)
}

// caller returns the router that is calling p through a wrapper, and makes p
// known to it. It returns nil if the user is calling p directly.
func (p *Postgres) caller(ctx context.Context) *Router {
	r, ok := ctx.Value(routerKey{}).(*Router)
	if ok {
		r.uses(p)
	}
	return r
}

func (r *Router) uses(p *Postgres) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used[p] = struct{}{}
}

func (r *Router) postgres() []*Postgres {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.used))
}
