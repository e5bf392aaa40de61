package nats

import (
	"math"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// publishers holds the flusher's own JetStream publisher. The user's may keep an
// unanswered publish for ever, and stall once it has enough of them.
type publishers struct {
	conn    *natsgo.Conn
	timeout time.Duration

	mu      sync.Mutex
	current jetstream.Publisher
}

func newPublishers(conn *natsgo.Conn, timeout time.Duration) (p *publishers, err error) {
	p = &publishers{conn: conn, timeout: timeout}
	p.current, err = p.open()
	return p, err
}

func (p *publishers) open() (jetstream.Publisher, error) {
	return jetstream.New(p.conn, jetstream.WithPublishAsyncTimeout(p.timeout), jetstream.WithPublishAsyncMaxPending(math.MaxInt32))
}

func (p *publishers) get() jetstream.Publisher {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// retire replaces a publisher that has left a message unanswered. The server may have
// refused its subscription to the answers, and does not restore that once the user is
// allowed one. Other flushes may still be waiting on it, so it is cleaned up only after
// their timeout.
func (p *publishers) retire(old jetstream.Publisher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != old {
		return
	}
	if next, err := p.open(); err == nil {
		p.current = next
		time.AfterFunc(p.timeout, old.CleanupPublisher)
	}
}
