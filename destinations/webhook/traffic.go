package webhook

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const (
	// maxEndpoints bounds how many endpoints are remembered, apart from those with a
	// request under way. To forget one costs only that it is tried again early.
	maxEndpoints = 10_000
	// maxCauseLength bounds the error that is kept for each, which may quote what the endpoint sent.
	maxCauseLength = 400
	// troubleMemory is how long after its rest an endpoint's trouble is remembered.
	troubleMemory = time.Minute
	// maxRest bounds a rest that grows because the trouble goes on. Retry-After can ask for more.
	maxRest = 5 * time.Minute

	// maxQueueing bounds the wait in memory for one of an endpoint's places.
	maxQueueing = 500 * time.Millisecond
	// minBusySnooze and maxBusySnooze bound the wait in the outbox that follows, if none came free.
	minBusySnooze, maxBusySnooze = 100 * time.Millisecond, 30 * time.Second
)

// defaultEndpointConcurrency is as much as [New] gives its one endpoint, if that
// leaves most of the concurrency to the others.
func defaultEndpointConcurrency(concurrency int) int {
	return max(min(defaultConcurrency, concurrency/4), 1)
}

// endpointID tells endpoints apart. It is a hash, so that its size is fixed and it keeps no secret.
type endpointID [sha256.Size]byte

// traffic keeps one endpoint's trouble from the others. An endpoint is a path under
// [NewRouted], and a customer under [NewPerCustomer]. All of a flusher's flushes share it.
//
// The outbox keeps keys apart, but it does not know that a thousand keys, or
// messages with no key, lead to one server. So traffic does two things:
//
//   - It gives each endpoint a few places for requests, so that one that hangs
//     cannot take all of the flusher's concurrency.
//   - It lets an endpoint rest when that has asked to, or is down, so that this is
//     not found out again with each of its messages.
//
// A message that it turns away is snoozed. One that went back untried would be at
// the head of the next batch again, and a backlog of them would fill every batch.
type traffic struct {
	places int // of each endpoint
	// queueing is how long a message may wait in memory for a place. That lets a
	// quick endpoint take a whole batch, a few messages at a time.
	queueing time.Duration

	mu        sync.Mutex
	endpoints map[endpointID]*endpointState
}

// endpointState is what is known of one endpoint. The traffic's lock guards it.
type endpointState struct {
	// places holds a token for each request under way.
	places chan struct{}
	// users counts the messages that have a place or wait for one. busySince is when it was last 0.
	users     int
	busySince time.Time
	// lastStart is when the latest request began, and lastTook how long the latest to end took.
	lastStart time.Time
	lastTook  time.Duration
	// lastTurn is when the last of the messages that found no place is due back.
	lastTurn time.Time

	trouble trouble
}

// trouble is an endpoint's run of bad results. The zero value is a healthy endpoint.
type trouble struct {
	since time.Time
	// unanswered counts the requests in a row that got no response.
	unanswered int
	// No request starts before restUntil, because of cause.
	restUntil time.Time
	cause     string
	forgetAt  time.Time
}

func newTraffic(places int, detachAfter time.Duration) *traffic {
	// A waiting message takes up some of the flusher's concurrency. It must give up
	// before it would be detached, or it would keep that from the next batch too.
	queueing := maxQueueing
	if detachAfter > 0 {
		queueing = min(queueing, detachAfter/2)
	}
	return &traffic{places: places, queueing: queueing, endpoints: map[endpointID]*endpointState{}}
}

// send calls post if the endpoint can take a request, and returns the message's verdict.
func (t *traffic) send(ctx context.Context, id endpointID, post func() error) error {
	e := t.join(id, time.Now())
	defer t.leave(id, e)
	if err := t.takePlace(ctx, e); err != nil {
		return err
	}
	// The place is freed only once the result is recorded, so that whoever gets it knows of a rest.
	defer func() { <-e.places }()
	started := time.Now()
	if err := t.start(e, started); err != nil {
		return err
	}
	return t.record(e, post(), started, time.Now())
}

// join returns the endpoint's state, which is kept at least until leave is called.
func (t *traffic) join(id endpointID, now time.Time) *endpointState {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.endpoints[id]
	if e == nil {
		t.makeRoom(now)
		e = &endpointState{places: make(chan struct{}, t.places)}
		t.endpoints[id] = e
	}
	if e.users++; e.users == 1 {
		e.busySince, e.lastStart = now, now
		if now.After(e.trouble.forgetAt) {
			e.trouble = trouble{}
		}
	}
	return e
}

