package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// requestsPerEndpoint is the default of webhook.WithEndpointConcurrency.
const requestsPerEndpoint = 8

// customerHost serves a path for each customer. One that is named by a status answers with
// that, and asks for an hour's rest. "slow" answers once it is released, and the others at once.
type customerHost struct {
	*httptest.Server
	release func()

	mu       sync.Mutex
	requests map[string]int
	accepted map[string][]brokers.Record
}

func startCustomerHost(t *testing.T) *customerHost {
	released, release := context.WithCancel(t.Context())
	h := &customerHost{release: release, requests: map[string]int{}, accepted: map[string][]brokers.Record{}}
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		customer := r.URL.Path[1:]
		payload, _ := io.ReadAll(r.Body)
		h.mu.Lock()
		h.requests[customer]++
		h.mu.Unlock()
		if status, err := strconv.Atoi(customer); err == nil {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(status)
			return
		}
		if customer == "slow" {
			<-released.Done()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.accepted[customer] = append(h.accepted[customer], brokers.Record{Payload: payload})
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *customerHost) seen(customer string) (requests int, accepted []brokers.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.requests[customer], slices.Clone(h.accepted[customer])
}

// brokenEndpoints returns customers that no request reaches.
func brokenEndpoints(t *testing.T, host *customerHost) map[string]webhook.Endpoint {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	t.Cleanup(untrusted.Close)
	// The near end of a connection is a port of this test's own, on which nothing listens.
	conn := must(net.Dial("tcp", host.Listener.Addr().String()))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return map[string]webhook.Endpoint{
		"refusing":   {URL: "http://" + conn.LocalAddr().String()},
		"untrusted":  {URL: untrusted.URL},
		"bad-url":    {URL: "not a URL"},
		"bad-secret": {URL: host.URL, Secrets: []string{"short"}},
	}
}

// tenancy is a way to lay customers out on topics and keys.
type tenancy struct {
	topicEach bool
	keysEach  int // 0 for messages with no key
}

func (l tenancy) topicOf(customer string) string {
	if l.topicEach {
		return "customer." + customer
	}
	return topic
}

// add gives a customer the messages numbered from first on, and returns their labels: see [messages].
func (l tenancy) add(t *testing.T, o outbox, customer string, first, n int) (added []string) {
	var msgs []pgoutbox.MessageOpts
	for i := first; i < first+n; i++ {
		// With no key there is no order to check, so then no two labels start alike.
		msg := pgoutbox.MessageOpts{Headers: map[string]string{"customer": customer}, Payload: fmt.Appendf(nil, "%d/", i)}
		if l.keysEach > 0 {
			msg.Key = fmt.Sprintf("%s/%d/", customer, i%l.keysEach)
			msg.Payload = fmt.Append(nil, msg.Key, i)
		}
		msgs, added = append(msgs, msg), append(added, string(msg.Payload))
	}
	check(t, pgx.BeginFunc(t.Context(), o.pool, func(tx pgx.Tx) error { return o.AddMessages(t.Context(), tx, l.topicOf(customer), msgs) }))
	return added
}

// subscribe delivers until the outbox is closed, and fails the test if f ever reports an outage.
func (l tenancy) subscribe(t *testing.T, f pgoutbox.Flusher) outbox {
	watched := pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		err := f.Flush(ctx, msgs)
		failed, _ := verdict.Failed(err)
		for _, cause := range failed {
			if verdict.Of(cause).Unavailable {
				t.Errorf("an outage: %v", cause)
			}
		}
		return err
	})
	var subscriber sync.WaitGroup
	t.Cleanup(subscriber.Wait)
	o := newOutbox(t, watched, 2)
	subscriber.Go(func() {
		var err error
		opts := []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(20 * time.Millisecond), pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(100))}
		if l.topicEach {
			err = o.SubscribePattern(context.Background(), "customer.*", watched, opts...)
		} else {
			err = o.Subscribe(context.Background(), topic, opts...)
		}
		if !errors.Is(err, pgoutbox.ErrClosed) {
			t.Errorf("the subscription ended with %v", err)
		}
	})
	return o
}

