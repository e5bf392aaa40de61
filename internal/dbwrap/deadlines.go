package dbwrap

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// hasDeadlines reports whether a deadline is sure to interrupt a read. A connection from
// the user's own dialer, such as an SSH tunnel, may refuse deadlines or ignore them.
func hasDeadlines(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	switch conn.(type) {
	case syscall.Conn, piped:
		return true
	default:
		return false
	}
}

// withDeadlines makes sure that dial's connections have deadlines. pgx needs them to end
// a wait, and a listener's would otherwise never end.
func withDeadlines(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil || hasDeadlines(conn) {
			return conn, err
		}
		near, far := net.Pipe()
		go copyAndClose(far, conn)
		go copyAndClose(conn, far)
		return piped{near, conn}, nil
	}
}

// piped is the near end of a pipe, whose far end is copied to and from a dialed connection.
type piped struct {
	net.Conn
	dialed net.Conn
}

// RemoteAddr is where pgx sends a request to cancel a statement.
func (p piped) RemoteAddr() net.Addr { return p.dialed.RemoteAddr() }

// Close gives what was last written a second to go out. The copy then closes the dialed
// connection by itself, unless it is stuck in a write.
func (p piped) Close() error {
	time.AfterFunc(time.Second, func() { _ = p.dialed.Close() })
	return p.Conn.Close()
}

// copyAndClose passes on the end of a connection too. Its reader has no use for the cause.
func copyAndClose(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
