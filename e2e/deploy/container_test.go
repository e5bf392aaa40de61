// Package deploy_test tests the Dockerfile and the Kubernetes example with no container engine
// and no cluster. It assembles the image's files from the Dockerfile, and runs the command in
// a chroot of them, as the image's user.
//
// The tests run one at a time. A process forked by one could otherwise hold open the program
// that another is still writing, and Linux would refuse to run it.
package deploy_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const (
	imageVersion = "v9.8.7-test"
	patience     = time.Minute
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// built is the image, from the first test that needs it. Its directory goes when the test binary exits.
var built struct {
	dir   *localproc.Dir
	image *stage
}

// container is a private copy of the image's files.
type container struct {
	t        *testing.T
	image    *stage
	root     string
	uid, gid int64
	unshare  string
}

func newContainer(t *testing.T) *container {
	t.Helper()
	unshare, err := localproc.Find("unshare")
	if err == nil {
		_, err = os.Stat(caBundle)
	}
	if err == nil && os.Geteuid() != 0 {
		err = exec.Command(unshare, "--map-root-user", "true").Run()
	}
	if err != nil {
		pgtest.Missing(t, fmt.Errorf("running the image needs Debian's CA roots, unshare, and root or user namespaces: %w", err))
	}
	if built.image == nil {
		built.dir, err = localproc.TempDir("image")
		must(t, err)
		built.image, err = buildImage(clitest.Root(t), built.dir.Path, imageVersion)
		must(t, err)
	}

	c := &container{t: t, image: built.image, root: t.TempDir(), unshare: unshare}
	if _, err := fmt.Sscanf(c.image.user, "%d:%d", &c.uid, &c.gid); err != nil {
		t.Fatalf("USER is %q, want UID:GID in numbers", c.image.user)
	}
	must(t, os.Chmod(c.root, 0o755))
	must(t, copyTree(c.image.root, ".", c.root, nil))
	return c
}

// start runs the entry point. As with Docker, args replace the image's CMD, and env is the whole environment.
func (c *container) start(env []string, args ...string) *localproc.Process {
	c.t.Helper()
	if len(args) == 0 {
		args = c.image.cmd
	}
	uid, gid := strconv.FormatInt(c.uid, 10), strconv.FormatInt(c.gid, 10)
	become := []string{"--setuid", uid, "--setgid", gid}
	if os.Geteuid() != 0 {
		become = []string{"--map-user", uid, "--map-group", gid}
	}
	process, err := localproc.Start(localproc.Spec{
		Path: c.unshare, Env: append([]string{}, env...),
		Args: slices.Concat(become, []string{"--root", c.root, "--wd", c.image.workdir, "--"}, c.image.entrypoint, args),
	})
	must(c.t, err)
	c.t.Cleanup(process.Stop)
	return process
}

func waitUntil(t *testing.T, process *localproc.Process, what string, ready func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := process.WaitUntil(ctx, ready); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func waitForOutput(t *testing.T, process *localproc.Process, text string) {
	t.Helper()
	waitUntil(t, process, strconv.Quote(text), func() bool { return strings.Contains(process.Output(), text) })
}

// wantSuccess waits for the process to exit 0, and returns its standard output.
func wantSuccess(t *testing.T, process *localproc.Process) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := process.Wait(ctx); err != nil {
		t.Fatalf("%v\n%s", err, process.Output())
	}
	return process.Stdout()
}

func terminate(t *testing.T, process *localproc.Process) {
	t.Helper()
	must(t, process.Signal(syscall.SIGTERM))
	wantSuccess(t, process)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
