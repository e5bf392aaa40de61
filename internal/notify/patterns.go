package notify

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/pattern"
)

// patternListener is one call of [Router.ListenToPattern].
type patternListener struct {
	pattern pattern.Pattern
	wake    func(topic string)
}

// ListenToPattern is [Router.Listen] for every topic that matches. wake gets the
// topic, or "" when wake-ups may have been missed, as after a reconnection.
func (r *Router) ListenToPattern(ctx context.Context, p pattern.Pattern, retry time.Duration, wake func(topic string)) (stop func(), err error) {
	l := &patternListener{p, wake}
	stopTransport, err := r.transport.listenToPattern(ctx, r, l, retry)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.patterns[l] = struct{}{}
	return func() {
		r.mu.Lock()
		delete(r.patterns, l)
		r.mu.Unlock()
		stopTransport()
	}, nil
}

func (none) listenToPattern(context.Context, *Router, *patternListener, time.Duration) (stop func(), err error) {
	return func() {}, nil
}

func (p *Postgres) listenToPattern(ctx context.Context, _ *Router, l *patternListener, _ time.Duration) (stop func(), err error) {
	return p.listener.listen(ctx, &handler{pattern: l.pattern, hear: func(note Note) { l.wake(note.Topic) }})
}

// A PubSub is asked for one topic at a time, and knows nothing of patterns. But a user's
// may be a wrapper around ours. So its Sub is called with the pattern's text, and with a
// patternRequest in the context, which ours looks for.
type patternRequest struct {
	*patternListener
	// taken says that ours has found the request.
	taken atomic.Bool
}

type patternKey struct{}

func (c *custom[M]) listenToPattern(ctx context.Context, r *Router, l *patternListener, retry time.Duration) (stop func(), err error) {
	request := &patternRequest{patternListener: l}
	stop, err = c.forward(context.WithValue(ctx, patternKey{}, request), r, l.pattern.String(), retry, func(missed bool) {
		if missed { // All other wake-ups come by way of the request.
			l.wake("")
		}
	})
	if request.taken.Load() {
		return stop, err
	}
	if err == nil {
		stop()
	}
	// An error is no reason to refuse the subscription: the PubSub may just not like a star in a name.
	r.deafToPatterns.Do(func() {
		r.log.Warn().Err(err).Stringer("pattern", l.pattern).
			Msg("pgoutbox: this PubSub cannot listen to a pattern; its topics' messages are found by polling")
	})
	return func() {}, nil
}

// handlerFor returns the handler for a call of [Postgres.Sub]: that of a pattern if a
// router has asked for one, and otherwise that of the topic.
func handlerFor(ctx context.Context, topic string, hear func(Note)) *handler {
	request, ok := ctx.Value(patternKey{}).(*patternRequest)
	if !ok {
		return &handler{topic: topic, hear: hear}
	}
	// A wrapper may add to each name, to keep applications apart. That is taken off again.
	before, after, found := strings.Cut(topic, request.pattern.String())
	asked, err := pattern.Parse(topic)
	if !found || err != nil {
		return &handler{topic: topic, hear: hear}
	}
	request.taken.Store(true)
	return &handler{pattern: asked, hear: func(note Note) {
		// The wrapper gets the note too. But its channel drops notes when it is full,
		// which does no harm only while they are all for one topic.
		hear(note)
		name := strings.TrimSuffix(strings.TrimPrefix(note.Topic, before), after)
		if ctx.Err() == nil && (note.Topic == "" || request.pattern.Match(name)) {
			request.wake(name)
		}
	}}
}
