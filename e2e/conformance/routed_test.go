package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

var errNoTenant = errors.New("no such tenant")

// byHeader sends a message to the place in its header "to". Some values make it fail instead.
func byHeader(msg *pgoutbox.Message) (string, error) {
	switch to := msg.Headers["to"]; to {
	case "!error":
		return "", errNoTenant
	case "!permanent":
		return "", pgoutbox.Permanent(errNoTenant)
	case "!snooze":
		return "", pgoutbox.Snooze(errNoTenant, time.Hour)
	case "!panic":
		panic(errNoTenant)
	default:
		return to, nil
	}
}

// addressed makes messages from pairs of a label and a place.
func addressed(pairs ...string) []*pgoutbox.Message {
	var msgs []*pgoutbox.Message
	for pair := range slices.Chunk(pairs, 2) {
		msg := messages(pair[0])[0]
		msg.ID, msg.Headers = int64(len(msgs)), map[string]string{"to": pair[1]}
		msgs = append(msgs, msg)
	}
	return msgs
}

// declared makes a new place, and returns its name.
func declared(t *testing.T, broker brokers.Broker) string {
	name := newName()
	broker.Declare(t, name)
	return name
}

// deliverTheRest repeats a flush, as the outbox would: each time with the messages that are left.
func deliverTheRest(t *testing.T, f pgoutbox.Flusher, msgs []*pgoutbox.Message) {
	t.Helper()
	pgtest.Eventually(t, "all the messages to be delivered", func() bool {
		var left []*pgoutbox.Message
		for i, err := range flush(t.Context(), f, msgs) {
			if err != nil {
				left = append(left, msgs[i])
			}
		}
		msgs = left
		return len(left) == 0
	})
}

// flushPatiently is flush, repeated with what is left while some target is slow to answer.
// On a busy machine, any may be.
func flushPatiently(t *testing.T, f pgoutbox.Flusher, msgs []*pgoutbox.Message) []error {
	t.Helper()
	errs, left := map[*pgoutbox.Message]error{}, slices.Clone(msgs)
	pgtest.Eventually(t, "every target to answer", func() bool {
		answers := flush(t.Context(), f, left)
		for i, msg := range left {
			errs[msg] = answers[i]
		}
		left = slices.DeleteFunc(left, func(msg *pgoutbox.Message) bool { return errs[msg] == nil })
		return !strings.Contains(fmt.Sprint(answers), silence)
	})
	inOrder := make([]error, len(msgs))
	for i, msg := range msgs {
		inOrder[i] = errs[msg]
	}
	return inOrder
}

// silence is in the error of a message whose target has not answered.
const silence = "no acknowledgement, though the broker answers"

// wantIsolated sends to a place that is down and to one that is well, through an outbox in
// which a single attempt makes a dead letter. Then it repairs the first.
func wantIsolated(t *testing.T, broker brokers.Broker, f pgoutbox.Flusher, down, well, cause string, repair func()) {
	t.Helper()
	var (
		mu       sync.Mutex
		failures []error
	)
	o := newOutbox(t, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		err := f.Flush(ctx, msgs)
		failed, _ := verdict.Failed(err)
		mu.Lock()
		defer mu.Unlock()
		for _, msg := range msgs {
			if failed[msg.ID] != nil {
				failures = append(failures, failed[msg.ID])
			}
		}
		return err
	}), 1)
	o.add(t, addressed("a1", well, "a2", down, "a3", well, "b1", well, "c1", down, "c2", down, "1", down, "2", well))
	pgtest.Eventually(t, "the others to be delivered", func() bool {
		_, _ = o.ProcessMessages(t.Context(), topic)
		return o.pending(t) <= 5
	})
	o.add(t, addressed("b2", well, "d1", down, "a4", well))
	pgtest.Eventually(t, "later ones to be delivered", func() bool {
		_, _ = o.ProcessMessages(t.Context(), topic)
		return o.pending(t) <= 7
	})
	wantStoredOnce(t, broker.Read(t, well), "a1", "b1", "b2", "2")
	wantError(t, errors.Join(failures...), cause)

	repair()
	o.drainConcurrently(t, topic)
	wantStoredOnce(t, broker.Read(t, well), "a1", "a3", "a4", "b1", "b2", "2")
	wantStoredOnce(t, broker.Read(t, down), "a2", "c1", "c2", "d1", "1")
	for _, err := range failures {
		if v := verdict.Of(err); !v.Snoozed && !v.Untried {
			t.Errorf("%v: verdict %+v, want one that neither costs an attempt nor backs off the topic", err, v)
		}
	}
}

