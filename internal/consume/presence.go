package consume

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/session"
)

const (
	// A subscription says when it ends, but callers of Process may just stop
	// calling. So their share of the slots lapses after this long without a call.
	callersLapse = 10 * time.Second
)

// presence keeps the session's record of one topic, or pattern, up to date. From that record
// other clients learn how many workers share the topic's slots, and what to do if
// this client dies. Operators learn who consumes the topic, and why it is failing.
type presence struct {
	record record
	// underPattern is set for a topic of a pattern. The pattern's record stands for it, so
	// it has one of its own only while there is an error to show.
	underPattern bool

	registering sync.Mutex // held until the first record is stored
	registered  bool

	mu   sync.Mutex
	told session.TopicUse
	// subscribed counts the workers of all the subscriptions.
	subscribed    int
	subscriptions []*subscription
	// except has the exceptions that all of a pattern's subscriptions share.
	except []pattern.Pattern
	// called says that Process has been called. callers is how many workers its
	// callers count as, and callersAt when the session was last told so.
	called    bool
	callers   int
	callersAt time.Time
	probation int32
	lastError string
	// retired says that the pattern has let go of the topic, whose record may now be another's.
	retired bool
}

// record is where a presence is stored.
type record interface {
	use(session.TopicUse)
	leave()
	// save returns once the last use is stored.
	save(context.Context) error
}

type topicRecord struct {
	session *session.Session
	topic   string
}

func (r topicRecord) use(use session.TopicUse)       { r.session.Use(r.topic, use) }
func (r topicRecord) leave()                         { r.session.Leave(r.topic) }
func (r topicRecord) save(ctx context.Context) error { return r.session.Save(ctx, r.topic) }

type patternRecord struct {
	session *session.Session
	pattern pattern.Pattern
}

func (r patternRecord) use(use session.TopicUse)       { r.session.UsePattern(r.pattern, use) }
func (r patternRecord) leave()                         { r.session.LeavePattern(r.pattern) }
func (r patternRecord) save(ctx context.Context) error { return r.session.SavePattern(ctx, r.pattern) }

func (p *presence) isPresent() bool {
	return p.called || p.subscribed > 0 || p.underPattern && !p.retired && p.lastError != ""
}

// update runs change under the lock, and tells the session if the record is now
// different. change can have it told regardless, to renew what would lapse.
func (p *presence) update(change func() (renew bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasPresent := p.isPresent()
	renew := change()
	use := session.TopicUse{Workers: p.subscribed, Probation: p.probation, LastError: p.lastError, Except: p.except}
	if p.subscribed == 0 {
		use.Workers, use.WorkersFor = p.callers, callersLapse
	}
	switch present := p.isPresent(); {
	case !present && wasPresent:
		p.record.leave()
	case present && (renew || !wasPresent || !use.Equal(p.told)):
		p.record.use(use)
	}
	p.told = use
}

// join counts a subscription in.
func (p *presence) join(s *subscription) {
	p.update(func() bool { p.setSubscriptions(append(p.subscriptions, s)); return false })
}

// leave undoes join, and reports whether that was the last subscription.
func (p *presence) leave(s *subscription) (last bool) {
	p.update(func() bool {
		p.setSubscriptions(slices.DeleteFunc(p.subscriptions, func(other *subscription) bool { return other == s }))
		last = p.subscribed == 0
		return false
	})
	return last
}

func (p *presence) setSubscriptions(all []*subscription) {
	p.subscriptions, p.subscribed, p.except = all, 0, nil
	for i, s := range all {
		if p.subscribed += s.Workers; i == 0 {
			p.except = slices.Clone(s.Except)
		}
		p.except = slices.DeleteFunc(p.except, func(e pattern.Pattern) bool { return !slices.Contains(s.Except, e) })
	}
}

// noteCall records a call of Process. Callers count as no workers until one is
// refused a slot. Then it passes how many are under way, and they keep that
// share for as long as they keep calling.
func (p *presence) noteCall(refusedCallers int) {
	p.update(func() bool {
		p.called = true
		age := time.Since(p.callersAt)
		if age > callersLapse {
			p.callers = 0
		}
		p.callers = max(p.callers, refusedCallers)
		if p.callers == 0 || age < callersLapse/3 {
			return false
		}
		p.callersAt = time.Now()
		return true
	})
}

// noteDestination records the text of the error that the topic's flushes fail with, or "".
func (p *presence) noteDestination(text string) {
	p.update(func() bool { p.lastError = text; return false })
}

// retire removes the record of a pattern's topic for good.
func (p *presence) retire() {
	p.update(func() bool { p.retired = true; return false })
}

// register runs before each pass. Before the topic's first, it stores the record,
// so that a crash in that very flush is counted. It also removes dead sessions, so
// that an earlier client's crash already has been.
func (c *Consumer) register(ctx context.Context, order passOrder) {
	t, p := order.owner, order.owner.presence
	c.rescuer.notePass()
	c.findStrays()
	if c.policy(t, order.policy) != nil {
		p.update(func() bool { p.probation = max(p.probation, order.BatchSize); return false })
	}
	p.registering.Lock()
	defer p.registering.Unlock()
	if p.registered || c.Life.BackgroundStopped() {
		return
	}
	err := p.record.save(ctx)
	if err == nil {
		err = c.rescuer.look(ctx)
	}
	// Delivery does not depend on either step, and the background loops try both
	// again. So only a caller that gave up leaves this to the next pass.
	if p.registered = ctx.Err() == nil; err != nil && p.registered {
		c.Log.Warn().Err(err).Str("topic", t.Name).Msg("pgoutbox: could not register as a consumer")
	}
}
