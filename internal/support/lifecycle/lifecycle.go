// Package lifecycle knows where a client is in its life, and shuts it down in
// the right order: first the calls that consume, then the background work that
// those calls depend on, such as the heartbeat that keeps their leases.
//
// Invariants:
//   - The stage only moves forward.
//   - No call is admitted once Close has begun, so Close cannot miss one.
//
// Lock order: Life.mu is taken last. Nothing of another package runs under it.
package lifecycle

import (
	"context"
	"fmt"
	"sync"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Stage is where a client is in its life.
type Stage int

// The stages, in order. A Close that finishes in time skips Aborting.
const (
	// Open admits calls.
	Open Stage = iota
	// Closing admits no more. Subscriptions stop, and flushes under way may finish.
	Closing
	// Aborting follows a Close that ran out of time. Flushes are cancelled.
	Aborting
	// Closed has nothing left running.
	Closed
)

// Life is the life of one client.
type Life struct {
	// Background ends when the background work must stop: once Close has seen
	// the last call out, or sooner if the context given to [New] ends. The
	// second leaves the stage as it is, and such a client can still add and flush.
	// To ask whether it has ended, use [Life.BackgroundStopped].
	Background context.Context
	// Closing and Aborting end when the stage of that name is reached. They let
	// a goroutine wait for a stage, as it would for any context.
	Closing, Aborting context.Context

	stopBackground, enterClosing, enterAborting context.CancelFunc

	// given is the context given to New, and unwatch stops waiting for its end.
	given   context.Context
	unwatch func() bool

	calls      sync.WaitGroup
	background sync.WaitGroup

	mu    sync.RWMutex
	stage Stage
	// keeps counts the calls of KeepBackground that have not been undone.
	keeps int
	pins  int
	// unpinned is signalled when pins falls to 0.
	unpinned sync.Cond
}

// New returns a life that is [Open]. Its background work stops when ctx ends.
func New(ctx context.Context) *Life {
	l := &Life{given: ctx}
	l.unpinned.L = &l.mu
	l.Background, l.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	l.Closing, l.enterClosing = context.WithCancel(context.Background())
	l.Aborting, l.enterAborting = context.WithCancel(context.Background())
	l.unwatch = context.AfterFunc(ctx, func() { l.BackgroundStopped() })
	return l
}

// BackgroundStopped reports whether [Life.Background] has ended. That follows the context
// given to New after a moment, so this first ends it if it is due to end.
func (l *Life) BackgroundStopped() bool {
	if l.given.Err() != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.followGiven()
	}
	return l.Background.Err() != nil
}

// followGiven needs mu.
func (l *Life) followGiven() {
	if l.keeps == 0 && l.given.Err() != nil {
		l.stopBackground()
	}
}

// KeepBackground has the background work outlast the context given to New, until undo is
// called. It does not hold up Close, and does not bring back work that has stopped.
func (l *Life) KeepBackground() (undo func()) {
	keep := func(change int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.followGiven()
		l.keeps += change
		l.followGiven()
	}
	keep(1)
	return func() { keep(-1) }
}

// Stage returns the present stage.
func (l *Life) Stage() Stage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.stage
}

// InBackground runs work in a goroutine, with [Life.Background]. Close waits for it.
func (l *Life) InBackground(work func(context.Context)) {
	l.background.Go(func() { work(l.Background) })
}

// Admit counts a call that Close must wait for, or returns [errs.ErrClosed].
// A call that was admitted must end with [Life.Leave].
func (l *Life) Admit() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.stage != Open {
		return errs.ErrClosed
	}
	l.calls.Add(1)
	return nil
}

// Leave ends a call that Admit let in.
func (l *Life) Leave() { l.calls.Done() }

// Pin counts work that needs the client's session to its end, as a detached call
// does. The background work waits for it with [Life.AwaitPins]. Once that must stop,
// Pin reports false. A pin must end with [Life.Unpin].
func (l *Life) Pin() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.followGiven(); l.Background.Err() != nil {
		return false
	}
	l.pins++
	return true
}

// Unpin undoes Pin.
func (l *Life) Unpin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pins--; l.pins == 0 {
		l.unpinned.Broadcast()
	}
}

// Pinned reports whether there is any pin.
func (l *Life) Pinned() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.pins > 0
}

// AwaitPins returns once there is none.
func (l *Life) AwaitPins() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.pins > 0 {
		l.unpinned.Wait()
	}
}

// Close waits for the admitted calls, stops the background work and waits for
// that too, and then runs last. If ctx ends first it returns an error, and the
// shutdown goes on by itself, without last. It may be called again.
func (l *Life) Close(ctx context.Context, last func(context.Context)) error {
	if l.advance(Closing) == Closed {
		return nil
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		l.calls.Wait()
		l.unwatch()
		l.stopBackground()
		l.background.Wait()
	}()
	select {
	case <-stopped:
		last(ctx)
		l.advance(Closed)
		return nil
	case <-ctx.Done():
		l.advance(Aborting)
		return fmt.Errorf("pgoutbox: close: %w", ctx.Err())
	}
}

// advance moves to a stage unless the life is past it, and returns the stage that it is now in.
func (l *Life) advance(to Stage) Stage {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stage = max(l.stage, to)
	switch to {
	case Closing:
		l.enterClosing()
	case Aborting:
		l.enterAborting()
	}
	return l.stage
}