// conformRouted runs the suite for NewRouted.
func (d destination) conformRouted(t *testing.T) {
	t.Run("concurrent flushes reach many targets in order", d.manyTargets)
	t.Run("a key waits for one target before it goes to the next", d.waitsBetweenTargets)
	t.Run("an exclusive topic waits so across keys", d.exclusiveBetweenTargets)
	t.Run("a refused message stops its key at every target", d.refusedAmongTargets)
	t.Run("the function's failure is one message's", d.functionFails)
	t.Run("an impossible name makes a dead letter", d.impossibleNames)
	t.Run("a missing target holds back only its own", d.missingTarget)
	t.Run("a target that is deleted and made again gets the next messages", d.targetMadeAgain)
	t.Run("a broker that is silent or gone is an outage", d.wholeBrokerDown)
	t.Run("a pattern's topics do not pay for each other", d.patternOfTenants)
}

func (d destination) manyTargets(t *testing.T) {
	f, names := d.route(t, d.Addr(), patience), make([]string, 7)
	for i := range names {
		names[i] = declared(t, d)
	}
	o, want := newOutbox(t, f, 1), map[string][]string{}
	var pairs []string
	for i, label := range labels(300, strings.Split("abcde", "")...) {
		name := names[i/12%len(names)] // Each key stays with a target for two or three messages.
		pairs, want[name] = append(pairs, label, name), append(want[name], label)
	}
	o.add(t, addressed(pairs...))
	o.drainConcurrently(t, topic)
	for _, name := range names {
		wantStoredOnce(t, d.Read(t, name), want[name]...)
	}
}

// gagged returns two places, and a flusher that has reached both, through a proxy.
func (d destination) gagged(t *testing.T, timeout time.Duration) (first, second string, f pgoutbox.Flusher, g gag) {
	first, second, g = declared(t, d), declared(t, d), newGag(t, d.Addr())
	f = d.route(t, g.Listen, timeout)
	deliverTheRest(t, f, addressed("w1", first, "x1", second))
	return first, second, f, g
}

