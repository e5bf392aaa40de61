package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// releaseCommit is the last release. At the next one, move it there and run the tests:
// they name each table that stored_test.go does not know yet.
const releaseCommit = "a9c98fd0d671338dd309fe992cf27fc1eb2945a7"

// release has the paths of the programs that were built from the release's source.
type release struct{ command, service string }

var built struct {
	once sync.Once
	// dir goes away with the test binary.
	dir *localproc.Dir
	err error
}

// buildRelease builds the release, once per test binary. Without the git history it skips
// the test, also with CI=true: a source archive or a shallow clone is not at fault for lacking it.
func buildRelease(t *testing.T) release {
	t.Helper()
	root := clitest.Root(t)
	if err := runIn(root, "git", "cat-file", "-e", releaseCommit+"^{commit}"); err != nil {
		t.Skipf("this test builds the release %.7s from the git history, so it needs git and a clone that has that commit. "+
			"In a shallow clone, run git fetch --unshallow.\n%v", releaseCommit, err)
	}
	built.once.Do(func() {
		if built.dir, built.err = localproc.TempDir("release"); built.err == nil {
			built.err = buildInto(built.dir.Path, root)
		}
	})
	if built.err != nil {
		t.Fatalf("build the release: %v", built.err)
	}
	bin := filepath.Join(built.dir.Path, "bin")
	return release{command: filepath.Join(bin, "pgoutbox"), service: filepath.Join(bin, "service")}
}

func buildInto(dir, root string) error {
	archive := filepath.Join(dir, "source.tar")
	if err := runIn(root, "git", "archive", "--output", archive, releaseCommit); err != nil {
		return err
	}
	if err := runIn(dir, "tar", "-xf", archive); err != nil {
		return err
	}
	service := os.DirFS(filepath.Join(root, "e2e", "upgrade", "service"))
	if err := os.CopyFS(filepath.Join(dir, "cmd", "service"), service); err != nil {
		return err
	}
	// The directory has a new name in each run. With -trimpath, Go's build cache serves it all the same.
	return runIn(dir, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "bin/", "./cmd/pgoutbox", "./cmd/service")
}

func runIn(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	// A developer's workspace would put this checkout in the release's place.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, args[0], err, out)
	}
	return nil
}
