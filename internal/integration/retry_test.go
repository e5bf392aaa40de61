package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// retryLater keeps a failed message waiting until the test calls retryNow.
var retryLater = pgoutbox.RetryPolicy{BaseDelay: never, MaxDelay: never}

func retryAtOnce(attempts int) pgoutbox.RetryPolicy {
	return pgoutbox.RetryPolicy{MaxAttempts: attempts, BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}
}

func (f *fixture) retryNow(key string) {
	f.t.Helper()
	n, err := f.RetryNow(f.ctx, topic, key)
	noError(f.t, err)
	equal(f.t, "something was waiting for a retry", n > 0, true)
}

// failBatchWith returns a flusher that fails any batch holding the payload, and records the others.
func failBatchWith(payload string, cause error, delivered *recorder) pgoutbox.FlusherFunc {
	return func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, payload) {
			return cause
		}
		return delivered.Flush(ctx, msgs)
	}
}

// nextDelay fails the message "bad" once more, and returns bounds on the delay it was given.
func (f *fixture) nextDelay(cause error) (atLeast, atMost time.Duration) {
	f.t.Helper()
	f.add(topic, plain("company")...)
	before := f.now()
	f.failOnce(topic, cause, "bad")
	after := f.now()
	waiting, err := f.Peek(f.ctx, pgoutbox.PeekFilter{Topic: topic})
	noError(f.t, err)
	equal(f.t, "waiting messages", len(waiting), 1)
	return waiting[0].DueAt.Sub(after), waiting[0].DueAt.Sub(before)
}

// checkDelay allows for jitter of a quarter, up to the default cap.
func (f *fixture) checkDelay(what string, want time.Duration) {
	f.t.Helper()
	if atLeast, atMost := f.nextDelay(errBoom); atMost < want || atLeast > min(want+want/4, 5*time.Minute) {
		f.t.Errorf("%s: a delay between %v and %v, want %v plus jitter", what, atLeast, atMost, want)
	}
}

func TestPoisonMessageIsSplitOutAndDeadLettered(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(3)))
	all := numbered("m", 100)
	f.add(topic, plain(all...)...)
	delivered := &recorder{}
	f.onFlush(topic, failBatchWith(all[4], errBoom, delivered))
	stop := f.subscribe(topic, pgoutbox.WithPollInterval(never))
	f.waitDrained()
	stop()

	sequence(t, "deliveries", delivered.payloads(), slices.Concat(all[:4], all[5:])...)
	for _, m := range delivered.messages() {
		equal(t, "attempts of an innocent message", m.Attempts, 0)
	}
	dead := f.dead(topic)
	sequence(t, "dead letters", deadPayloads(dead), all[4])
	equal(t, "attempts", dead[0].Attempts, 3)
	equal(t, "last error", dead[0].LastError, "boom")

	equal(t, "redriven", f.redrive(pgoutbox.DeadFilter{Topic: topic}), 1)
	sequence(t, "deliveries after the redrive", payloads(f.drain(topic)), all[4])
}

func TestPoisonAnywhereInABatchLetsTheRestThrough(t *testing.T) {
	for _, bad := range [][]int{{0}, {63}, {0, 1, 2}, {0, 32}, {0, 63}, {31, 32}} {
		t.Run(fmt.Sprint(bad), func(t *testing.T) {
			long.Cases(t, "[0]")
			f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 2, BaseDelay: tick, MaxDelay: tick}))
			all := numbered("m", 64)
			for _, i := range bad {
				all[i] = "bad"
			}
			f.add(topic, plain(all...)...)
			delivered := &recorder{}
			f.onFlush(topic, failBatchWith("bad", errBoom, delivered))
			f.subscribe(topic, pgoutbox.WithPollInterval(never))
			f.waitDrained()
			sameSet(t, "deliveries", delivered.payloads(), slices.DeleteFunc(all, func(p string) bool { return p == "bad" })...)
			equal(t, "dead letters", len(f.dead(topic)), len(bad))
		})
	}
}

func TestSplittingKeepsKeyOrder(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	msgs := spread(3, 10)
	f.add(topic, msgs...)
	bad := msgs[10]
	delivered := &recorder{}
	f.onFlush(topic, failBatchWith(string(bad.Payload), errBoom, delivered))
	f.subscribe(topic)
	delivered.wait(t, 23)
	pgtest.Eventually(t, "only the failed key to be left", func() bool { return f.pending() == 7 })

	f.AddFlusher(topic, delivered)
	f.retryNow(bad.Key)
	f.waitDrained()
	equal(t, "deliveries", len(delivered.messages()), 30)
	inKeyOrder(t, delivered.messages())
}

func TestPermanentSplitsABatchWithoutAPolicy(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a", "b", "bad", "c", "d")...)
	f.onFlush(topic, failBatchWith("bad", fmt.Errorf("sending: %w", pgoutbox.Permanent(errBoom)), &recorder{}))
	msgs, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "delivered", payloads(msgs), "a", "b", "c", "d")
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "bad")
}

func TestPermanentFailuresAreNotTakenForAnOutage(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, plain("a", "b", "c")...)
	f.failOnce(topic, pgoutbox.Permanent(errBoom), "a", "b", "c")
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "a", "b", "c")
}

func TestPanickingAndHangingMessagesAreDeadLettered(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
	f.add(topic, plain("a", "panics", "b", "hangs", "c")...)
	delivered := &recorder{}
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "panics") {
			return panickingFlusher(ctx, msgs)
		}
		if holds(msgs, "hangs") {
			<-ctx.Done()
			return ctx.Err()
		}
		return delivered.Flush(ctx, msgs)
	})
	f.subscribe(topic, pgoutbox.WithProcessOpts(pgoutbox.WithFlushTimeout(lull)))
	f.waitDrained()
	sameSet(t, "deliveries", delivered.payloads(), "a", "b", "c")
	sameSet(t, "dead letters", deadPayloads(f.dead(topic)), "panics", "hangs")
}