// With no answer from the broker, what it stores is what was sent without waiting.
func (d destination) waitsBetweenTargets(t *testing.T) {
	first, second, f, g := d.gagged(t, patience)
	g.on(t)
	defer g.off(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answers := make(chan []error)
	go func() {
		answers <- flush(ctx, f, addressed("a1", first, "a2", first, "a3", second, "a4", first, "b1", second))
	}()
	want := []string{"w1", "a1"}
	if d.pipelinesKey {
		want = append(want, "a2")
	}
	pgtest.Eventually(t, "the messages to be stored", func() bool {
		return len(d.Read(t, first)) >= len(want) && len(d.Read(t, second)) >= 2
	})
	cancel()
	wantVerdicts(t, <-answers, "UUUUU")
	wantStored(t, d.Read(t, first), want...)
	wantStored(t, d.Read(t, second), "x1", "b1")
}

func (d destination) exclusiveBetweenTargets(t *testing.T) {
	first, second, f, g := d.gagged(t, 2*time.Second)
	o := newOutbox(t, f, 1)
	check(t, o.AcquireTopic(t.Context(), topic))
	o.add(t, addressed("a1", first, "b1", second, "c1", first))
	g.on(t)
	_, err := o.ProcessMessages(t.Context(), topic)
	if !verdict.Of(err).Unavailable {
		t.Errorf("with a silent broker: %v, want an Unavailable error", err)
	}
	wantStored(t, d.Read(t, first), "w1", "a1")
	wantStored(t, d.Read(t, second), "x1")

	g.off(t)
	o.drain(t)
	wantStored(t, d.Read(t, first), "w1", "a1", "c1")
	wantStored(t, d.Read(t, second), "x1", "b1")
}

func (d destination) refusedAmongTargets(t *testing.T) {
	if d.hasNoLimit {
		t.Skip("the broker refuses no single message")
	}
	first, second := declared(t, d), declared(t, d)
	msgs := addressed("a1", second, "b1", first, "c1", second, "a2", first, "b2", first, "c2", second, "a3", second, "b3", second)
	msgs[3].Payload = randomBytes(brokers.MaxMessageSize + 1)
	wantVerdicts(t, flushPatiently(t, d.route(t, d.Addr(), patience), msgs), "...P..e.")
	wantStored(t, d.Read(t, first), "b1", "b2")
	wantStored(t, d.Read(t, second), "a1", "b3", "c1", "c2")
}

func (d destination) functionFails(t *testing.T) {
	name := declared(t, d)
	errs := flushPatiently(t, d.route(t, d.Addr(), patience), addressed(
		"a1", name, "a2", "!error", "a3", name, "b1", "!permanent", "c1", "!snooze", "d1", "!panic", "e1", name))
	wantVerdicts(t, errs, ".eePSe.")
	for _, i := range []int{1, 3, 4, 5} {
		wantError(t, errs[i], errNoTenant.Error())
	}
	wantStoredOnce(t, d.Read(t, name), "a1", "e1")
}

func (d destination) impossibleNames(t *testing.T) {
	name, f := declared(t, d), d.route(t, d.Addr(), patience)
	for bad, cause := range d.badNames {
		errs := flushPatiently(t, f, addressed("a1", bad, "a2", name, "b1", name))
		wantVerdicts(t, errs, "Pe.")
		wantError(t, errs[0], cause)
	}
	wantStored(t, d.Read(t, name), "b1")
}

func (d destination) missingTarget(t *testing.T) {
	down, repair := d.missing(t)
	wantIsolated(t, d, d.route(t, d.Addr(), patience), down, declared(t, d), down, repair)
}

func (d destination) targetMadeAgain(t *testing.T) {
	names, steady := []string{declared(t, d), declared(t, d)}, declared(t, d)
	o := newOutbox(t, d.route(t, d.Addr(), patience), 1)
	var toSteady []string
	for round := range 3 {
		a, b, c := fmt.Sprint("a", round), fmt.Sprint("b", round), fmt.Sprint("c", round)
		o.add(t, addressed(a, names[0], b, names[1], c, steady))
		o.drainConcurrently(t, topic)
		toSteady = append(toSteady, c)
		wantStoredOnce(t, d.Read(t, names[0]), a)
		wantStoredOnce(t, d.Read(t, names[1]), b)
		for _, name := range names {
			d.Delete(t, name)
			d.Declare(t, name)
		}
	}
	wantStoredOnce(t, d.Read(t, steady), toSteady...)
}

func (d destination) wholeBrokerDown(t *testing.T) {
	first, second, f, g := d.gagged(t, 2*time.Second)
	msgs := addressed("a1", first, "a2", second, "b1", second)
	g.on(t)
	wantVerdicts(t, flush(t.Context(), f, msgs), "UUU")
	g.Stop()
	wantVerdicts(t, flush(t.Context(), f, msgs), "UUU")

	g.off(t)
	check(t, g.Start())
	deliverTheRest(t, f, msgs)
	wantStored(t, d.Read(t, first), "w1", "a1")
	wantStored(t, d.Read(t, second), "x1", "a2", "b1")
}

// All the tenants use the key "a". One has a bad message, and one has no place yet.
func (d destination) patternOfTenants(t *testing.T) {
	down, repair := d.missing(t)
	well, bad := declared(t, d), declared(t, d)
	o := newOutbox(t, nil, 1)
	o.addTo(t, "tenant.bad", addressed("a1", "!permanent", "a2", bad))
	o.addTo(t, "tenant.down", addressed("a1", down, "a2", down))
	o.addTo(t, "tenant.well", addressed("a1", well, "a2", well, "a3", well))

	f := d.route(t, d.Addr(), patience)
	ctx, cancel := context.WithCancel(t.Context())
	var subscriber sync.WaitGroup
	defer subscriber.Wait()
	defer cancel()
	subscriber.Go(func() { _ = o.SubscribePattern(ctx, "tenant.*", f, pgoutbox.WithPollInterval(20*time.Millisecond)) })
	wantDrained := func(topic string, dead int64) {
		pgtest.Eventually(t, topic+" to drain", func() bool { return must(o.CountPending(t.Context(), topic))(t) == 0 })
		if got := must(o.CountDead(t.Context(), pgoutbox.DeadFilter{Topic: topic}))(t); got != dead {
			t.Errorf("%s has %d dead letters, want %d", topic, got, dead)
		}
	}
	wantDrained("tenant.well", 0)
	wantDrained("tenant.bad", 1)
	repair()
	wantDrained("tenant.down", 0)
	wantStoredOnce(t, d.Read(t, well), "a1", "a2", "a3")
	wantStoredOnce(t, d.Read(t, bad), "a2")
	wantStored(t, d.Read(t, down), "a1", "a2")
}

// mixedTopics is for New too. The second topic's messages are copies of the first's events.
func (d destination) mixedTopics(t *testing.T) {
	if d.route == nil {
		t.Skip("only the brokers send a batch in rounds")
	}
	name, f := d.open(t)
	msgs := messages("a1", "a2", "a3")
	msgs = append(msgs, replays(msgs)...)
	for _, msg := range msgs[3:] {
		msg.Topic = billing
	}
	want, stored := "......", []string{"a1", "a2", "a3"}
	if !d.hasNoLimit {
		msgs[1].Payload = randomBytes(brokers.MaxMessageSize + 1)
		want, stored = ".Pe...", stored[:1]
	}
	wantVerdicts(t, flush(t.Context(), f, msgs), want)
	records := d.Read(t, name)
	wantStored(t, ofTopic(records, topic), stored...)
	wantStored(t, ofTopic(records, billing), "a1", "a2", "a3")
}
