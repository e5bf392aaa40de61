package clitest

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const module = "github.com/pgoutbox/pgoutbox"

// binDir is never removed by hand: its watchdog does that when the test binary exits.
var binDir = sync.OnceValues(func() (*localproc.Dir, error) { return localproc.TempDir("bin") })

var built = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Root returns the root of the checkout, from any of its modules.
func Root(t testing.TB) string {
	t.Helper()
	out, err := goCommand("", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Build builds a main package of the root module, such as "cmd/pgoutbox", once per test binary.
// It returns the program's path.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if path, ok := built.paths[pkg]; ok {
		return path
	}
	dir, err := binDir()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir.Path, filepath.Base(pkg))
	// Without debug information the link is much faster.
	if _, err := goCommand(Root(t), "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./"+pkg); err != nil {
		t.Fatal(err)
	}
	built.paths[pkg] = path
	return path
}

func goCommand(dir string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