func TestFailuresWithoutAPolicyUseTheZeroPolicy(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("bad")...)
	for attempt := range 9 {
		f.checkDelay(fmt.Sprint("attempt ", attempt+1), min(time.Second<<attempt, 5*time.Minute))
		_, err := f.RetryNow(f.ctx, topic, "")
		noError(t, err)
	}
	f.failOnce(topic, errBoom, "bad")
	equal(t, "attempts", f.dead(topic)[0].Attempts, 10)
}

func TestDelayStaysAtTheCapForever(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1}))
	f.add(topic, plain("bad")...)
	f.nextDelay(errBoom)
	for _, attempt := range []int{63, 64, 65, 100_000} {
		f.exec("UPDATE {schema}.waiting SET attempts = $1", attempt-1)
		_, err := f.RetryNow(f.ctx, topic, "")
		noError(t, err)
		f.checkDelay(fmt.Sprint("attempt ", attempt), 5*time.Minute)
	}
}

func TestDelaysHaveJitter(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: never, MaxDelay: 2 * never}))
	bad := numbered("m", 50)
	f.add(topic, plain(append(bad, "ok")...)...)
	f.failOnce(topic, errBoom, bad...)
	waiting, err := f.Peek(f.ctx, pgoutbox.PeekFilter{Topic: topic})
	noError(t, err)
	slices.SortFunc(waiting, func(a, b *pgoutbox.PendingMessage) int { return a.DueAt.Compare(b.DueAt) })
	if width := waiting[49].DueAt.Sub(waiting[0].DueAt); width < never/100 {
		t.Errorf("50 retries are due within %v", width)
	}
}

func TestRetryAfterOverridesTheCap(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(5)))
	f.add(topic, plain("bad")...)
	if _, atMost := f.nextDelay(pgoutbox.RetryAfter(errBoom, never)); atMost < never {
		t.Errorf("a delay of at most %v, want %v", atMost, never)
	}
}

func TestTopicPolicyBeatsTheClients(t *testing.T) {
	f := setup(t, pgoutbox.WithTopicRetry(topic, retryAtOnce(1)), pgoutbox.WithRetry(retryLater))
	for name, dead := range map[string]int{topic: 1, "other": 0} {
		f.add(name, plain("ok", "bad")...)
		f.failOnce(name, errBoom, "bad")
		equal(t, "dead letters of "+name, len(f.dead(name)), dead)
	}
}

func TestRetryArrivesWithoutPollingAndKeepsItsIdentity(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: 5 * tick, MaxDelay: 5 * tick}))
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("flaky"), Key: "k", Headers: map[string]string{"h": "v"}})
	seen := &recorder{}
	f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		seen.note(new(*m))
		if m.Attempts < 2 {
			return errBoom
		}
		return nil
	}))
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	f.waitDrained()

	tries := seen.messages()
	equal(t, "tries", len(tries), 3)
	for i, m := range tries {
		equal(t, "attempts", m.Attempts, i)
		m.Attempts = 0
		equal(t, "message", fmt.Sprint(*m), fmt.Sprint(*tries[0]))
	}
}

func TestErrorTextIsCleanedAndCut(t *testing.T) {
	f := setup(t)
	texts := []string{"a\x00b", "a\xffb", strings.Repeat("é", 500_000), "a" + strings.Repeat("€", 350_000), "aa" + strings.Repeat("€", 350_000), ""}
	for i, text := range texts {
		f.add(topic, plain("bad")...)
		f.failOnce(topic, pgoutbox.Permanent(errors.New(text)), "bad")
		stored := f.dead(topic)[i].LastError
		equal(t, "valid UTF-8", utf8.ValidString(stored), true)
		if len(text) > 1000 {
			equal(t, "cut", len(stored) <= 64<<10, true)
			equal(t, "the start is kept", strings.HasPrefix(stored, text[:100]), true)
			equal(t, "a character was cut in two", strings.ContainsRune(stored, utf8.RuneError), false)
		} else if text != "" {
			equal(t, "the text around the bad byte is kept", strings.HasPrefix(stored, "a") && strings.HasSuffix(stored, "b"), true)
		}
	}
}

func TestFailuresMayBeWrappedButNotJoined(t *testing.T) {
	f := setup(t)
	var none pgoutbox.Failures
	noError(t, none.Err())
	noError(t, errors.Join(pgoutbox.Permanent(nil), pgoutbox.Unavailable(nil), pgoutbox.RetryAfter(nil, time.Second)))

	f.add(topic, plain("ok", "bad")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		return errors.Join(failNamed(errBoom, "bad")(ctx, msgs), errors.New("and the connection broke"))
	})
	msgs, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	equal(t, "delivered beside a joined error", len(msgs), 0)

	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		return fmt.Errorf("sending: %w", failNamed(errBoom, "bad")(ctx, msgs))
	})
	msgs, err = f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "delivered beside a wrapped error", payloads(msgs), "ok")
}

func TestFailuresThatNameAStrangerLoseNothing(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	var calls atomic.Int32
	f.onFlush(topic, func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		calls.Add(1)
		var failures pgoutbox.Failures
		failures.Add(&pgoutbox.Message{}, pgoutbox.Permanent(&net.OpError{Op: "write", Err: errBoom}))
		return failures.Err()
	})
	_, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "not in the batch", "boom")
	equal(t, "errors.As finds the cause", errors.As(err, new(*net.OpError)), true)
	equal(t, "flushes", calls.Load(), 1)
	equal(t, "pending", f.pending(), 1)
}
