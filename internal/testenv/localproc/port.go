package localproc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"
)

// Below the range that kernels give to outgoing connections, so a server that restarts finds its port still free.
const firstPort, lastPort = 16000, 32000

var handedOut sync.Map

// FreePort returns a loopback port that nothing listens on, and never the same one twice.
func FreePort() (int, error) {
	var err error
	for range 100 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", Addr(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

// Addr returns the loopback address of port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Listening reports whether the loopback port accepts connections.
func Listening(port int) bool {
	conn, err := net.DialTimeout("tcp", Addr(port), time.Second)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}
