package main

import (
	"os"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const story = `committed order 1 (kettle)
committed order 2 (teapot)
rolled back order 3 (piano): the card was declined
committed order 4 (green tea)
received order.placed {"id":1,"item":"kettle","cents":3500}
received order.placed {"id":2,"item":"teapot","cents":2400}
received order.placed {"id":4,"item":"green tea","cents":600}
3 orders committed, 3 events received
`

func TestMain(m *testing.M) { pgtest.Main(m) }

func runExample(t *testing.T, env ...string) clitest.Result {
	t.Helper()
	return clitest.StartProgram(t, clitest.Build(t, "examples/orders"), "", env).Wait()
}

func TestWithAThrowawayServer(t *testing.T) {
	t.Parallel()
	tmp, err := localproc.TempDir("orders")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tmp.Remove() })

	got := runExample(t, "TMPDIR="+tmp.Path, "PGOUTBOX_POSTGRES_BIN="+pgtest.Bin(t, ""))

	if got.Code != 0 || !strings.HasPrefix(got.Stdout, "started a throwaway") || !strings.HasSuffix(got.Stdout, story) {
		t.Fatalf("got %+v", got)
	}
	if left, err := os.ReadDir(tmp.Path); err != nil || len(left) > 0 {
		t.Fatalf("left behind: %v, error: %v", left, err)
	}
}

func TestWithDatabaseURL(t *testing.T) {
	t.Parallel()
	databaseURL := pgtest.Database(t)

	if got := runExample(t, "DATABASE_URL="+databaseURL); got != (clitest.Result{Stdout: story}) {
		t.Fatalf("got %+v", got)
	}

	var tables int
	err := pgtest.PoolAt(t, databaseURL).QueryRow(t.Context(), "SELECT count(*) FROM pg_stat_user_tables").Scan(&tables)
	if err != nil || tables > 0 {
		t.Fatalf("%d tables left behind, error: %v", tables, err)
	}
}

func TestBadDatabaseURL(t *testing.T) {
	t.Parallel()
	server := strings.Replace(pgtest.URL(t), "postgres@", "postgres:hunter2@", 1)
	for cause, databaseURL := range map[string]string{
		"not a valid connection string":    strings.Replace(server, "hunter2", "%zz/hunter2", 1),
		`database "absent" does not exist`: strings.Replace(server, "/postgres?", "/absent?", 1),
	} {
		got := runExample(t, "DATABASE_URL="+databaseURL)
		if got.Code != 1 || !strings.Contains(got.Stderr, cause) || strings.Contains(got.Stderr, "hunter2") {
			t.Errorf("got %+v, want status 1, %q and no password", got, cause)
		}
	}
}
