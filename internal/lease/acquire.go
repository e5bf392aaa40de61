package lease

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

// confirmLimit is how long Acquire waits to hear whether a lease that it has is still good.
const confirmLimit = 5 * time.Second

// Await makes a new [Want] of the topic, and blocks until the client has the
// lease, or its first try at it has failed. The caller must call [Want.Abandon].
func (m *Manager) Await(ctx context.Context, topic string) (*Want, error) {
	if m.Life.Stage() != lifecycle.Open {
		return nil, errs.ErrClosed
	}
	if err := m.EnsureSchema(ctx); err != nil {
		return nil, err
	}
	want, err := m.want(topic)
	if err != nil {
		return nil, err
	}
	if err := want.wait(ctx, true); err != nil {
		want.Abandon(ctx)
		return nil, err
	}
	return want, nil
}

// Abandon gives up the want, even if ctx has ended. It is for a caller that is
// on its way out, so a failure is only logged.
func (w *Want) Abandon(ctx context.Context) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, 5*time.Second)
	defer cancel()
	if err := w.drop(ctx); err != nil {
		w.manager.Log.Warn().Err(err).Str("topic", w.keeper.topic).Msg("pgoutbox: could not release the lease")
	}
}

// acquisition is a want that outlives the call that made it. A topic has one at most.
type acquisition struct {
	want *Want
	// over is closed when that call's context ends.
	over <-chan struct{}
	// unbind keeps the end of that call's context from abandoning the want.
	unbind func() bool
}

// Acquire is Await for a caller that keeps no handle. The want lasts until ctx
// ends, Release is called, or another Acquire of the topic takes its place.
func (m *Manager) Acquire(ctx context.Context, topic string) error {
	earlier := m.Current(topic)
	want, err := m.Await(ctx, topic)
	if err != nil {
		return err
	}
	if earlier != nil { // The new want keeps it meanwhile, even if the last one ends.
		m.confirm(ctx, topic, earlier)
		if err := want.Wait(ctx); err != nil {
			want.Abandon(ctx)
			return err
		}
	}
	unbind := context.AfterFunc(ctx, func() { want.Abandon(ctx) })
	if previous := m.swapAcquisition(topic, &acquisition{want, ctx.Done(), unbind}); previous != nil {
		_ = previous.end(ctx) // The new want keeps the lease, so there is no release to fail.
	}
	return nil
}

// confirm gives up the lease if the database no longer shows it, as after a TRUNCATE or a
// restore. The next heartbeat would too, but Acquire must not report such a lease meanwhile.
// If the database does not answer soon, the lease stands until its term ends.
func (m *Manager) confirm(ctx context.Context, topic string, lease *Lease) {
	ctx, cancel := context.WithTimeout(ctx, confirmLimit)
	defer cancel()
	// A statement that has been sent outlives ctx, since cancelling it would close the session's connection.
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if shown, err := m.Session.Hasty.ShowsLease(ctx, topic, lease.Holder, lease.Token); err == nil && !shown {
			m.LoseIfCurrent(topic, lease)
		}
	}()
	select {
	case <-answered:
	case <-ctx.Done():
	}
}

// Release ends the want that Acquire made, if there is one.
func (m *Manager) Release(ctx context.Context, topic string) error {
	if previous := m.swapAcquisition(topic, nil); previous != nil {
		return previous.end(ctx)
	}
	return nil
}

// AwaitRelease waits, if the client has let go of the topic, until the release has been
// tried. The end of Acquire's context only starts it, in the background.
func (m *Manager) AwaitRelease(ctx context.Context, topic string) {
	m.mu.Lock()
	k, acquired := m.keepers[topic], m.acquisitions[topic]
	m.mu.Unlock()
	// The caller may be the observer, on the very goroutine that has to release the topic.
	if k == nil || k.reporting.Load() {
		return
	}
	if acquired != nil {
		select {
		case <-acquired.over:
			_ = acquired.want.drop(ctx) // The background drops it too, and logs a failure.
		default:
		}
	}
	_ = k.awaitRelease(ctx) // Whoever let go of it is told of a failure.
}

func (a *acquisition) end(ctx context.Context) error {
	a.unbind()
	return a.want.drop(ctx)
}

func (m *Manager) swapAcquisition(topic string, next *acquisition) (previous *acquisition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous = m.acquisitions[topic]
	if m.acquisitions[topic] = next; next == nil {
		delete(m.acquisitions, topic)
	}
	return previous
}
