package dburl_test

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSocketParametersReachTheSocket(t *testing.T) {
	isolate(t)
	for _, c := range []struct {
		give                string
		level, option, want int
	}{
		{"keepalives=0", unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0},
		{"keepalives=1", unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{"keepalives_idle=31", unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 31},
		{"keepalives_interval=7", unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 7},
		{"keepalives_count=4", unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 4},
		{"tcp_user_timeout=61000", unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 61000},
	} {
		t.Run(c.give, func(t *testing.T) {
			conn, err := connect(t, pgtest.URL(t)+"&"+c.give)
			must(t, err)
			socket, err := conn.PgConn().Conn().(*net.TCPConn).SyscallConn()
			must(t, err)
			var got int
			must(t, socket.Control(func(fd uintptr) { got, err = unix.GetsockoptInt(int(fd), c.level, c.option) }))
			if err != nil || got != c.want {
				t.Errorf("the socket has %d, want %d: %v", got, c.want, err)
			}
		})
	}
}
