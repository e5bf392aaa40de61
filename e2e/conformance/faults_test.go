package conformance_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// gag is a proxy that can swallow what the broker says.
type gag struct{ *toxiproxy.Proxy }

func newGag(t *testing.T, upstream string) gag {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	g := gag{toxiproxy.NewProxy(server, "broker", "127.0.0.1:0", upstream)}
	check(t, g.Start())
	t.Cleanup(g.Stop)
	return g
}

func (g gag) on(t *testing.T) {
	must(g.Toxics.AddToxicJson(strings.NewReader(`{"name": "gag", "type": "timeout", "stream": "downstream"}`)))(t)
}

// off also closes the connections, which have lost data.
func (g gag) off(t *testing.T) { check(t, g.Toxics.RemoveToxic(context.Background(), "gag")) }

// With no answer from the broker, what it stores is what was sent without waiting.
func (d destination) pipelining(t *testing.T) {
	name, g := newName(), newGag(t, d.Addr())
	d.Declare(t, name)
	f := d.connect(t, g.Listen, name, patience)
	deliver(t, f, messages("w1", "w2"))

	g.on(t)
	defer g.off(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answers := make(chan []error)
	go func() { answers <- flush(ctx, f, messages("a1", "a2", "a3", "b1", "c1")) }()
	want := []string{"w1", "w2", "a1", "b1", "c1"}
	if d.pipelinesKey {
		want = append(want, "a2", "a3")
	}
	pgtest.Eventually(t, "the messages to be stored", func() bool { return len(d.Read(t, name)) >= len(want) })
	cancel()
	wantVerdicts(t, <-answers, "UUUUU")
	wantStored(t, d.Read(t, name), want...)
}

// stays checks that a batch is refused and kept, and arrives after repair.
func stays(t *testing.T, o outbox, repair func()) []string {
	t.Helper()
	batch := []string{"a1", "a2", "b1"}
	o.add(t, messages(batch...))
	delivered, err := o.ProcessMessages(t.Context(), topic)
	if pending := o.pending(t); err == nil || len(delivered) > 0 || pending != 3 {
		t.Fatalf("%d delivered, %d pending, error %v; want all three kept", len(delivered), pending, err)
	}
	t.Log(err)
	repair()
	o.drain(t)
	return batch
}

func (d destination) withheldAck(t *testing.T) {
	name, g := newName(), newGag(t, d.Addr())
	d.Declare(t, name)
	o := newOutbox(t, d.connect(t, g.Listen, name, time.Second), -1)
	o.add(t, messages("w1", "w2"))
	o.drain(t)

	g.on(t)
	batch := stays(t, o, func() { g.off(t) })
	wantStored(t, d.Read(t, name), append(batch, "w1", "w2")...)
}

func (d destination) noRoute(t *testing.T) {
	name, repair := d.missing(t)
	batch := stays(t, newOutbox(t, d.connect(t, d.Addr(), name, patience), -1), repair)
	wantStored(t, d.Read(t, name), batch...)
}

func (d destination) madeAgain(t *testing.T) {
	name, f := d.open(t)
	o := newOutbox(t, f, -1)
	keys := strings.Split("abcdefgh", "")
	all := labels(120, keys...)
	for batch := range slices.Chunk(all, 40) {
		o.add(t, messages(batch...))
		o.drainConcurrently(t, topic)
		wantStoredOnce(t, d.Read(t, name), batch...)
		d.Delete(t, name)
		d.Declare(t, name)
	}
}

func (d destination) restart(t *testing.T) {
	name := newName()
	d.Declare(t, name)
	f := d.connect(t, d.Addr(), name, 2*time.Second)

	// The broker is stopped from the side, while flushes keep coming.
	var (
		sent            atomic.Int64
		midway, refused = make(chan struct{}), make(chan error, 1)
		reachMidway     = sync.OnceFunc(func() { close(midway) })
		stopped         atomic.Bool
	)
	o := newOutbox(t, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if sent.Add(int64(len(msgs))) > 60 {
			reachMidway()
		}
		down := stopped.Load()
		err := f.Flush(ctx, msgs)
		if down {
			select {
			case refused <- err:
			default:
			}
		}
		return err
	}), 3)
	all := labels(300, "a", "b", "c", "d", "e")
	o.add(t, messages(all[:250]...))

	ctx, cancel := context.WithCancel(t.Context())
	var subscriber sync.WaitGroup
	defer subscriber.Wait()
	defer cancel()
	subscriber.Go(func() {
		_ = o.Subscribe(ctx, topic, pgoutbox.WithConcurrency(2), pgoutbox.WithPollInterval(50*time.Millisecond),
			pgoutbox.WithProcessOpts(pgoutbox.WithBatchSize(20)))
	})

	<-midway
	d.Stop()
	stopped.Store(true)
	o.add(t, messages(all[250:]...))
	err := <-refused
	failed, partial := verdict.Failed(err)
	if !partial {
		failed = map[int64]error{0: err}
	}
	for _, err := range failed {
		if !verdict.Of(err).Unavailable {
			t.Fatalf("with the broker down: %v, want an Unavailable error", err)
		}
	}

	d.Start(t)
	pgtest.Eventually(t, "the topic to drain", func() bool { return o.pending(t) == 0 })
	wantStored(t, d.Read(t, name), all...)
}
