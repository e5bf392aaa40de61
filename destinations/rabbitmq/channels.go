package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

const closeTimeout = 5 * time.Second

var errClosed = errors.New("the flusher is closed")

// channel is an AMQP channel in confirm mode, used by one round at a time.
type channel struct {
	*amqp.Channel
	frameSize int
	// returns has room for a whole round: the client drops what it cannot hand over.
	returns chan amqp.Return
	closes  chan *amqp.Error
}

// whyClosed returns the broker's reason for closing the channel, or nil if it gave none.
func (ch *channel) whyClosed(ctx context.Context) error {
	if !ch.IsClosed() {
		return nil
	}
	select {
	case cause := <-ch.closes:
		if cause != nil {
			return cause
		}
	case <-ctx.Done():
	}
	return nil
}

// channelPool lends out channels, and dials again when the connection is lost.
type channelPool struct {
	dial DialFunc
	// opening admits one opener. A blocked broker answers none, and the others
	// can then still give up.
	opening chan struct{}

	mu     sync.Mutex
	conn   *amqp.Connection
	idle   []*channel
	closed bool
}

func (p *channelPool) get(ctx context.Context) (*channel, error) {
	if ch := p.takeIdle(); ch != nil {
		return ch, nil
	}
	select {
	case p.opening <- struct{}{}:
		defer func() { <-p.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, fmt.Errorf("open a channel: %w", err)
	}
	if err := ch.Confirm(false); err != nil {
		_ = ch.Close()
		return nil, fmt.Errorf("turn on confirms: %w", err)
	}
	return &channel{
		Channel:   ch,
		frameSize: conn.Config.FrameSize,
		returns:   ch.NotifyReturn(make(chan amqp.Return, send.MaxRound)),
		closes:    ch.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

func (p *channelPool) takeIdle() *channel {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, (*channel).IsClosed)
	if len(p.idle) == 0 {
		return nil
	}
	ch := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return ch
}

// put takes back a channel that has no answer outstanding.
func (p *channelPool) put(ch *channel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, ch)
}

// ping makes a round trip that changes nothing. A broker that has blocked the
// connection, for lack of memory or disk, does not answer it.
func (p *channelPool) ping(ctx context.Context) error {
	ch, err := p.get(ctx)
	if err != nil {
		return err
	}
	defer p.put(ch)
	return ch.Qos(0, 0, false)
}

func (p *channelPool) connect(ctx context.Context) (*amqp.Connection, error) {
	p.mu.Lock()
	current, closed := p.conn, p.closed
	p.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if current != nil && !current.IsClosed() {
		return current, nil
	}
	_ = hangUp(current) // it may be set to recover, and would then stay open unused

	conn, err := p.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	if conn == nil {
		return nil, errors.New("the dial function returned no connection")
	}
	p.mu.Lock()
	p.conn, closed = conn, p.closed
	p.mu.Unlock()
	if closed {
		_ = hangUp(conn)
		return nil, errClosed
	}
	return conn, nil
}

func (p *channelPool) close() error {
	p.mu.Lock()
	conn := p.conn
	p.conn, p.idle, p.closed = nil, nil, true
	p.mu.Unlock()
	return hangUp(conn)
}

func hangUp(conn *amqp.Connection) error {
	if conn == nil {
		return nil
	}
	if err := conn.CloseDeadline(time.Now().Add(closeTimeout)); err != nil && !errors.Is(err, amqp.ErrClosed) {
		return fmt.Errorf("rabbitmq: close the connection: %w", err)
	}
	return nil
}
