package dburl

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// number reads a parameter's value for set.
func number(set func(*draft, int)) func(*draft, string) error {
	return func(d *draft, value string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
		if err != nil {
			return errors.New("want a whole number, with no unit")
		}
		set(d, int(n))
		return nil
	}
}

func (d *draft) keepAlive(on int) {
	if on == 0 {
		d.dialer.KeepAlive, d.dialer.KeepAliveConfig.Enable = -1, false
	}
}

func (d *draft) keepAliveIdle(seconds int) {
	d.dialer.KeepAliveConfig.Idle = time.Duration(orSystemDefault(seconds)) * time.Second
}

func (d *draft) keepAliveInterval(seconds int) {
	d.dialer.KeepAliveConfig.Interval = time.Duration(orSystemDefault(seconds)) * time.Second
}

func (d *draft) keepAliveCount(probes int) { d.dialer.KeepAliveConfig.Count = orSystemDefault(probes) }

// orSystemDefault translates libpq's zero, which leaves the choice to the
// operating system. Go wants a negative number for that.
func orSystemDefault(n int) int {
	if n == 0 {
		return -1
	}
	return n
}
