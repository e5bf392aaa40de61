// Package install_test gets the project the way its users do, from outside the checkout.
package install_test

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const module = "github.com/pgoutbox/pgoutbox"

var heavyModule = regexp.MustCompile(`(?m)^(github\.com/(twmb|nats-io|rabbitmq|redis|prometheus|fergusstrange)|go\.opentelemetry\.io)/\S+`)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestAnOutsideModuleRunsTheCoreWithoutHeavyDependencies(t *testing.T) {
	t.Parallel()
	app := shell{t: t, dir: t.TempDir(), env: []string{"DATABASE_URL=" + pgtest.Database(t)}}
	must(t, os.CopyFS(app.dir, os.DirFS("testdata")))
	app.run("go", "mod", "init", "example.com/app")
	app.run("go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+clitest.Root(t))
	app.run("go", "mod", "tidy")

	if got := app.run("go", "run", "."); got != "greetings: hello" {
		t.Errorf("the program printed %q", got)
	}
	sums, err := os.ReadFile(filepath.Join(app.dir, "go.sum"))
	must(t, err)
	if found := heavyModule.FindAllString(string(sums), -1); found != nil {
		t.Errorf("go.sum lists %v", found)
	}
}

func TestGoInstallFromAGitURL(t *testing.T) {
	long.Test(t, "it builds the command from a new module cache")
	t.Parallel()
	databaseURL := pgtest.Database(t)
	bin := t.TempDir()
	user := shell{t: t, dir: t.TempDir(), env: []string{
		"GOBIN=" + bin,
		"GOPRIVATE=" + path.Dir(module),
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + publish(t) + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
	}}
	user.env = append(user.env, ownModuleCache(t)...)
	user.run("go", "install", "-ldflags=-s -w", module+"/cmd/pgoutbox@main", module+"/examples/orders@main")

	got := clitest.StartProgram(t, filepath.Join(bin, "pgoutbox"), "", nil, "migrate", "--database-url", databaseURL).Wait()
	var migrated bool
	must(t, pgtest.PoolAt(t, databaseURL).QueryRow(t.Context(), "SELECT to_regclass('outbox.messages') IS NOT NULL").Scan(&migrated))
	if got.Code != 0 || !migrated {
		t.Errorf("pgoutbox migrate: %+v, migrated: %v", got, migrated)
	}
	got = clitest.StartProgram(t, filepath.Join(bin, "orders"), "", nil).Wait()
	if got.Code != 0 || !strings.Contains(got.Stdout, "3 events received") {
		t.Errorf("orders: %+v", got)
	}
}

// publish commits the working tree, changes included, to a new repository, and returns its path.
func publish(t *testing.T) string {
	t.Helper()
	repository := t.TempDir()
	git := shell{t: t, dir: clitest.Root(t), env: []string{
		"GIT_DIR=" + repository, "GIT_INDEX_FILE=" + filepath.Join(repository, "index"), "GIT_CONFIG_GLOBAL=" + os.DevNull,
		// The same tree then gets the same version, which the build cache knows.
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z",
	}}
	git.run("git", "init", "--bare", "--initial-branch=main")
	git.run("git", "--work-tree=.", "add", "--all")
	git.run("git", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "snapshot")
	return repository
}

// ownModuleCache keeps the snapshot out of the developer's module cache, and reads dependencies from there first.
func ownModuleCache(t *testing.T) []string {
	t.Helper()
	here := shell{t: t}
	return []string{
		"GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + here.run("go", "env", "GOMODCACHE") + "/cache/download," + here.run("go", "env", "GOPROXY"),
		"GOFLAGS=-modcacherw -trimpath",
		"GOSUMDB=off",
	}
}

type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, append(os.Environ(), s.env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
