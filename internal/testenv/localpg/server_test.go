package localpg_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const ownerEnv = "LOCALPG_TEST_OWNER"

func TestMain(m *testing.M) {
	if os.Getenv(ownerEnv) != "" {
		ownServerUntilKilled()
	}
	pgtest.Main(m)
}

func ownServerUntilKilled() {
	server, err := localpg.Start(context.Background(), localpg.Config{})
	if err != nil {
		panic(err)
	}
	fmt.Printf("%d %q\n", server.Port(), server.Dir())
	_, _ = io.Copy(io.Discard, os.Stdin)
	panic(server.Stop())
}

func TestAKilledProgramLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	owner := exec.CommandContext(t.Context(), os.Args[0])
	owner.Env = append(os.Environ(), ownerEnv+"=1", "PGOUTBOX_POSTGRES_BIN="+pgtest.Bin(t, ""))
	owner.Stderr = os.Stderr
	_, err := owner.StdinPipe()
	must(t, err)
	stdout, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	var port int
	var dir string
	_, err = fmt.Fscanf(stdout, "%d %q\n", &port, &dir)
	must(t, err)
	if !localproc.Listening(port) || gone(dir) {
		t.Fatalf("no server on port %d in %s", port, dir)
	}

	must(t, owner.Process.Kill())
	_ = owner.Wait()

	pgtest.Eventually(t, "the server to end", func() bool { return !localproc.Listening(port) })
	pgtest.Eventually(t, "its directory to go", func() bool { return gone(dir) })
}

func TestCrashRestartAndFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary := pgtest.Server(t, localpg.Config{Password: "p@ss/word", Settings: map[string]string{"cluster_name": `it's\`}})
	expect(t, primary, "SELECT current_setting('fsync') || current_setting('cluster_name')", `offit's\`)
	if conn, err := pgx.Connect(ctx, strings.Replace(primary.URL(), "word", "wrong", 1)); err == nil {
		t.Fatal("a wrong password was accepted", conn.Close(ctx))
	}
	query(t, primary, "CREATE TABLE kept AS SELECT 'logged' v; CREATE UNLOGGED TABLE lost AS SELECT 1")

	must(t, primary.Restart(ctx))
	expect(t, primary, "SELECT count(*) FROM lost", "1")
	must(t, primary.Crash(ctx))
	must(t, primary.Restart(ctx))
	expect(t, primary, "SELECT count(*) FROM lost", "0")

	standby, err := primary.StartStandby(ctx, "second")
	must(t, err)
	pgtest.Eventually(t, "the standby to stream", func() bool {
		return query(t, primary, "SELECT application_name FROM pg_stat_replication") == "second"
	})
	must(t, standby.Promote(ctx))
	expect(t, standby, "UPDATE kept SET v = v RETURNING v", "logged")

	must(t, standby.Stop())
	if !gone(standby.Dir()) || localproc.Listening(standby.Port()) {
		t.Fatal("Stop left the server or its directory")
	}
}

func TestWrongBinaryDirectoryIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PGOUTBOX_POSTGRES_BIN", dir)
	if _, err := localpg.Start(t.Context(), localpg.Config{}); err == nil || !strings.Contains(err.Error(), dir) {
		t.Fatalf("got %v, want an error that names %s", err, dir)
	}
}

// query returns the first value that sql yields, as text.
func query(t *testing.T, server *localpg.Server, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server.URL())
	must(t, err)
	defer func() { must(t, conn.Close(t.Context())) }()
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	must(t, err)
	if len(results[0].Rows) == 0 {
		return ""
	}
	return string(results[0].Rows[0][0])
}

func expect(t *testing.T, server *localpg.Server, sql, want string) {
	t.Helper()
	if got := query(t, server, sql); got != want {
		t.Fatalf("%s: got %q, want %q", sql, got, want)
	}
}

func gone(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
