package integration

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestEachMessageNeverResendsASuccess(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(0)))
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(2, 2))
	accepted := &recorder{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(20) == 0 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		accepted.note(&pgoutbox.Message{Key: r.Header.Get("Key"), Payload: body})
	}))
	t.Cleanup(server.Close)

	f.add(topic, spread(30, 10)...)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader(string(m.Payload)))
		if err != nil {
			return err
		}
		request.Header.Set("Key", m.Key)
		response, err := server.Client().Do(request)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("status %d", response.StatusCode)
		}
		return nil
	}, pgoutbox.WithEachConcurrency(4)))
	f.subscribe(topic)
	f.waitDrained()
	equal(t, "accepted", len(accepted.messages()), 300)
	inKeyOrder(t, accepted.messages())
}

func TestEachMessageStopsAKeyAtItsFirstFailure(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		for name, fail := range map[string]func() error{"error": func() error { return errBoom }, "panic": func() error { panic("boom") }} {
			t.Run(fmt.Sprint(name, concurrency), func(t *testing.T) {
				long.Cases(t, "error1")
				f := setup(t, pgoutbox.WithRetry(retryLater))
				f.add(topic, append(keyed("k", "k1", "bad", "k3"), plain("a", "bad", "c")...)...)
				called := &recorder{}
				f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
					called.note(m)
					if string(m.Payload) == "bad" {
						return fail()
					}
					return nil
				}, pgoutbox.WithEachConcurrency(concurrency)))
				msgs, err := f.ProcessMessages(f.ctx, topic)
				mentions(t, err, "boom")
				sameSet(t, "calls", called.payloads(), "k1", "bad", "a", "bad", "c")
				sameSet(t, "delivered", payloads(msgs), "k1", "a", "c")
				equal(t, "pending", f.pending(), 3)
			})
		}
	}
}

func TestEachMessageKeepsAnExclusiveTopicsOrder(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a", "bad", "c")...)
	called := &recorder{}
	f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
		called.note(m)
		if string(m.Payload) == "bad" {
			return errBoom
		}
		return nil
	}, pgoutbox.WithEachConcurrency(4)))
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "calls", called.payloads(), "a", "bad")
}

func TestEachMessageRunsKeysSideBySideUpToItsLimit(t *testing.T) {
	for limit, opts := range map[int][]pgoutbox.EachOpt{1: nil, 3: {pgoutbox.WithEachConcurrency(3)}} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			f := setup(t)
			f.add(topic, append(keyed("hot", "h1", "h2", "h3"), spread(5, 1)...)...)
			calls := f.gate(topic)
			f.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error {
				return calls.Flush(nil, []*pgoutbox.Message{m})
			}, opts...))
			done := f.goProcess(topic)
			keys := map[string]bool{}
			for range limit {
				keys[await(t, "a call beside the others", calls.entered)[0].Key] = true
			}
			equal(t, "keys under way", len(keys), limit)
			quiet(t, "extra call", calls.entered)
			calls.open()
			noError(t, await(t, "the pass", done))
		})
	}
}

func TestEachMessageStoppedMidwayKeepsWhatItSent(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(1)))
	f.add(topic, plain("a", "b", "c", "d")...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	sent := &recorder{}
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		sent.note(m)
		if string(m.Payload) == "b" {
			cancel()
		}
		return nil
	}))
	isError(t, f.Subscribe(ctx, topic), context.Canceled)

	next := f.start()
	next.AddFlusher(topic, sent)
	next.subscribe(topic)
	f.waitDrained()
	sequence(t, "sent", sent.payloads(), "a", "b", "c", "d")
}

func TestCancelledEachMessageKeepsTheWritesOfWhatItSent(t *testing.T) {
	f := setup(t)
	want := numbered("m", 10)
	f.add(topic, plain(want...)...)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var sent []string
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		err := f.AddFromContext(ctx, "audit", plain(string(m.Payload)))
		if sent = append(sent, string(m.Payload)); len(sent) == 5 {
			cancel()
		}
		return err
	}))
	isError(t, f.Subscribe(ctx, topic), context.Canceled)
	f.process(topic)
	sequence(t, "sent", sent, want...)
	f.record("audit")
	sequence(t, "written", payloads(f.drain("audit")), want...)
}
