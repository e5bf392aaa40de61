package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// slowEndpoint answers at once, except for a payload that starts with "slow". That call is
// announced on started, and runs until the test finishes it, its context ends, or the test does.
type slowEndpoint struct {
	endpoint
	t       *testing.T
	started chan *slowCall
}

type slowCall struct {
	ctx    context.Context
	msg    *pgoutbox.Message
	result chan func() error
}

// slowEndpoint makes a new one the topic's flusher, with calls detached after a tick.
func (f *fixture) slowEndpoint(concurrency int) *slowEndpoint {
	e := &slowEndpoint{t: f.t, started: make(chan *slowCall, 1024)}
	e.answer = func(ctx context.Context, m *pgoutbox.Message) error {
		if !startsWith(m, "slow") {
			return nil
		}
		call := &slowCall{ctx, m, make(chan func() error, 1)}
		e.started <- call
		select {
		case result := <-call.result:
			return result()
		case <-ctx.Done():
			return ctx.Err()
		case <-f.t.Context().Done():
			return nil
		}
	}
	f.AddFlusher(topic, pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(concurrency), pgoutbox.WithDetachAfter(tick)))
	return e
}

// next waits for a slow call to start.
func (e *slowEndpoint) next() *slowCall {
	e.t.Helper()
	return await(e.t, "a slow call", e.started)
}

func (c *slowCall) finish(err error) { c.result <- func() error { return err } }

func (c *slowCall) String() string { return string(c.msg.Payload) }

// waitDetached returns once the batch of a running call has committed. Until then, others see its message as ready.
func (f *fixture) waitDetached(call *slowCall) {
	f.t.Helper()
	pgtest.Eventually(f.t, "the batch of "+call.String()+" to commit", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.waiting WHERE id = $1)", call.msg.ID)
	})
}

// waitStored is waitDetached for any call, also that of a message which was waiting already.
func (f *fixture) waitStored(call *slowCall) {
	f.t.Helper()
	pgtest.Eventually(f.t, "the call to be detached", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.calls WHERE id = $1)", call.msg.ID)
	})
}

// detachOne subscribes, and returns when the call for the first of msgs is detached.
func (f *fixture) detachOne(msgs []pgoutbox.MessageOpts) (*slowEndpoint, *slowCall) {
	f.t.Helper()
	f.add(topic, msgs...)
	e := f.slowEndpoint(8)
	f.subscribe(topic)
	call := e.next()
	f.waitDetached(call)
	return e, call
}