func TestWebhookEndpointsAreKeptApart(t *testing.T) {
	t.Parallel()
	// No request of the slow customer may time out, and so make room, while the test waits.
	patient := webhook.WithTimeout(2 * patience)
	for name, layout := range map[string]tenancy{
		"a key each":               {keysEach: 1},
		"many keys each":           {keysEach: 280},
		"no keys":                  {},
		"a topic each":             {topicEach: true, keysEach: 1},
		"a topic and keys each":    {topicEach: true, keysEach: 280},
		"a topic each and no keys": {topicEach: true},
	} {
		t.Run("customers with "+name, func(t *testing.T) {
			long.Cases(t, "customers with a key each")
			t.Parallel()
			host := startCustomerHost(t)
			broken := brokenEndpoints(t, host)
			f := must(webhook.NewPerCustomer(func(_ context.Context, msg *pgoutbox.Message) (webhook.Endpoint, error) {
				if endpoint, ok := broken[msg.Headers["customer"]]; ok {
					return endpoint, nil
				}
				return webhook.Endpoint{URL: host.URL + "/" + msg.Headers["customer"]}, nil
			}, onLoopback, patient))(t)
			layout.keptApart(t, host, f, "refusing", "untrusted", "bad-url", "bad-secret")
		})
		t.Run("paths with "+name, func(t *testing.T) {
			long.Cases(t, "paths with a topic each")
			t.Parallel()
			host := startCustomerHost(t)
			layout.keptApart(t, host, must(webhook.NewRouted(host.Client(), host.URL, func(msg *pgoutbox.Message) (string, error) {
				return msg.Headers["customer"], nil
			}, webhook.WithDetachAfter(100*time.Millisecond), patient))(t))
		})
	}
}

// keptApart puts the messages of customers in trouble ahead of those of healthy ones.
func (l tenancy) keptApart(t *testing.T, host *customerHost, f pgoutbox.Flusher, broken ...string) {
	o := l.subscribe(t, f)
	sent := map[string][]string{}
	arrive := func(customer string) {
		t.Helper()
		var accepted []brokers.Record
		pgtest.Eventually(t, "the messages of "+customer, func() bool {
			_, accepted = host.seen(customer)
			return len(accepted) >= len(sent[customer])
		})
		wantStoredOnce(t, accepted, sent[customer]...)
	}

	// The slow one has more messages than a batch holds, and than the flusher has concurrency.
	sent["slow"] = l.add(t, o, "slow", 0, 300)
	resting := []string{"401", "410", "429", "503"}
	for _, customer := range slices.Concat(resting, broken) {
		l.add(t, o, customer, 0, 30)
	}
	for round := range 3 {
		for _, customer := range []string{"ann", "bob"} {
			sent[customer] = append(sent[customer], l.add(t, o, customer, 40*round, 40)...)
		}
		arrive("ann")
		arrive("bob")
	}

	for _, customer := range append(resting, "slow") {
		var requests int
		pgtest.Eventually(t, "a request for "+customer, func() bool {
			requests, _ = host.seen(customer)
			return requests > 0
		})
		if requests > requestsPerEndpoint {
			t.Errorf("%s got %d requests", customer, requests)
		}
	}
	host.release()
	arrive("slow")

	// Only an endpoint that cannot be used costs attempts. The others' messages are all still there.
	for _, customer := range slices.Concat(resting, broken) {
		if strings.HasPrefix(customer, "bad-") {
			pgtest.Eventually(t, "a dead letter of "+customer, func() bool {
				dead := must(o.ListDead(t.Context(), pgoutbox.DeadFilter{Topic: l.topicOf(customer)}))(t)
				return slices.ContainsFunc(dead, func(msg *pgoutbox.DeadMessage) bool { return msg.Headers["customer"] == customer })
			})
			continue
		}
		uncharged := 0
		for _, msg := range must(o.Peek(t.Context(), pgoutbox.PeekFilter{Topic: l.topicOf(customer), Limit: 1000}))(t) {
			if msg.Headers["customer"] == customer && msg.Attempts == 0 {
				uncharged++
			}
		}
		if uncharged != 30 {
			t.Errorf("%s has %d messages waiting with all their attempts, want 30", customer, uncharged)
		}
	}
}
