package integration

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

type spanKey struct{}

// eventLog is an Observer that remembers what it is told.
type eventLog struct {
	headers map[string]string
	onEvent func(pgoutbox.Event)

	mu     sync.Mutex
	spans  []string
	totals map[pgoutbox.EventKind]int
}

func (l *eventLog) span(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans = append(l.spans, text)
}

func (l *eventLog) AddStarted(_ context.Context, topic string, count int) (map[string]string, func(int, error)) {
	return l.headers, func(added int, err error) {
		l.span(fmt.Sprintf("add %s %d of %d, failed %t", topic, added, count, err != nil))
	}
}

func (l *eventLog) FlushStarted(ctx context.Context, topic string, msgs []*pgoutbox.Message) (context.Context, func(error)) {
	return context.WithValue(ctx, spanKey{}, "span"), func(err error) {
		l.span(fmt.Sprintf("flush %s %d, failed %t", topic, len(msgs), err != nil))
	}
}

func (l *eventLog) Observe(_ context.Context, event pgoutbox.Event) {
	if l.onEvent != nil {
		l.onEvent(event)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.totals == nil {
		l.totals = map[pgoutbox.EventKind]int{}
	}
	l.totals[event.Kind] += max(event.Count, 1)
}

func (l *eventLog) total(kind pgoutbox.EventKind) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totals[kind]
}

func (l *eventLog) waitFor(t testing.TB, kind pgoutbox.EventKind, total int) {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprint(total, " of ", kind), func() bool { return l.total(kind) >= total })
	equal(t, string(kind), l.total(kind), total)
}

func TestObserverSeesAddsAndFlushes(t *testing.T) {
	events := &eventLog{}
	f := setup(t, pgoutbox.WithObserver(events))
	f.add(topic, unique("a", "b", "a")...)
	closed := f.begin()
	noError(t, closed.Rollback(f.ctx))
	mentions(t, f.AddMessages(f.ctx, closed, topic, plain("x")))

	f.onFlush(topic, panickingFlusher)
	mentions(t, await(t, "a pass", f.goProcess(topic)), "kaput")
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		equal(t, "the observer's context value", ctx.Value(spanKey{}), "span")
		return nil
	})
	f.process(topic)
	f.process(topic)
	sequence(t, "spans", events.spans,
		"add orders 2 of 3, failed false", "add orders 0 of 1, failed true", "flush orders 2, failed true", "flush orders 2, failed false")
}

func TestObserverHearsOfOutcomesAfterTheCommit(t *testing.T) {
	events := &eventLog{}
	f := setup(t, pgoutbox.WithObserver(events), pgoutbox.WithRetry(retryLater))
	events.onEvent = func(event pgoutbox.Event) {
		equal(t, "topic", event.Topic, topic)
		if event.Kind == pgoutbox.EventDelivered {
			sequence(t, "messages", payloads(event.Messages), "a", "b")
			equal(t, "pending, seen from outside", f.pending(), 1)
		}
	}
	f.bury(topic, plain("dead")...)
	equal(t, "dead", events.total(pgoutbox.EventDead), 1)
	failedBefore := events.total(pgoutbox.EventFailed)
	f.add(topic, plain("a", "bad", "b")...)
	f.failOnce(topic, errBoom, "bad")
	equal(t, "delivered", events.total(pgoutbox.EventDelivered), 2)
	equal(t, "failed", events.total(pgoutbox.EventFailed)-failedBefore, 1)

	noError(t, f.AcquireTopic(f.ctx, topic))
	noError(t, f.AcquireTopic(f.ctx, topic))
	noError(t, f.ReleaseTopic(f.ctx, topic))
	noError(t, f.ReleaseTopic(f.ctx, topic))
	events.waitFor(t, pgoutbox.EventLeaseAcquired, 1)
	events.waitFor(t, pgoutbox.EventLeaseReleased, 1)
	equal(t, "leases lost", events.total(pgoutbox.EventLeaseLost), 0)
}

func TestObserversHeadersGoWhereTheyAreMissingAndFit(t *testing.T) {
	f := setup(t, pgoutbox.WithObserver(&eventLog{headers: map[string]string{"traceparent": "ours"}}))
	x := []byte("x")
	other := map[string]string{"h": "v"}
	f.add(topic,
		pgoutbox.MessageOpts{Payload: x},
		pgoutbox.MessageOpts{Payload: x, Headers: other},
		pgoutbox.MessageOpts{Payload: x, Headers: map[string]string{"traceparent": "theirs"}},
		pgoutbox.MessageOpts{Payload: x, Headers: map[string]string{"h": strings.Repeat("v", 64<<10-1)}})
	var got []string
	for _, m := range f.drain(topic) {
		got = append(got, m.Headers["traceparent"])
	}
	sequence(t, "headers", got, "ours", "ours", "theirs", "")
	equal(t, "headers in the caller's map", len(other), 1)
}

func TestLogsAndErrorsHoldNoPayloadOrHeader(t *testing.T) {
	const secret = "card-4242-4242"
	var log syncBuffer
	f := setup(t, pgoutbox.WithLogger(zerolog.New(&log).Level(zerolog.TraceLevel)), pgoutbox.WithRetry(retryAtOnce(2)),
		pgoutbox.WithTopicExpiration("stale", tick), pgoutbox.WithMaintenanceInterval(tick))
	msg := pgoutbox.MessageOpts{Payload: []byte(secret), Headers: map[string]string{"authorization": secret}}
	f.add(topic, msg, msg)
	f.add("stale", msg)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		if m.Attempts == 0 {
			panic("kaput")
		}
		return errBoom
	}))
	stop := f.subscribe(topic, pgoutbox.WithExclusive())
	f.waitDrained()
	stop()
	noError(t, f.Close(f.ctx))

	msg.Priority = 9
	text := log.String() + f.start().tryAdd(topic, []pgoutbox.MessageOpts{msg}).Error()
	equal(t, "the failure is logged", strings.Contains(text, "boom"), true)
	for _, form := range []string{secret, hex.EncodeToString(msg.Payload), base64.RawStdEncoding.EncodeToString(msg.Payload[:12])} {
		equal(t, "the log holds "+form, strings.Contains(text, form), false)
	}
}
