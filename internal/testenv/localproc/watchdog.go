package localproc

import (
	"fmt"
	"io"
	"os/exec"
)

// CONT lets a frozen process act on the signal before it.
const endGroupScript = `
kill -"$2" -"$1"; kill -CONT -"$1"
for _ in 1 2 3 4 5; do kill -0 -"$1" || exit; sleep 1; done
kill -KILL -"$1"`

// The pauses give the processes that write there time to end.
const removeDirScript = `for _ in 1 2 3 4 5 6 7; do sleep 1; rm -rf -- "$1" && exit; done`

// A watchdog is a shell that runs a script if this program dies, which it sees as the end of its input.
type watchdog struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startWatchdog(script string, args ...string) (*watchdog, error) {
	attr, err := childAttr(false) // its own process group, so that Ctrl-C spares it
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", "read -r _ && exit\n" + script, "watchdog"}, args...)...)
	cmd.SysProcAttr = attr
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	return &watchdog{cmd: cmd, input: input}, nil
}

func (w *watchdog) dismiss() {
	_, _ = io.WriteString(w.input, "\n")
	_ = w.cmd.Wait()
}
