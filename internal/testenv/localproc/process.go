// Package localproc runs throwaway servers and other child processes on this
// machine, and finds them free ports and temporary directories.
//
// Its processes and directories go away with the program that made them, even when
// that is killed and runs no cleanup. Each has a watchdog for this: a small shell
// that reads a pipe from the program, and cleans up if the pipe closes unannounced.
// A child has a process group of its own, so a signal reaches the processes that it
// started too, and no others.
//
// Each of a child's two output streams has a lock, so that it can be read while it
// is written. No other lock is taken while one is held.
package localproc

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

const (
	stopGrace    = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Spec describes a child process.
type Spec struct {
	Path  string
	Args  []string
	Env   []string // the whole environment; nil inherits ours
	Dir   string
	Stdin io.Reader

	// Unprivileged runs the child as the user nobody when we are root. It can then write to a TempDir.
	Unprivileged bool
	// StopSignal ends the child, in Stop and when this program dies. The default is SIGKILL.
	StopSignal syscall.Signal
}

// Process is a started child, in a process group of its own.
type Process struct {
	name           string
	pid            int
	stopSignal     syscall.Signal
	stdout, stderr output
	done           chan struct{}

	// Set before done is closed.
	err  error
	code int
}

// Start starts the child and records what it prints.
func Start(spec Spec) (*Process, error) {
	p := &Process{name: filepath.Base(spec.Path), stopSignal: spec.StopSignal, done: make(chan struct{})}
	if p.stopSignal == 0 {
		p.stopSignal = syscall.SIGKILL
	}
	attr, err := childAttr(spec.Unprivileged)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = spec.Env, spec.Dir, attr
	cmd.Stdin, cmd.Stdout, cmd.Stderr = spec.Stdin, &p.stdout, &p.stderr
	cmd.WaitDelay = 10 * time.Second // a grandchild may keep the output pipes open
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	p.pid = cmd.Process.Pid

	dog, err := startWatchdog(endGroupScript, strconv.Itoa(p.pid), strconv.Itoa(int(p.stopSignal)))
	if err != nil {
		_ = signalGroup(p.pid, syscall.SIGKILL)
		_ = cmd.Wait()
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
		p.code = cmd.ProcessState.ExitCode()
		dog.dismiss()
	}()
	return p, nil
}

// Run runs the child to its end. The error of a failed run quotes its output.
func Run(ctx context.Context, spec Spec) error {
	p, err := Start(spec)
	if err != nil {
		return err
	}
	defer p.Stop()
	if err := p.Wait(ctx); err != nil {
		return fmt.Errorf("%s: %w\n%s", p.name, err, p.tail())
	}
	return nil
}

// PID returns the child's process id.
func (p *Process) PID() int { return p.pid }

// Done is closed once the child has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the child to exit, and returns nil if its status was 0.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ExitCode waits for the child to exit, and returns its status: -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.code
}

// WaitUntil polls ready until it is true. It fails early if the child exits.
func (p *Process) WaitUntil(ctx context.Context, ready func() bool) error {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for !ready() {
		select {
		case <-tick.C:
		case <-p.done:
			if ready() {
				return nil
			}
			return fmt.Errorf("%s exited with status %d\n%s", p.name, p.code, p.tail())
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w\n%s", p.name, ctx.Err(), p.tail())
		}
	}
	return nil
}

// Signal sends sig to the child's process group. After the child's exit it does nothing.
func (p *Process) Signal(sig syscall.Signal) error {
	select {
	case <-p.done:
		return nil
	default:
		return signalGroup(p.pid, sig)
	}
}

// Stop ends the child and waits for it, killing it if it ignores its StopSignal. It may be called twice.
func (p *Process) Stop() {
	_ = p.Signal(p.stopSignal)
	select {
	case <-p.done:
	case <-time.After(stopGrace):
		_ = p.Signal(syscall.SIGKILL)
		<-p.done
	}
}
