package main_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

// screen is a command that runs on a pseudo-terminal.
type screen struct {
	*site
	keyboard *os.File
	output   *bufio.Reader
}

func (s *site) onTerminal(args ...string) screen {
	s.t.Helper()
	program := clitest.Build(s.t, "cmd/pgoutbox")
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	s.must(err)
	master := os.NewFile(uintptr(fd), "ptmx")
	s.t.Cleanup(func() { _ = master.Close() })
	s.must(master.SetDeadline(time.Now().Add(time.Minute)))
	s.must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	s.must(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.must(err)
	defer func() { _ = tty.Close() }()

	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.env(), tty, tty, tty
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true, Setctty: true}
	s.must(cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() })
	return screen{s, master, bufio.NewReader(master)}
}

func (s screen) expect(text string) {
	s.t.Helper()
	var seen strings.Builder
	for !strings.HasSuffix(seen.String(), text) {
		b, err := s.output.ReadByte()
		if err != nil {
			s.t.Fatalf("waiting for %q: %v, after %q", text, err, seen.String())
		}
		seen.WriteByte(b)
	}
}

func (s screen) press(keys string) {
	s.t.Helper()
	_, err := s.keyboard.WriteString(keys)
	s.must(err)
}

func TestOnATerminal(t *testing.T) {
	s := newSite(t)
	s.onTerminal("dead", "show", idArg(s.addDead("orders", "", "\x1b[2J")[0]), "--raw").expect("redirect them to a file")

	watch := s.onTerminal("stats", "--watch", "--interval=50ms")
	watch.expect("orders")
	s.add("mail", "", "m")
	watch.expect("\x1b[H\x1b[2J")
	watch.expect("mail")
	watch.press("\x03")

	purge := s.onTerminal("purge", "mail")
	purge.expect("[y/N] ")
	purge.press("\x03")
	purge.expect("nothing was changed")

	purge = s.onTerminal("purge", "mail")
	purge.expect("[y/N] ")
	purge.press("y\n")
	purge.expect("Purged 1 pending message")
}
