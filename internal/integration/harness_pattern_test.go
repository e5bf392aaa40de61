package integration

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// tenants is the pattern of every test that needs only one.
const tenants = "tenant.*"

// subscribePattern is subscribe for a pattern.
func (f *fixture) subscribePattern(pattern string, flusher pgoutbox.Flusher, opts ...pgoutbox.SubscribeOpt) (stop func()) {
	return f.untilStopped(func(ctx context.Context, opts ...pgoutbox.SubscribeOpt) error {
		return f.SubscribePattern(ctx, pattern, flusher, opts...)
	}, opts)
}

// untilStopped runs a subscription until stop is called or the test ends. It polls every tick unless opts say otherwise.
func (f *fixture) untilStopped(subscribe func(context.Context, ...pgoutbox.SubscribeOpt) error, opts []pgoutbox.SubscribeOpt) (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	opts = append([]pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(tick)}, opts...)
	done := async(func() error { return subscribe(ctx, opts...) })
	stop = sync.OnceFunc(func() {
		cancel()
		// Not await: OnceFunc turns a Fatal into a panic, which would end every other test too.
		select {
		case err := <-done:
			if !errors.Is(err, context.Canceled) {
				f.t.Errorf("the subscription returned %v, want context.Canceled", err)
			}
		case <-time.After(patience):
			f.t.Error("timed out waiting for the subscription to return")
		}
	})
	f.t.Cleanup(stop)
	return stop
}

// addToMany commits one message, whose payload is text, to each of the topics prefix1 to prefixN.
func (f *fixture) addToMany(prefix string, n int, key, text string) {
	f.t.Helper()
	f.exec("SELECT {schema}.add_message($1::text || n, $2::text, key => $3::text, channel => NULL) FROM generate_series(1, $4::int) n", prefix, text, key, n)
}

// ofTopic returns the payloads of one topic's messages.
func ofTopic(msgs []*pgoutbox.Message, topic string) []string {
	return payloads(slices.DeleteFunc(slices.Clone(msgs), func(m *pgoutbox.Message) bool { return m.Topic != topic }))
}

// topicsOf returns the topics of msgs, sorted, each once.
func topicsOf(msgs []*pgoutbox.Message) (topics []string) {
	for _, m := range msgs {
		topics = append(topics, m.Topic)
	}
	return slices.Compact(slices.Sorted(slices.Values(topics)))
}