func (t *traffic) leave(id endpointID, e *endpointState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.users--; e.users == 0 && e.trouble.since.IsZero() {
		delete(t.endpoints, id)
	}
}

// makeRoom forgets idle endpoints if there are too many: first those whose trouble
// is long past, and then any. It frees a quarter, so that it seldom has to run.
func (t *traffic) makeRoom(now time.Time) {
	if len(t.endpoints) < maxEndpoints {
		return
	}
	maps.DeleteFunc(t.endpoints, func(_ endpointID, e *endpointState) bool {
		return e.users == 0 && now.After(e.trouble.forgetAt)
	})
	maps.DeleteFunc(t.endpoints, func(_ endpointID, e *endpointState) bool {
		return e.users == 0 && len(t.endpoints) > maxEndpoints*3/4
	})
}

// takePlace takes one of the endpoint's places, or returns the verdict of a message that gets none.
func (t *traffic) takePlace(ctx context.Context, e *endpointState) error {
	select {
	case e.places <- struct{}{}:
		return nil
	default:
	}
	// The wait counts from when a place last changed hands. So once an endpoint has
	// hung for that long, its messages are turned away at once, and delay no batch.
	t.mu.Lock()
	giveUp := e.lastStart.Add(t.queueing)
	t.mu.Unlock()
	select {
	case e.places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return untried(fmt.Errorf("not sent: %w", ctx.Err()))
	case <-time.After(time.Until(giveUp)):
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if err := e.trouble.resting(now); err != nil {
		return err
	}
	return pgoutbox.Snooze(fmt.Errorf("not sent, as the endpoint is busy: it may have %d requests under way", t.places), e.nextTurn(now))
}

// nextTurn returns how long a message that found no place should stay away.
//
// Such messages are spaced out at the rate at which the endpoint ends requests, so
// that each is likely to find a place when it is back. But a short stall must not
// put a backlog off for long. So none stays away for longer than the endpoint has
// been busy, or a second.
func (e *endpointState) nextTurn(now time.Time) time.Duration {
	perRequest := max(e.lastTook, now.Sub(e.lastStart)) / time.Duration(cap(e.places))
	wait := max(e.lastTurn.Sub(now), 0) + perRequest
	if longest := min(max(now.Sub(e.busySince), time.Second), maxBusySnooze); wait > longest {
		return longest - rand.N(longest/2)
	}
	e.lastTurn = now.Add(wait)
	return max(wait, minBusySnooze)
}

// start notes that a request begins, unless the endpoint is resting.
func (t *traffic) start(e *endpointState, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.lastStart = now
	return e.trouble.resting(now)
}

// record learns from the result of a request, and returns its message's verdict.
func (t *traffic) record(e *endpointState, result error, started, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.lastTook = now.Sub(started)
	switch v := verdict.Of(result); {
	case v.Snoozed:
		e.trouble.rest(result, v.After, now)
		return pgoutbox.Snooze(result, e.trouble.restUntil.Sub(now))
	case errors.Is(result, errNoResponse):
		// One message may be what hangs the handler. After a run of them, it is the endpoint.
		e.trouble.note(now)
		if e.trouble.unanswered++; e.trouble.unanswered >= minPatience {
			e.trouble.rest(result, minSnooze, now)
		}
	case v.Untried || v.Unavailable:
		// These say nothing about this endpoint in particular.
	case !now.Before(e.trouble.restUntil):
		// It has answered. During a rest, that is a request from before the rest, which stands.
		e.trouble = trouble{}
	}
	return result
}

// note records that the trouble has begun, or goes on.
func (t *trouble) note(now time.Time) {
	if t.since.IsZero() {
		t.since = now
	}
	t.forgetAt = now.Add(max(t.restUntil.Sub(now), 0) + troubleMemory)
}

// rest keeps requests away for at least the given time. The longer the trouble has
// lasted, the longer the rest, so that an endpoint that is gone for good costs little.
func (t *trouble) rest(cause error, least time.Duration, now time.Time) {
	t.note(now)
	if until := now.Add(max(least, min(now.Sub(t.since)/4, maxRest))); until.After(t.restUntil) {
		t.restUntil, t.cause = until, fmt.Sprintf("%.*v", maxCauseLength, cause)
		t.forgetAt = until.Add(troubleMemory)
	}
}

// resting returns the verdict of a message that comes during a rest, or else nil.
func (t *trouble) resting(now time.Time) error {
	if !now.Before(t.restUntil) {
		return nil
	}
	return pgoutbox.Snooze(fmt.Errorf("not sent, as the endpoint is resting after: %s", t.cause), t.restUntil.Sub(now))
}
