package dbwrap

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

// closeNotifier tells when its connection is closed.
type closeNotifier struct {
	net.Conn
	notify func()
}

func (c closeNotifier) Close() error {
	c.notify()
	return c.Conn.Close()
}

func TestClosingReachesATunnelThatIsStuckInAWrite(t *testing.T) {
	tunnel, unread := net.Pipe()
	t.Cleanup(func() { _ = unread.Close() })
	closed := make(chan struct{})
	conn, err := withDeadlines(func(context.Context, string, string) (net.Conn, error) {
		return closeNotifier{tunnel, sync.OnceFunc(func() { close(closed) })}, nil
	})(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Write([]byte("never read")); err != nil {
		t.Fatal(err)
	}
	if err := conn.Close(); err != nil {
		t.Fatal(err)
	}
	select {
	case <-closed:
	case <-time.After(30 * time.Second):
		t.Fatal("the tunnel is still open")
	}
}
