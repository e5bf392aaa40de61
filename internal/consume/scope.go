package consume

import (
	"cmp"
	"context"

	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// passScope is the context of a pass's claim and flush, and what the pass holds meanwhile.
// It ends with the caller, the session, or a Close that has run out of time.
type passScope struct {
	context.Context
	term *session.Term // nil if the client has no session just now

	cancel  context.CancelCauseFunc
	unlinks []func() bool
	release func() // gives back the permit
}

// enterPass does what comes before every claim, and waits for a permit. hung says that
// the topic's last flush timed out. The caller must end the scope.
func (c *Consumer) enterPass(ctx context.Context, order passOrder, hung bool) (*passScope, error) {
	owner := order.owner
	if owner.currentFlusher() == nil {
		return nil, errs.Topic(owner.Name, "consume", errs.ErrNoFlusher)
	}
	// Passes wait in line for these steps. If each had to have its turn before its subscription
	// could stop, a shutdown would take as many timeouts as there are topics.
	waiting := cmp.Or(order.waiting, ctx)
	if err := c.EnsureSchema(waiting); err != nil {
		owner.noteDatabase(waiting, err)
		return nil, err
	}
	if order.saveSettings != nil {
		if err := order.saveSettings(ctx); err != nil {
			owner.noteDatabase(ctx, err)
			return nil, errs.Topic(owner.Name, "save settings", err)
		}
	}
	c.register(waiting, order)
	release, err := takePermit(waiting, c.DB.Pool, owner, hung, c.Life.Closing)
	if err != nil {
		return nil, errs.Topic(owner.Name, "claim", err)
	}

	s := &passScope{term: c.Session.Current(), release: release}
	s.Context, s.cancel = context.WithCancelCause(ctx)
	s.endWith(c.Life.Aborting, errs.ErrClosed)
	if s.term != nil {
		// Once the session has lapsed, other clients take its messages. But a client
		// whose background work was stopped ends it cleanly, and may go on flushing.
		s.unlinks = append(s.unlinks, context.AfterFunc(s.term, func() {
			if !c.Life.BackgroundStopped() {
				s.cancel(errLapsed)
			}
		}))
	}
	return s, nil
}

// endWith has the scope end as soon as other does.
func (s *passScope) endWith(other context.Context, cause error) {
	s.unlinks = append(s.unlinks, context.AfterFunc(other, func() { s.cancel(cause) }))
}

func (s *passScope) end() {
	for _, unlink := range s.unlinks {
		unlink()
	}
	s.cancel(nil)
	s.release()
}
