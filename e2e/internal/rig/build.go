package rig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const workerPackage = "github.com/pgoutbox/pgoutbox/e2e/internal/worker"

// workerDir goes away with the test binary.
var workerDir = sync.OnceValues(func() (*localproc.Dir, error) { return localproc.TempDir("worker") })

var plainWorker = sync.OnceValues(func() (string, error) { return BuildWorker("worker") })

// Worker builds the worker program, once per test binary, and returns its path.
func Worker(t testing.TB) string {
	t.Helper()
	path, err := plainWorker()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// BuildWorker builds a variant of the worker program with extra flags for go build, and returns its path.
func BuildWorker(name string, flags ...string) (string, error) {
	dir, err := workerDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir.Path, name)
	args := append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", path}, flags...)
	if out, err := exec.Command("go", append(args, workerPackage)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return path, nil
}
