package integration

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// stall stops all of a pool's connections, in both directions, once one of them is
// part of the way through a large result. To the server that is a stopped process.
type stall struct {
	begin        func()
	begun, ended <-chan struct{}
}

func newStall(t *testing.T) *stall {
	begun := make(chan struct{})
	return &stall{begin: sync.OnceFunc(func() { close(begun) }), begun: begun, ended: t.Context().Done()}
}

func (s *stall) tune(c *pgxpool.Config) {
	dial := c.ConnConfig.DialFunc
	c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			err = tcp.SetReadBuffer(128 << 10) // Or the kernel might take in the whole batch.
		}
		return &stallingConn{Conn: conn, stall: s}, err
	}
}

func (s *stall) wait() {
	select {
	case <-s.begun:
		<-s.ended
	default:
	}
}

type stallingConn struct {
	net.Conn
	stall *stall
	read  atomic.Int64
}

func (c *stallingConn) Read(p []byte) (int, error) {
	c.stall.wait()
	n, err := c.Conn.Read(p)
	if c.read.Add(int64(n)) > 256<<10 {
		c.stall.begin()
	}
	return n, err
}

func (c *stallingConn) Write(p []byte) (int, error) {
	c.stall.wait()
	return c.Conn.Write(p)
}

// The server is blocked in a write, so the transaction is not idle, and no timeout of the server's ends it.
func TestConsumerStoppedWhileReadingABatchLosesItWhenItsSessionLapses(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"keyed": "k", "unkeyed": ""} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			const count = 125
			f.clone(f.add(topic, keyed(key, strings.Repeat("x", 64<<10))...)[0], count-1)

			stall := newStall(t)
			stopped := f.withPool(stall.tune, runtimeParam("application_name", f.schema)).start(pgoutbox.WithLeaseDuration(2 * time.Second))
			stopped.record(topic)
			stopped.subscribe(topic)
			await(t, "the consumer to stop", stall.begun)
			pgtest.Eventually(t, "the server to block in a write", func() bool {
				return scalar[bool](f, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1::name AND wait_event = 'ClientWrite')", f.schema)
			})

			flusher := f.record(topic)
			f.subscribe(topic)
			f.waitDrained()
			equal(t, "deliveries", len(flusher.messages()), count)
		})
	}
}

func TestSlowFlushOfALiveConsumerIsLeftAlone(t *testing.T) {
	f := setup(t)
	f.add(topic, oneKey("a", "b")...)
	flush := f.gate(topic)
	done := f.goProcess(topic)
	await(t, "the flush", flush.entered)

	other := f.start(oftenMaintained)
	other.AddFlusher(topic, flush)
	other.subscribe(topic)
	quiet(t, "second flush", flush.entered)
	flush.open()
	noError(t, await(t, "the pass", done))
	equal(t, "pending", f.pending(), 0)
}
