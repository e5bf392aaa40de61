// Package clitest runs the built pgoutbox command, and the project's other
// programs, as a user would: with arguments, an environment and signals.
//
// A program is built once per test binary, and killed when its test ends. It does
// not inherit DATABASE_URL or the PG variables that name a server, so a test
// cannot reach the developer's own database by accident.
//
// There is one lock, over the list of built programs. It is held during a build,
// so that parallel tests wait for that build and do not each start one.
package clitest

import (
	"context"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const patience = 2 * time.Minute

// Result is what a finished program left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Process is a running program. It is killed at cleanup.
type Process struct {
	t     testing.TB
	child *localproc.Process
}

// Run runs pgoutbox to its end. env holds NAME=value pairs.
func Run(t testing.TB, stdin string, env []string, args ...string) Result {
	t.Helper()
	return StartProgram(t, Build(t, "cmd/pgoutbox"), stdin, env, args...).Wait()
}

// Start starts pgoutbox in the background. env holds NAME=value pairs.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return StartProgram(t, Build(t, "cmd/pgoutbox"), "", env, args...)
}

// StartProgram starts the program at path. It inherits none of the variables that would point it at the
// developer's own database.
func StartProgram(t testing.TB, path, stdin string, env []string, args ...string) *Process {
	t.Helper()
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return name == "DATABASE_URL" || strings.HasPrefix(name, "PG") && name != "PGOUTBOX_POSTGRES_BIN"
	})
	child, err := localproc.Start(localproc.Spec{
		Path: path, Args: args, Env: append(inherited, env...), Stdin: strings.NewReader(stdin),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(child.Stop)
	return &Process{t: t, child: child}
}

// WaitFor waits until the program has printed text, on either stream.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := p.child.WaitUntil(ctx, func() bool { return strings.Contains(p.Output(), text) }); err != nil {
		p.t.Fatalf("waiting for the output %q: %v", text, err)
	}
}

// Signal sends sig to the program.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.child.Signal(sig); err != nil {
		p.t.Fatalf("send %v: %v", sig, err)
	}
}

// Wait waits for the program to exit.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.child.Done():
	case <-time.After(patience):
		p.t.Fatalf("still running after %v:\n%s", patience, p.Output())
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.child.ExitCode()}
}

// PID returns the program's process id.
func (p *Process) PID() int { return p.child.PID() }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.child.Stdout() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.child.Stderr() }

// Output returns Stdout followed by Stderr.
func (p *Process) Output() string { return p.child.Output() }
