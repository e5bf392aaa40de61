package relay

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// rereadGap is the least time between two readings of a route's secret files.
const rereadGap = 100 * time.Millisecond

// outlet is a route's open destination, and its flusher on every database.
//
// Passwords and certificates are rotated while the relay runs. So after each reconnect or
// failure, the next flush first reads the route's files again. If they have changed, it
// replaces the destination's client. That works alike for every kind of client and secret.
type outlet struct {
	opts Options
	// subscriptions counts those that use the outlet. It stays open until they have ended.
	subscriptions sync.WaitGroup
	// stale says that the files should be read again.
	stale atomic.Bool

	// rereading is held by the one flush that reads the files, and guards the next two fields.
	rereading sync.Mutex
	rereadAt  time.Time
	trouble   repeats

	mu      sync.Mutex
	current *client
	closed  bool
}

// client is a destination's client, made with one set of secrets.
type client struct {
	route   config.Route
	flusher pgoutbox.Flusher
	release func() // nil if there is nothing to close
	flushes sync.WaitGroup
}

func openOutlet(route config.Route, opts Options) (*outlet, error) {
	o := &outlet{opts: opts}
	var err error
	o.current, err = o.open(route)
	return o, err
}

func (o *outlet) open(route config.Route) (*client, error) {
	d := link{
		Destination: route.Destination,
		log:         o.opts.Logger.With().Str(route.Field(), route.Topic).Stringer("to", route.Destination).Logger(),
		connecting:  func() { o.stale.Store(true) },
	}
	d.Target = cmp.Or(d.Target, route.Topic)
	c := &client{route: route}
	var err error
	if c.flusher, c.release, err = openDestination(d, o.opts.Stdout); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (o *outlet) route() config.Route {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current.route
}

// fingerprint is that of the route, with the secrets that are now in use.
func (o *outlet) fingerprint() config.Fingerprint { return o.route().Fingerprint() }

var errRouteGone = errors.New("a reload has replaced the route")

// Flush delivers with the current client.
func (o *outlet) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	if o.stale.Load() {
		o.reread()
	}
	c := o.borrow()
	if c == nil { // The pass of an older subscription can pick up a newer one's flusher, and outlast it.
		return pgoutbox.Unavailable(errRouteGone)
	}
	defer c.flushes.Done()
	err := c.flusher.Flush(ctx, msgs)
	if err != nil {
		o.stale.Store(true)
	}
	return err
}

// borrow counts a flush on the current client. It returns nil if the outlet is closed.
func (o *outlet) borrow() *client {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil
	}
	o.current.flushes.Add(1)
	return o.current
}

// reread replaces the client if the route's files have changed. If they cannot be read, as
// halfway through a rotation, the old client stays.
func (o *outlet) reread() {
	if !o.rereading.TryLock() {
		return
	}
	defer o.rereading.Unlock()
	if time.Since(o.rereadAt) < rereadGap {
		return
	}
	o.rereadAt = time.Now()
	o.stale.Store(false)

	old := o.route()
	log := o.opts.Logger.With().Str(old.Field(), old.Topic).Logger()
	route, err := old.Reread()
	if err == nil && route.Fingerprint() != old.Fingerprint() {
		if err = o.replace(route); err == nil {
			log.Info().Msg("the route's secret files have changed; using the new ones")
		}
	}
	if o.trouble.isNew(err) {
		log.Warn().Err(err).Msg("cannot use the route's secret files as they are now; keeping what they held before")
	}
}

func (o *outlet) replace(route config.Route) error {
	c, err := o.open(route)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		c, o.current = o.current, c
	}
	go c.close()
	return nil
}

// close waits for the outlet's subscriptions and flushes. It may be called again.
func (o *outlet) close() {
	o.subscriptions.Wait()
	o.mu.Lock()
	c, wasClosed := o.current, o.closed
	o.closed = true
	o.mu.Unlock()
	if !wasClosed {
		c.close()
	}
}

func (c *client) close() {
	if c.flushes.Wait(); c.release != nil {
		c.release()
	}
}
