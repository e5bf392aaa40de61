package integration

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// stop holds up the next goroutine that comes to it, once it is armed.
type stop struct {
	armed           atomic.Bool
	reached, resume chan struct{}
}

func newStop() *stop { return &stop{reached: make(chan struct{}), resume: make(chan struct{})} }

func (s *stop) pass(ctx context.Context) {
	if s.armed.CompareAndSwap(true, false) {
		close(s.reached)
		select {
		case <-s.resume:
		case <-ctx.Done():
		}
	}
}

// inPool puts the stop where a connection is borrowed. A pass has looked up its lease by then.
func (s *stop) inPool(ctx context.Context) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) {
		c.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
			s.pass(ctx)
			return true, nil
		}
	}
}

// beforeSending puts the stop ahead of a statement that contains text.
func (s *stop) beforeSending(ctx context.Context, text string) func(*pgxpool.Config) {
	return wrapping(func(conn net.Conn) net.Conn {
		return hookedConn{conn, func(sent []byte) {
			if bytes.Contains(sent, []byte(text)) {
				s.pass(ctx)
			}
		}}
	})
}

type hookedConn struct {
	net.Conn
	beforeWrite func([]byte)
}

func (c hookedConn) Write(p []byte) (int, error) {
	c.beforeWrite(p)
	return c.Conn.Write(p)
}
