package clitest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Relay is a relay with a config file and secret files, which a test changes while it runs.
type Relay struct {
	*Process // nil until Start
	t        testing.TB
	dir      string
}

// NewRelay returns a relay with an empty directory, and does not start it.
func NewRelay(t testing.TB) *Relay {
	t.Helper()
	return &Relay{t: t, dir: t.TempDir()}
}

// Write replaces a file beside the config, all at once.
func (r *Relay) Write(name, content string) {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		r.t.Fatal(err)
	}
}

// Start runs the relay with the config, and waits until it has begun a route. If the test
// fails, it shows the relay's log.
func (r *Relay) Start(config string, env []string, args ...string) *Relay {
	r.t.Helper()
	r.Write("relay.yaml", config)
	r.Process = Start(r.t, env, append([]string{"relay", "--config", filepath.Join(r.dir, "relay.yaml")}, args...)...)
	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Log(r.Stderr())
		}
	})
	r.WaitFor("relaying")
	return r
}

const reloaded, refused = "reloaded the config", "the reload is refused"

// TryReload replaces the config, sends SIGHUP, and waits until the relay has taken or refused it.
func (r *Relay) TryReload(config string) (taken bool) {
	r.t.Helper()
	before := len(r.Stderr())
	logged := func(text string) bool { return strings.Contains(r.Stderr()[before:], text) }
	r.Write("relay.yaml", config)
	r.Signal(syscall.SIGHUP)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := r.child.WaitUntil(ctx, func() bool { return logged(reloaded) || logged(refused) }); err != nil {
		r.t.Fatalf("waiting for the reload: %v", err)
	}
	return logged(reloaded)
}

// Reload is TryReload for a config that must be taken.
func (r *Relay) Reload(config string) {
	r.t.Helper()
	if !r.TryReload(config) {
		r.t.Fatal("the reload was refused")
	}
}
