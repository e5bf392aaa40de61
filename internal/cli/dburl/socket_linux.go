package dburl

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// userTimeout limits how long sent data may go unacknowledged before the connection is given up.
func (d *draft) userTimeout(milliseconds int) {
	d.dialer.Control = func(network, _ string, socket syscall.RawConn) error {
		if network == "unix" {
			return nil
		}
		var refusal error
		err := socket.Control(func(fd uintptr) {
			refusal = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, max(milliseconds, 0))
		})
		return errors.Join(err, os.NewSyscallError("set tcp_user_timeout", refusal))
	}
}
