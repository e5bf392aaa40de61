package upgrade

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// These tests each leave an old consumer with rows that only a new feature makes.

const topic = "orders"

// mixed is a site that a new client has migrated, with a destination for an old consumer of one topic.
type mixed struct {
	*site
	client *pgoutbox.Client

	mu       sync.Mutex
	received []string
}

func newMixed(t *testing.T) *mixed {
	t.Helper()
	t.Parallel()
	s := newSite(t, buildRelease(t), pgtest.Database(t))
	return &mixed{site: s, client: s.newClient(s.pool)}
}

func (m *mixed) startOldConsumer() {
	m.t.Helper()
	destination := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.received = append(m.received, string(payload))
	}))
	m.t.Cleanup(destination.Close)
	m.startOldService(destination.URL, topic)
}

func (m *mixed) add(payload string, msg pgoutbox.MessageOpts) {
	m.t.Helper()
	msg.Payload = []byte(payload)
	m.must(clientProducer(newService, m.client, m.client).commit(m.t.Context(), transaction{topic: {msg}}))
}

func (m *mixed) awaitCount(what string, want int, sql string) {
	m.t.Helper()
	pgtest.Eventually(m.t, what, func() bool { return m.count(sql) == want })
}

// expectReceived waits until this many messages are left, and compares what the old consumer has sent.
func (m *mixed) expectReceived(left int, want ...string) {
	m.t.Helper()
	m.awaitCount("the old consumer", left,
		"SELECT CASE WHEN EXISTS (SELECT FROM outbox.messages) THEN -1 ELSE count(*) END FROM outbox.waiting")
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.received, want) {
		m.t.Fatalf("the old consumer sent %q, want %q", m.received, want)
	}
}

// expectKeyHeld is for when the message "first" of the key "a" is waiting. An old
// consumer must put that key's next message behind it, and go on with other keys.
func (m *mixed) expectKeyHeld() {
	m.t.Helper()
	m.add("second", pgoutbox.MessageOpts{Key: "a"})
	m.add("other", pgoutbox.MessageOpts{Key: "b"})
	m.startOldConsumer()
	m.expectReceived(2, "other")
}

func TestOldConsumerKeepsASnoozedKeyWaiting(t *testing.T) {
	m := newMixed(t)
	m.add("first", pgoutbox.MessageOpts{Key: "a"})
	m.client.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		return pgoutbox.Snooze(errors.New("later"), time.Hour)
	}))
	stop := m.subscribe(func(ctx context.Context, opts ...pgoutbox.SubscribeOpt) error {
		return m.client.Subscribe(ctx, topic, opts...)
	})
	m.awaitCount("the snooze", 1, "SELECT count(*) FROM outbox.holds")
	stop()

	m.expectKeyHeld()
	_, err := m.client.RetryNow(t.Context(), topic, "a")
	m.must(err)
	m.expectReceived(0, "other", "first", "second")
}

func TestOldConsumerWaitsForADetachedCall(t *testing.T) {
	m := newMixed(t)
	m.add("first", pgoutbox.MessageOpts{Key: "a"})
	answer, stop := make(chan struct{}), make(chan struct{})
	m.client.AddFlusher(topic, pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error {
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		return nil
	}, pgoutbox.WithEachConcurrency(4), pgoutbox.WithDetachAfter(time.Millisecond)))
	ended := make(chan error, 1)
	go func() { ended <- m.client.Subscribe(t.Context(), topic, pgoutbox.WithStop(stop)) }()
	m.awaitCount("the call to detach", 1, "SELECT count(*) FROM outbox.calls")
	close(stop) // The new client goes on with its call, and leaves all else to the old one.

	m.expectKeyHeld()
	close(answer)
	m.must(<-ended)
	m.expectReceived(0, "other", "second")
}

// The release cannot see that a call's consumer has died, so it repeats the call only once its time is up.
func TestOldConsumerRepeatsTheDetachedCallOfAKilledRelay(t *testing.T) {
	m := newMixed(t)
	m.add("first", pgoutbox.MessageOpts{Key: "a"})
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	t.Cleanup(silent.Close)
	relay := m.start(clitest.Build(t, "cmd/pgoutbox"), "relay", "--database-url", m.url, "--route", topic+"="+silent.URL,
		"--webhook-detach-after", "10ms", "--flush-timeout", "3s")
	m.awaitCount("the call to detach", 1, "SELECT count(*) FROM outbox.calls")
	relay.Signal(syscall.SIGKILL)
	relay.Wait()

	m.add("second", pgoutbox.MessageOpts{Key: "a"})
	m.startOldConsumer()
	m.expectReceived(0, "first", "second")
}

func TestOldConsumerSendsNoReplacedOrCancelledMessage(t *testing.T) {
	m := newMixed(t)
	cancel := func(replaceKey string) (found bool) {
		m.must(pgx.BeginFunc(t.Context(), m.pool, func(tx pgx.Tx) (err error) {
			found, err = m.client.Cancel(t.Context(), tx, topic, replaceKey)
			return err
		}))
		return found
	}
	m.startOldConsumer()
	m.add("replaced", pgoutbox.MessageOpts{ReplaceKey: "a", Delay: time.Hour})
	m.add("cancelled", pgoutbox.MessageOpts{ReplaceKey: "b", Delay: time.Hour})
	m.add("replacement", pgoutbox.MessageOpts{ReplaceKey: "a", Delay: time.Millisecond})
	if !cancel("b") {
		t.Error("Cancel did not find the waiting message")
	}
	m.expectReceived(0, "replacement")

	// The old consumer has left the replace key behind, pointing at a message that is gone.
	if cancel("a") {
		t.Error("Cancel found a message that the old consumer had delivered")
	}
	m.add("next", pgoutbox.MessageOpts{ReplaceKey: "a", Delay: time.Millisecond})
	m.expectReceived(0, "replacement", "next")
}
